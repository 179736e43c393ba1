import os

import pytest

from capnoguard.errors import InputError
from capnoguard.protocol.client import ConsolePort
from tests.protocol.mock_ports import create_usb_port_info
from tests.protocol.simulated_clock import SimulatedClock, is_readable


@pytest.fixture
def console(silent_port):
    with SimulatedClock(), ConsolePort(silent_port) as port:
        yield port


@pytest.fixture
def receive(pty, console):
    """A function that delivers bytes from the device to `console`."""

    def deliver(data):
        os.write(pty[0], data)
        assert is_readable(console.transport.serial)

    return deliver


def test_read_skips_other_text_and_joins_partial_lines(console, receive):
    receive(b'MPY: soft reboot\n[1]\n{"event": 3}\n{"event": "boot"}\n{"event": ')
    assert console.read() == [{"event": "boot"}]
    receive(b'"ack"}\n')
    assert console.read() == [{"event": "ack"}]


def test_run_command_reports_rejection(console, receive):
    receive(b'{"event": "error", "command": "set", "reason": "out of range"}\n')
    with pytest.raises(InputError, match="rejected `set apnea_s=45`: out of range"):
        console.run_command("set apnea_s=45")


def test_run_command_ignores_other_responses(console, receive):
    receive(b'{"event": "ack", "command": "status"}\n')
    with pytest.raises(InputError, match="no response to `save` within 5 s"):
        console.run_command("save")


def test_reconnect_follows_usb_serial_number(usb_ports, silent_port, tmp_path):
    usb_ports.append(create_usb_port_info(silent_port))
    with ConsolePort(silent_port) as console:
        usb_ports[:] = [create_usb_port_info(silent_port, serial_number="another board")]
        assert not console.reconnect()
        new_name = tmp_path / "ttyACM1"
        new_name.symlink_to(silent_port)
        usb_ports.append(create_usb_port_info(new_name))
        assert console.reconnect()
        assert console.transport.serial.port == str(new_name)
