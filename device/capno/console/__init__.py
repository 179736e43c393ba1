"""The text console: commands in, JSON events out."""
