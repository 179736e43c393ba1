"""Replay a recording with its device log, and compare the alarms. See docs/log-replay.md."""
