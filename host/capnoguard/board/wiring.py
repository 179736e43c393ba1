"""Parse and validate board files, which assign a board's chip, buses and pins.

A board file has Python syntax, but it is only parsed and never executed.
"""

import ast
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from capnoguard.board.chips import CHIPS, Chip
from capnoguard.errors import InputError
from capnoguard.paths import BOARDS_DIR

BUNDLED_BOARDS = (
    "pico",
    "pico_w",
    "pico2",
    "esp32",
    "pico_bedside",
    "pico_w_bedside",
    "pico2_bedside",
    "esp32_bedside",
)
LED_PIN_NAMES = ("RED_PIN", "YELLOW_PIN", "CYAN_PIN", "HEARTBEAT_PIN")
_UART_NAMES = ("SENSOR_UART", "SENSOR_TX_PIN", "SENSOR_RX_PIN")
_SCREEN_NAMES = ("SCREEN_I2C", "SCREEN_SDA_PIN", "SCREEN_SCL_PIN")
_GPIO_NAMES = (*LED_PIN_NAMES, "BUTTON_PIN", "SOUNDER_PIN")
_REQUIRED_NAMES = ("CHIP", *_UART_NAMES, *_GPIO_NAMES)
_BEDSIDE_NAMES = (*_SCREEN_NAMES, "ENTRY_BUTTON_PIN")
_ALL_NAMES = (*_REQUIRED_NAMES, *_BEDSIDE_NAMES, "HEAP_BYTES")
_GPIO_NUMBER = re.compile(r"(?:GP|GPIO)?(-?\d+)")
_MAX_FILE_BYTES = 1 << 16


@dataclass(frozen=True)
class Wiring:
    """The content of a board file."""

    name: str  # a bundled board's name, or a custom file's name including .py
    values: dict[str, int | str]

    @property
    def has_screen(self) -> bool:
        return "SCREEN_I2C" in self.values

    @property
    def chip(self) -> Chip | None:
        """The chip's pin table, or None for an unknown chip."""
        return CHIPS.get(str(self.values["CHIP"]))

    @property
    def heap_bytes(self) -> int | None:
        """The size of MicroPython's heap, or None if it is unknown."""
        if "HEAP_BYTES" in self.values:
            return int(self.values["HEAP_BYTES"])
        return self.chip.heap_bytes if self.chip else None

    @property
    def pins(self) -> dict[str, int | str]:
        """The `*_PIN` assignments."""
        return {name: value for name, value in self.values.items() if name.endswith("_PIN")}

    def get_gpio_numbers(self) -> dict[str, int]:
        """Return each pin's GPIO number, omitting pins with a board-specific name such as "LED"."""
        numbers = {}
        for name, pin in self.pins.items():
            match = _GPIO_NUMBER.fullmatch(str(pin))
            if match:
                numbers[name] = int(match[1])
        return numbers

    def matches_machine(self, machine: str) -> bool:
        """Return whether CHIP is the chip in `machine`, such as "Raspberry Pi Pico with RP2040"."""
        reported_chip = machine.rpartition(" with ")[2]
        expected_chip = str(self.values["CHIP"]).replace("RP2350B", "RP2350")
        return expected_chip in (reported_chip, reported_chip.removesuffix("-RISCV"))


def load_wiring(board: str | Path) -> Wiring:
    """Load a bundled board file by name, or a custom one by path. Raise `InputError` if invalid."""
    if str(board) in BUNDLED_BOARDS:
        path = BOARDS_DIR / f"{board}.py"
        name = str(board)
    else:
        path = Path(board)
        name = path.name
    if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(
            f"{board}: expected a board file of up to {_MAX_FILE_BYTES // 1024} KB, "
            f"or one of {', '.join(BUNDLED_BOARDS)}"
        )
    wiring = Wiring(name, _parse_assignments(path))
    _validate_required_names(path, wiring)
    _validate_unique_pins(path, wiring)
    _validate_chip_support(path, wiring)
    return wiring


def choose_wiring(requested: Wiring | None, machine: str, installed_name: str) -> Wiring:
    """Return the wiring for a connected board whose `sys.implementation._machine` is `machine`.

    The order of preference is `requested`, the board file of the installed build
    (`installed_name`, or "" if there is none), and the first bundled file for the chip.
    """
    if requested:
        if not requested.matches_machine(machine):
            raise InputError(
                f"--board {requested.name} is for the {requested.values['CHIP']}, "
                f"but this board is a {machine}"
            )
        return requested

    candidates = list(BUNDLED_BOARDS)
    if installed_name in BUNDLED_BOARDS:
        candidates.insert(0, installed_name)
    elif installed_name:
        raise InputError(
            f"this board was flashed with the custom board file {installed_name}; "
            "pass that file, or another, as --board"
        )
    for name in candidates:
        wiring = load_wiring(name)
        if wiring.matches_machine(machine):
            return wiring
    raise InputError(
        f"no bundled board file matches {machine!r}; "
        "write one (see docs/flashing.md) and pass it as --board"
    )


