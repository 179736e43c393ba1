"""The test rig: simulated patients, sensor emulators, scenarios and their targets."""
