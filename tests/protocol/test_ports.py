"""Errors from finding and opening a port, as the `flash` and `monitor` commands report them."""

import errno
import importlib
import os
from types import SimpleNamespace

import pytest
import serial

from capnoguard.protocol.client import ConsolePort
from tests.protocol.mock_ports import RASPBERRY_PI_VENDOR_ID, create_usb_port_info
from tests.protocol.simulated_clock import SimulatedClock

flash_module = importlib.import_module("capnoguard.board.flash")
importlib.import_module("capnoguard.live_monitor.command")  # so that SimulatedClock patches it


@pytest.fixture(params=["flash", "monitor"])
def get_error(request, command, monkeypatch):
    """A function that runs `flash` or `monitor`, expects exit status 2 and returns the error."""
    monkeypatch.setattr(flash_module, "compile_core", lambda *_: {})  # slow, and never installed

    def run_command(*arguments):
        exit_status, _, error = command(request.param, *arguments)
        assert exit_status == 2
        return error

    return run_command


def test_missing_port_lists_available_ports(get_error, usb_ports, tmp_path):
    usb_ports.append(create_usb_port_info(tmp_path / "present"))
    error = get_error("--port", tmp_path / "absent")
    assert f"{tmp_path}/absent: no such port" in error
    assert f"USB serial ports: {tmp_path}/present" in error


def test_regular_file_is_rejected_unchanged(get_error, tmp_path):
    path = tmp_path / "file"
    path.write_text("user data")
    assert f"{path}: not a usable serial port" in get_error("--port", path)
    assert path.read_text() == "user data"


def test_busy_port(get_error, silent_port):
    with ConsolePort(silent_port):
        assert f"{silent_port}: another program" in get_error("--port", silent_port)


def test_port_without_permission(get_error, monkeypatch, silent_port):
    def deny_access(path, flags):  # a file mode would not stop a test that runs as root
        raise PermissionError(errno.EACCES, "Permission denied", path)

    mock_os = SimpleNamespace(**vars(os) | {"open": deny_access})
    monkeypatch.setattr(serial.serialposix, "os", mock_os)
    assert f"{silent_port}: permission denied" in get_error("--port", silent_port)


def test_unresponsive_port_times_out(get_error, silent_port, tmp_path):
    with SimulatedClock():
        error = get_error("--port", silent_port)
    assert f"{silent_port}: no response from" in error
    assert not list(tmp_path.iterdir())


def test_default_port_requires_exactly_one(get_error, usb_ports, tmp_path):
    assert "no USB serial port found" in get_error()
    usb_ports += [create_usb_port_info(tmp_path / name) for name in ("a", "b")]
    assert f"({tmp_path}/a, {tmp_path}/b); select one with --port" in get_error()


@pytest.mark.parametrize(
    ("vendor_id", "is_uart_bridge"),
    [(0x10C4, True), (0x1A86, True), (RASPBERRY_PI_VENDOR_ID, False)],
)
def test_open_does_not_reset_esp32(usb_ports, silent_port, monkeypatch, vendor_id, is_uart_bridge):
    """An ESP32 board resets while RTS is set and DTR is clear. A Pico's USB needs DTR set."""
    levels = {"dtr": True, "rts": True}  # the state after the OS opens a port
    history = []

    def create_recorder(name):
        def record_level(port):
            levels[name] = getattr(port, name)
            history.append(dict(levels))

        return record_level

    for name in levels:
        monkeypatch.setattr(serial.Serial, f"_update_{name}_state", create_recorder(name))
    usb_ports.append(create_usb_port_info(silent_port, vendor_id))
    with ConsolePort(silent_port):
        if is_uart_bridge:  # Windows clears DTR first when a process is killed
            assert levels == {"dtr": False, "rts": False}
        else:
            assert levels["dtr"]
    assert history
    assert {"dtr": False, "rts": True} not in history
