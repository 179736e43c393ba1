import os

import pytest

from capnoguard.protocol import ports


@pytest.fixture(autouse=True)
def usb_ports(monkeypatch):
    """The USB serial ports that the machine appears to have. A test may append to the list."""
    port_infos = []
    monkeypatch.setattr(ports.list_ports, "comports", lambda: port_infos)
    return port_infos


@pytest.fixture
def pty():
    """A pty as (the device's file descriptor, the host's port name)."""
    device_fd, host_fd = os.openpty()
    yield device_fd, os.ttyname(host_fd)
    os.close(device_fd)
    os.close(host_fd)


@pytest.fixture
def silent_port(pty):
    """The name of a port on which nothing responds."""
    return pty[1]
