"""Bit flags for the conditions that the rig applies to a device during one loop cycle.

MicroPython also imports this file.
"""

BUTTON = 1
HOST_STALLED = 2  # The console port is open, but the host does not read it.
CRASH = 4
POWER_CYCLE = 8
LOCK_HEAP = 16  # On the `micropython` target, any allocation in the cycle is an error.
ENTRY_BUTTON = 32
SCREEN_UNPLUGGED = 64  # No device acknowledges on the I2C bus.
SCREEN_STUCK = 128  # The I2C clock line is held low.
USB_SUSPEND = 256  # The host is asleep or disconnected: the console transfers no bytes.
