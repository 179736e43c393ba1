"""Raspberry Pi Pico W. It has the Pico's pins, but its wireless stack takes part of the heap."""

from boards.pico import *  # noqa: F403

HEAP_BYTES = 196648  # measured with MicroPython 1.30 on the emulated chip
