"""The virtual board: emulated firmware in real time, with a front panel in the browser."""
