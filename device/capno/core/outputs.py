"""The bits of the output word that drives the lights, the sounder and the heartbeat pin."""

from capno.compat import const

RED = const(1)
YELLOW = const(2)
CYAN = const(4)
SOUND = const(8)
HEARTBEAT = const(16)
