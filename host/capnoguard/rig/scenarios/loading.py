"""Load and validate scenarios. docs/hil.md describes the file format."""

import contextlib
import dataclasses
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np

from capno.core.timing import LOOP_PERIOD_MS
from capno.settings import FIELDS, SENSORS
from capnoguard.board.sensor_file import get_decoder_sources
from capnoguard.errors import InputError
from capnoguard.paths import CORE_DIR
from capnoguard.protocol.event_fields import ALARMS
from capnoguard.protocol.events import Event
from capnoguard.rig.emulators import CycleSamples, Emulator, open_emulator
from capnoguard.rig.emulators.emulator import SEA_LEVEL_MMHG
from capnoguard.rig.replay import read_recording_cycles
from capnoguard.rig.scenarios.expectation import (
    ATTRIBUTE_KEYS,
    Expectation,
    contains_cycle,
    validate_choice,
)
from capnoguard.rig.simulator import Segment, simulate
from capnoguard.rig.targets.faults import DEVICE_FAULTS, LINE_FAULTS, Fault
from capnoguard.rig.targets.model_faults import MODEL_FAULTS
from capnoguard.rig.targets.session import ScheduledCommand, Session, build_setup_command
from capnoguard.rig.targets.target import FirmwareConfig
from capnoguard.runs import ADVISOR_KINDS, choose_runs
from capnoguard.versioned_json import check_version

BUNDLED_DIRECTORY = Path(__file__).parent
MAX_SCENARIO_BYTES = 1 << 20
MAX_LIST_ENTRIES = 2000
_FORMAT_VERSION = 3
_EVENT_BY_ADVISOR = {kind: kind.replace("-", "_") for kind in ADVISOR_KINDS}
_SCREEN_FAULTS = ("entry_button", "screen_unplugged", "screen_stuck")
_ENTRY_TYPES = {
    "patient": Segment,
    "fault": Fault,
    "console": ScheduledCommand,
    "expect": Expectation,
}
_MIN_PRESSURE_MMHG, _MAX_PRESSURE_MMHG, _ = FIELDS["pressure_mmhg"]
_Pressure = Annotated[int, msgspec.Meta(ge=_MIN_PRESSURE_MMHG, le=_MAX_PRESSURE_MMHG)]
_Record = TypeVar("_Record")


@dataclass(frozen=True)
class Scenario:
    """A patient, timed faults and console input, and the events that the device must report.

    Create one with `load_scenario` or `make_scenario`, which validate it. The attributes are the
    keys of a scenario file, apart from these two:

    Attributes:
        path: The scenario file. Other paths are relative to its directory.
        has_explicit_sensor: Whether the file has a `sensor` key.
    """

    path: Path
    has_explicit_sensor: bool = False
    description: str = ""
    requirement: str = ""
    sensor: str = SENSORS[0]
    policy: str | None = None  # None keeps the device's setting.
    pressure_mmhg: _Pressure | None = None  # likewise
    screen: bool = False
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0
    recording: str = ""
    unit: str = ""
    column: str | int = ""
    rate_hz: float | None = None
    advisors: list[str] = field(default_factory=list)
    model_faults: dict[str, str] = field(default_factory=dict)
    allow: list[str] = field(default_factory=list)
    patient: list[Segment] = field(default_factory=list)
    fault: list[Fault] = field(default_factory=list)
    console: list[ScheduledCommand] = field(default_factory=list)
    expect: list[Expectation] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def is_bundled(self) -> bool:
        return self.path.parent == BUNDLED_DIRECTORY

    @property
    def explicit_sensor(self) -> str | None:
        return self.sensor if self.has_explicit_sensor else None

    @property
    def has_power_on_fault(self) -> bool:
        """Whether a fault starts at time 0. The sensor is then initialized during the fault."""
        return any(fault.at_s == 0 for fault in self.fault)

    @property
    def has_console_noise(self) -> bool:
        return any(fault.kind == "console_noise" for fault in self.fault)

    @property
    def read_options(self) -> tuple[str | None, str | int | None, float | None]:
        """The recording's unit, column and sample rate, with None where not given."""
        column = None if self.column == "" else self.column
        return self.unit or None, column, self.rate_hz

    def list_emulation_needs(self) -> list[str]:
        """Describe each thing in the scenario that two serial ports cannot provide."""
        needs = [key for key in ("model_faults", "advisors", "screen") if getattr(self, key)]
        needs += [f"the fault {each.kind}" for each in self.fault if each.kind in DEVICE_FAULTS]
        if any(expectation.event == "output" for expectation in self.expect):
            needs.append("output events")
        return list(dict.fromkeys(needs))

    def find_unsupported_faults(self, emulator: Emulator) -> list[str]:
        """Return the kinds of the faults that `emulator` cannot produce."""
        supported = (*LINE_FAULTS, *DEVICE_FAULTS, *emulator.CONDITIONS)
        return [fault.kind for fault in self.fault if fault.kind not in supported]

    def create_emulator(self) -> Emulator:
        emulator = open_emulator(self.sensor)
        emulator.pressure_mmhg = self.pressure_mmhg or SEA_LEVEL_MMHG
        return emulator

    def create_firmware_config(
        self, models: Sequence[Path] = (), core_dir: Path = CORE_DIR
    ) -> FirmwareConfig:
        """Return the firmware to run. `models` are run directories that replace bundled ones."""
        return FirmwareConfig.from_runs(
            choose_runs(models, self.advisors),
            self.sensor,
            self.model_faults,
            core_dir,
            screen=self.screen,
            entry_button=self.screen,
        )

    def start_session(self, session: Session) -> list[Event]:
        """Apply the scenario's settings to the device, and return its events meanwhile."""
        command = build_setup_command(self.sensor, self.policy)
        if self.pressure_mmhg:
            command += f" pressure_mmhg={self.pressure_mmhg}"
        return session.start(command, await_sensor=not self.has_power_on_fault)

    def generate_cycles(self, emulator: Emulator) -> Iterator[CycleSamples]:
        """Return the samples of the recording or simulated patient, by loop cycle."""
        if self.recording:
            path = self.path.parent / self.recording
            return read_recording_cycles(path, emulator, *self.read_options)
        simulation = simulate(self.patient, self.seed, emulator.RATE_HZ)
        return emulator.split_into_cycles([simulation.co2_mmhg])