def _parse_assignments(path: Path) -> dict[str, int | str]:
    """Return the file's assignments, including those that it imports from a bundled board."""
    try:
        statements = ast.parse(path.read_bytes()).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{path}: invalid Python syntax ({error})") from error

    values: dict[str, int | str] = {}
    for statement in statements:
        match statement:
            case ast.Expr(ast.Constant()):  # a docstring
                continue
            case ast.ImportFrom(str(module), [ast.alias("*")]):
                base_board = module.removeprefix("boards.")
                if base_board in BUNDLED_BOARDS:
                    values |= load_wiring(base_board).values
                    continue
            case ast.Assign([ast.Name(name)], ast.Constant(int() | str() as value)):
                if type(value) in _get_allowed_types(name):
                    values[name] = value
                    continue
        raise InputError(
            f"{path}, line {statement.lineno}: expected NAME = an integer or string literal, "
            f"where NAME is one of {', '.join(_ALL_NAMES)}"
        )
    return values


def _get_allowed_types(name: str) -> tuple[type, ...]:
    if name not in _ALL_NAMES:
        return ()
    if name == "CHIP":
        return (str,)
    if name.endswith("_PIN"):
        return (int, str)
    return (int,)


def _validate_required_names(path: Path, wiring: Wiring) -> None:
    required_names = list(_REQUIRED_NAMES)
    if any(name in wiring.values for name in _BEDSIDE_NAMES):
        required_names += _SCREEN_NAMES  # the entry button also needs the screen
    missing_names = [name for name in required_names if name not in wiring.values]
    if missing_names:
        raise InputError(f"{path}: {', '.join(missing_names)} not set")


def _validate_unique_pins(path: Path, wiring: Wiring) -> None:
    pins = wiring.pins | wiring.get_gpio_numbers()  # so that "GP15" equals 15
    names_by_pin: dict[int | str, str] = {}
    for name, pin in pins.items():
        if pin in names_by_pin:
            raise InputError(f"{path}: {names_by_pin[pin]} and {name} are both pin {pin}")
        names_by_pin[pin] = name


def _validate_chip_support(path: Path, wiring: Wiring) -> None:
    """Reject the bus and pin numbers that a known chip does not support for their function."""
    if not wiring.chip:
        return
    allowed_numbers = _get_allowed_numbers(wiring, wiring.chip)
    numbers = {name: value for name, value in wiring.values.items() if isinstance(value, int)}
    numbers |= wiring.get_gpio_numbers()
    problems = []
    for name, number in numbers.items():
        if name in allowed_numbers and number not in allowed_numbers[name]:
            ranges = _format_ranges(allowed_numbers[name])
            problems.append(f"{name} cannot be {number} (use {ranges})")
    if problems:
        raise InputError(f"{path}: on the {wiring.values['CHIP']}, {'; '.join(problems)}")


def _get_allowed_numbers(wiring: Wiring, chip: Chip) -> dict[str, Collection[int]]:
    """Return the valid numbers by name. A bus's pins are omitted if its bus number is invalid."""
    allowed_numbers = dict.fromkeys((*_GPIO_NAMES, "ENTRY_BUTTON_PIN"), chip.output_pins)
    for names, pins_by_bus in ((_UART_NAMES, chip.uart_pins), (_SCREEN_NAMES, chip.i2c_pins)):
        bus_name, *pin_names = names
        allowed_numbers[bus_name] = pins_by_bus.keys()
        bus_number = int(wiring.values.get(bus_name, 0))
        if bus_number in pins_by_bus:
            allowed_numbers.update(zip(pin_names, pins_by_bus[bus_number], strict=True))
    return allowed_numbers


def _format_ranges(numbers: Collection[int]) -> str:
    """Format ascending numbers as ranges, such as "0, 2, 12 to 23"."""
    starts = [number for number in numbers if number - 1 not in numbers]
    ends = [number for number in numbers if number + 1 not in numbers]
    ranges = []
    for start, end in zip(starts, ends, strict=True):
        ranges.append(str(start) if start == end else f"{start} to {end}")
    return ", ".join(ranges)
