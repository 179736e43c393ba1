"""Read and write the data that users bring: recordings, tables, datasets and device logs."""