def list_bundled_scenarios() -> list[Path]:
    return sorted(BUNDLED_DIRECTORY.glob("*.toml"))


def load_scenario(source: str | Path, sensor: str | Path | None = None) -> Scenario:
    """Load a TOML file, or a bundled scenario by name.

    `sensor` is the default for a user's file that has no `sensor` key.
    """
    path = Path(source)
    if not path.is_file():
        path = BUNDLED_DIRECTORY / f"{source}.toml"
    if not path.is_file():
        raise InputError(
            f"{source}: no such file or bundled scenario; `capnoguard hil --list` names those"
        )
    size = path.stat().st_size
    if size > MAX_SCENARIO_BYTES:
        raise InputError(
            f"{path}: {size:,} bytes is over the limit of {MAX_SCENARIO_BYTES >> 20} MB "
            "for a scenario"
        )
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML ({error})") from error
    return make_scenario(table, path, None if path.parent == BUNDLED_DIRECTORY else sensor)


def make_scenario(
    keys: Mapping[str, Any], path: str | Path = "scenario", sensor: str | Path | None = None
) -> Scenario:
    """Create and validate a scenario. Raise `InputError` if it is invalid.

    Args:
        keys: The contents of a scenario file.
        path: Gives the scenario's name and base directory. It need not exist.
        sensor: The default for the `sensor` key.
    """
    path = Path(path)
    table = msgspec.to_builtins(dict(keys), enc_hook=_convert_to_builtin)
    check_version(path, table.pop("version", _FORMAT_VERSION), _FORMAT_VERSION)
    has_explicit_sensor = "sensor" in table
    if str(table.get("sensor")).endswith(".py"):
        table["sensor"] = str(path.parent / table["sensor"])
    elif sensor:
        table.setdefault("sensor", str(sensor))
    with _prefix_errors(path):
        for key in _ENTRY_TYPES:
            table[key] = _parse_entries(key, table.get(key, []))
        scenario = _parse_table(Scenario, table, path=path, has_explicit_sensor=has_explicit_sensor)
        _validate_scenario(scenario)
    return scenario


def _convert_to_builtin(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Path):
        return str(value)
    raise InputError(f"a scenario value must be a number, string, list or table, not {value!r}")


