"""Build the firmware for a board, and install it or write it as a package."""
