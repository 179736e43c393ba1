"""Train the bundled classifier that rejects doubtful breath candidates."""
