"""The live monitor: display a running device, send it commands, and record its output."""
