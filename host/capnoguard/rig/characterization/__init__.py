"""Sweeps that measure a device against the simulator's ground truth."""
