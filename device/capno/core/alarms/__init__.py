"""The alarm state machine, the limit alarms, the alarm list, and the light and sound patterns."""
