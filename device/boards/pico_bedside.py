"""The `pico` circuit with the screen and the entry button."""

from boards.pico import *  # noqa: F403

SCREEN_I2C = 0
SCREEN_SDA_PIN = 16
SCREEN_SCL_PIN = 17
ENTRY_BUTTON_PIN = 18
