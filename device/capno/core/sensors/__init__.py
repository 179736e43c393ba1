"""Decoders of the serial CO2 sensor protocols. Each decoder owns a `link.SensorLink`."""