@contextlib.contextmanager
def _prefix_errors(location: object) -> Iterator[None]:
    """Add `location` to the start of the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {error}") from error


def _parse_entries(key: str, entries: Any) -> list[Any]:
    """Convert the list of tables under `key` to its entry type."""
    is_list = isinstance(entries, list | tuple)
    if not is_list or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"{key} must be a list of tables, such as [[{key}]], not {entries!r:.40}")
    if len(entries) > MAX_LIST_ENTRIES:
        raise InputError(f"{key} has {len(entries):,} entries; the limit is {MAX_LIST_ENTRIES:,}")
    records: list[Any] = []
    for number, entry in enumerate(entries, 1):
        table = _nest_event_fields(entry) if key == "expect" else entry
        with _prefix_errors(f"{key} {number}"):
            records.append(_parse_table(_ENTRY_TYPES[key], table))
    return records


def _parse_table(record_type: type[_Record], table: dict[str, Any], **derived: Any) -> _Record:
    """Convert `table` to the dataclass `record_type`. A file cannot set the `derived` fields."""
    fields = dataclasses.fields(record_type)  # type: ignore[arg-type]
    valid_keys = [each.name for each in fields if each.name not in derived]
    for key in table:
        validate_choice("key", key, valid_keys)
    try:
        return msgspec.convert(table | derived, record_type)
    except msgspec.ValidationError as error:
        # msgspec's messages have the form "CAUSE - at `$.FIELD`".
        cause, _, location = str(error).partition(" - at `$.")
        raise InputError(f"{location.rstrip('`')}: {cause}" if location else cause) from error


def _nest_event_fields(entry: dict[str, Any]) -> dict[str, Any]:
    """Convert a flat `expect` table to the attributes of `Expectation`, adding the defaults."""
    fields = dict(entry)
    attributes = {key: fields.pop(key) for key in ATTRIBUTE_KEYS if key in fields}
    fields.setdefault("event", "alarm")
    if fields["event"] in ("alarm", "output"):
        fields.setdefault("active", True)
    return attributes | {"fields": fields}


def _validate_scenario(scenario: Scenario) -> None:
    if bool(scenario.patient) == bool(scenario.recording):
        raise InputError("needs either [[patient]] segments or a recording, but not both")
    if scenario.patient and scenario.read_options != (None, None, None):
        raise InputError("unit, column and rate_hz apply only to a recording")
    build_setup_command(scenario.sensor, scenario.policy)  # Validates both.
    for advisor in scenario.advisors:
        validate_choice("advisor", advisor, _EVENT_BY_ADVISOR)
    models = ["apnea", "breath", *(_EVENT_BY_ADVISOR[advisor] for advisor in scenario.advisors)]
    for model, model_fault in scenario.model_faults.items():
        validate_choice("model", model, models)
        validate_choice("model fault", model_fault, MODEL_FAULTS)
    for alarm in scenario.allow:
        validate_choice("alarm", alarm, ALARMS)
    conditions = open_emulator(scenario.sensor).CONDITIONS
    for index, fault in enumerate(scenario.fault):
        with _prefix_errors(f"fault {index + 1}"):
            _validate_fault(fault, conditions, scenario.screen)
            _reject_masked_fault(scenario.fault, index, conditions)
    for number, command in enumerate(scenario.console, 1):
        if not command.at_s >= 0:
            raise InputError(f"console {number}: at_s={command.at_s:g} must be 0 or more")
    _validate_expectations(scenario)


def _validate_expectations(scenario: Scenario) -> None:
    """Reject an expectation of an event or text that this scenario's device cannot produce."""
    missing_key_by_event = {
        event: f'advisors = ["{advisor}"]'
        for advisor, event in _EVENT_BY_ADVISOR.items()
        if advisor not in scenario.advisors
    }
    if not scenario.screen:
        missing_key_by_event["screen"] = "screen = true"
    console_lines = [command.send for command in scenario.console]
    user_text = " ".join([*console_lines, *get_decoder_sources(scenario.sensor).values()])
    for number, expectation in enumerate(scenario.expect, 1):
        event = expectation.event
        with _prefix_errors(f"expect {number}"):
            if event in missing_key_by_event:
                raise InputError(f"event={event!r} needs {missing_key_by_event[event]}")
            expectation.validate_spelling(user_text)


def _validate_fault(fault: Fault, conditions: Sequence[str], has_screen: bool) -> None:
    validate_choice("fault", fault.kind, (*LINE_FAULTS, *DEVICE_FAULTS, *conditions))
    if not fault.at_s >= 0:
        raise InputError(f"at_s={fault.at_s:g} must be 0 or more")
    if not contains_cycle(fault.at_s, fault.end_s):
        raise InputError(
            f"at_s={fault.at_s:g} duration_s={fault.duration_s:g} must cover a multiple of the "
            f"{LOOP_PERIOD_MS} ms loop period"
        )
    if not 0 < fault.share <= 1:
        raise InputError(f"share={fault.share:g} must be above 0 and at most 1")
    if fault.kind in _SCREEN_FAULTS and not has_screen:
        raise InputError(f"kind={fault.kind!r} needs screen = true")


def _reject_masked_fault(faults: Sequence[Fault], index: int, conditions: Sequence[str]) -> None:
    """Raise `InputError` if another fault overrides `faults[index]` for its entire duration.

    Of two faults of one kind, the last applies. Of two sensor conditions, the first applies.
    """
    fault = faults[index]
    for other_index, other in enumerate(faults):
        is_later_duplicate = other_index > index and other.kind == fault.kind
        is_earlier_condition = (
            other_index < index and other.kind in conditions and fault.kind in conditions
        )
        is_covered = other.at_s <= fault.at_s and fault.end_s <= other.end_s
        if is_covered and (is_later_duplicate or is_earlier_condition):
            raise InputError(
                f"kind={fault.kind!r} at_s={fault.at_s:g} is masked by fault {other_index + 1} "
                f"(kind={other.kind!r}, at_s={other.at_s:g}, duration_s={other.duration_s:g}); "
                f"set a shorter duration_s on fault {other_index + 1}"
            )
