"""The breath detector: from CO2 samples to breaths. docs/breath-detection.md explains its rules."""
