"""The `pico_w` circuit with the screen and the entry button."""

from boards.pico_bedside import *  # noqa: F403
from boards.pico_w import *  # noqa: F403
