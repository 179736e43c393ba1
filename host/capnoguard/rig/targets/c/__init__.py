"""The `c` target: the exported C library, compiled for this computer."""
