"""The state of an experiment, and the driver that takes it through rounds."""
