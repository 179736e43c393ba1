"""The capnoguard firmware. It runs on MicroPython and CPython, and imports no host code."""
