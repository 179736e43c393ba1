"""The pins and buses of each known chip, for validating a board file without a board."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

BusPins = tuple[Collection[int], Collection[int]]  # the valid pins for each of a bus's two signals


@dataclass(frozen=True)
class Chip:
    output_pins: Collection[int]  # these also have a pull-up, so they can read a button
    uart_pins: Mapping[int, BusPins]  # TX and RX, by UART number
    i2c_pins: Mapping[int, BusPins]  # SDA and SCL, by I2C bus number
    heap_bytes: int | None  # MicroPython's; None if it grows, or a board may add external RAM


def _describe_rp2_chip(pin_count: int, uart_pin_step: int, heap_bytes: int) -> Chip:
    """Build the pin table of an RP2 chip, whose pin functions repeat periodically.

    Every `uart_pin_step`-th pin is a UART TX, and the next pin is its RX.
    """
    pins = range(pin_count)
    uart_pins = {}
    i2c_pins = {}
    for bus in (0, 1):
        # The UARTs alternate in groups of 8 pins: 0 to 3 are UART 0, 4 to 11 UART 1, and so on.
        tx_pins = [pin for pin in pins[::uart_pin_step] if (pin + 4) // 8 % 2 == bus]
        rx_pins = [pin + 1 for pin in tx_pins]
        uart_pins[bus] = (tx_pins, rx_pins)
        # The I2C functions repeat every 4 pins: SDA 0, SCL 0, SDA 1, SCL 1.
        first_sda_pin = 2 * bus
        i2c_pins[bus] = (pins[first_sda_pin::4], pins[first_sda_pin + 1 :: 4])
    return Chip(pins, uart_pins, i2c_pins, heap_bytes)


# Pins 1 and 3 (UART 0) are the console, and pins 6 to 11 connect the flash memory.
_ESP32_OUTPUT_PINS = (0, 2, 4, 5, *range(12, 24), 25, 26, 27, 32, 33)
_ESP32_INPUT_ONLY_PINS = tuple(range(34, 40))
_ESP32_UART_PINS = (_ESP32_OUTPUT_PINS, _ESP32_OUTPUT_PINS + _ESP32_INPUT_ONLY_PINS)
_ESP32_I2C_PINS = (_ESP32_OUTPUT_PINS, _ESP32_OUTPUT_PINS)

_RP2040_HEAP_BYTES = 246_144  # measured with MicroPython 1.25 on the emulated chip
_RP2350_HEAP_BYTES = _RP2040_HEAP_BYTES + 256 * 1024  # not measured: it has 256 KB more RAM

CHIPS = {
    "RP2040": _describe_rp2_chip(pin_count=30, uart_pin_step=4, heap_bytes=_RP2040_HEAP_BYTES),
    "RP2350": _describe_rp2_chip(pin_count=30, uart_pin_step=2, heap_bytes=_RP2350_HEAP_BYTES),
    # The larger package, which MicroPython also reports as RP2350.
    "RP2350B": _describe_rp2_chip(pin_count=48, uart_pin_step=2, heap_bytes=_RP2350_HEAP_BYTES),
    "ESP32": Chip(
        output_pins=_ESP32_OUTPUT_PINS,
        uart_pins={1: _ESP32_UART_PINS, 2: _ESP32_UART_PINS},
        i2c_pins={0: _ESP32_I2C_PINS, 1: _ESP32_I2C_PINS},
        heap_bytes=None,
    ),
}
