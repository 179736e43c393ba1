"""Find and open serial ports, and translate their errors into actionable messages."""

import contextlib
import errno
import os

import serial
from mpremote.transport import TransportError
from mpremote.transport_serial import SerialTransport
from serial.tools import list_ports

from capnoguard.errors import InputError

VIRTUAL_PORT_NAME = "virtual-console"  # the file name of the port of `capnoguard emulate`
_VIRTUAL_TIMEOUT_FACTOR = 10  # a fully loaded emulated Pico runs much slower than real time
_IO_TIMEOUT_S = 3.0  # without it, mpremote blocks indefinitely on an unresponsive board
_UART_BRIDGE_VENDOR_IDS = (0x10C4, 0x1A86, 0x0403, 0x067B)  # Silicon Labs, WCH, FTDI, Prolific


class PortLostError(InputError):
    """An open port was disconnected, because the board restarted or was unplugged."""

    def __init__(self, port: str) -> None:
        super().__init__(
            f"{port}: the port was disconnected; "
            "check the cable and the board's power, then try again"
        )


def list_usb_ports() -> dict[str, str | None]:
    """Return the USB serial number of each USB serial port, by port name."""
    usb_ports = [port for port in sorted(list_ports.comports()) if port.vid is not None]
    return {port.device: port.serial_number for port in usb_ports}


def find_port() -> str:
    """Return the only USB serial port. Raise `InputError` if there is none, or several."""
    ports = list(list_usb_ports())
    if not ports:
        raise InputError(
            "no USB serial port found; connect the board with a data cable, or specify --port"
        )
    if len(ports) > 1:
        raise InputError(
            f"several USB serial ports found ({', '.join(ports)}); select one with --port"
        )
    return ports[0]


def get_timeout_factor(port: str) -> int:
    """Return the factor by which to multiply the timeouts for the device on `port`."""
    return _VIRTUAL_TIMEOUT_FACTOR if os.path.basename(port) == VIRTUAL_PORT_NAME else 1


def open_port(port: str, baud: int = 115200) -> SerialTransport:
    """Open `port` exclusively, without resetting the board. Raise `InputError` on failure."""
    try:
        transport = _open_transport(port, baud)
        timeout_s = _IO_TIMEOUT_S * get_timeout_factor(port)
        transport.serial.timeout = timeout_s
        transport.serial.write_timeout = timeout_s
        _release_reset_lines(transport.serial)
    except Exception as error:  # pyserial also raises ValueError and termios.error
        raise InputError(f"{port}: {_describe_open_error(error)}") from error
    return transport


def close_port(transport: SerialTransport) -> None:
    """Close the port, even if the board is already disconnected."""
    with contextlib.suppress(OSError):  # mpremote sets DTR first, which fails without a board
        transport.close()
    transport.serial.close()


def _open_transport(port: str, baud: int) -> SerialTransport:
    """Open `port` with mpremote, which sequences DTR and RTS so that an ESP32 is not reset."""
    try:
        return SerialTransport(port, baud, timeout=_IO_TIMEOUT_S)
    except TransportError:
        # mpremote discards the original exception, so reproduce it with pyserial.
        serial.serial_for_url(port, exclusive=True).close()
        return SerialTransport(port, baud, timeout=_IO_TIMEOUT_S)


def _release_reset_lines(port: serial.Serial) -> None:
    """Clear RTS and then DTR, if `port` is a USB-to-UART bridge.

    An ESP32 board resets while RTS is set and DTR is clear, and Windows clears DTR first when a
    process is killed. A native USB port is left unchanged, because it sends nothing without DTR.
    """
    port_names = (port.port, os.path.realpath(port.port or ""))
    vendor_ids = {info.vid for info in list_ports.comports() if info.device in port_names}
    if vendor_ids.intersection(_UART_BRIDGE_VENDOR_IDS):
        port.rts = False
        port.dtr = False


def _describe_open_error(error: Exception) -> str:
    """Return the cause of a failure to open a port, and its remedy."""
    # On Windows, pyserial sets no errno and quotes the original exception in its message.
    error_number = getattr(error, "errno", None)
    if error_number == errno.ENOENT or "FileNotFoundError" in str(error):
        available = ", ".join(list_usb_ports()) or "none"
        return f"no such port; check the name and the cable (USB serial ports: {available})"
    is_busy_on_windows = os.name == "nt" and "PermissionError" in str(error)
    if error_number in (errno.EBUSY, errno.EAGAIN) or is_busy_on_windows:
        return (
            "another program has the port open; "
            "close `capnoguard monitor`, mpremote, Thonny or the serial terminal"
        )
    if error_number in (errno.EACCES, errno.EPERM):
        return (
            "permission denied; join the port's group "
            "(`sudo usermod -aG dialout $USER` on Debian) and log in again"
        )
    return f"not a usable serial port ({error}); `mpremote devs` lists the ports"
