"""MicroPython's real rp2 port on an emulated RP2040."""
