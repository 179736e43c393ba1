"""The `esp32` circuit with the screen and the entry button."""

from boards.esp32 import *  # noqa: F403

SCREEN_I2C = 0
SCREEN_SDA_PIN = 18
SCREEN_SCL_PIN = 19
ENTRY_BUTTON_PIN = 4
