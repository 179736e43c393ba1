"""The console protocol on the host: serial ports, the client, events and the log parser."""
