"""Write example files that users can adapt."""

from pathlib import Path

from capnoguard.errors import InputError
from capnoguard.files import write_output

EXAMPLES = ("sensor", "device")
_EXAMPLES_DIRECTORY = Path(__file__).with_name("examples")


def write_example(name: str, out: str | Path = ".") -> list[Path]:
    """Write the example `name` to the directory `out`, and return the paths of its files.

    `sensor` is a decoder and its emulator. `device` is a fixed-timer alarm and its adapter.
    """
    if name not in EXAMPLES:
        raise InputError(f"unknown example {name!r}; use one of {', '.join(EXAMPLES)}")
    paths = sorted((_EXAMPLES_DIRECTORY / name).glob("*.py"))
    files = {path.name: path.read_bytes() for path in paths}
    write_output(Path(out), f"{name} example", files)
    return [Path(out, file) for file in files]


example = write_example  # exported as `capnoguard.example`
