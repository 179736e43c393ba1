"""The doses and patient details in a device log, accumulated for one patient."""

from dataclasses import dataclass, field

from capno.scoring.drugs import DRUGS
from capnoguard.data.device_log import is_finite_number
from capnoguard.data.patients import DETAIL_TYPES
from capnoguard.protocol.events import Event

# After a restart, an equal dose within this time of an earlier one is that dose, entered again.
_REENTRY_TOLERANCE_S = 60
_CATEGORY_CODES = {"sex": {"male": 0, "female": 1}, "sleep_apnea": {"no": 0, "yes": 1}}
_DOSE_KEYS = ("t", "event", "file", "id", "ago_s", *DRUGS)


@dataclass(frozen=True)
class LoggedDose:
    """A dose given at `time_s`, with its nonzero amounts by drug and its line in the log."""

    time_s: int
    amounts: dict[str, float]
    line_number: int


@dataclass
class PatientEntries:
    """One patient's doses and details. The methods raise `ValueError` for a malformed event.

    A restart clears the device's entries, so the operator may enter them again.

    Attributes:
        doses: The doses that were not withdrawn, each once.
        details: The latest value of each key of `DETAIL_TYPES`, with None for unknown.
        details_line_number: The line of the latest `patient` event.
    """

    doses: list[LoggedDose] = field(default_factory=list)
    details: dict[str, float | None] = field(default_factory=dict)
    details_line_number: int = 0
    _seen_dose_keys: set[tuple[object, ...]] = field(default_factory=set)
    _dose_by_id: dict[str, LoggedDose] = field(default_factory=dict)
    _doses_before_restart: list[LoggedDose] = field(default_factory=list)
    _details_before_restart: dict[str, float | None] = field(default_factory=dict)

    def handle_restart(self) -> None:
        self._seen_dose_keys.clear()
        self._dose_by_id.clear()
        self._doses_before_restart = list(self.doses)
        self._details_before_restart = dict(self.details)

    def add_dose(self, event: Event, line_number: int) -> None:
        """Add the dose of a `dose` event, unless it repeats an earlier one."""
        amounts = _parse_amounts(event)
        time_s = event["t"] - (_parse_value(event, "ago_s") or 0)
        if not is_finite_number(time_s):
            raise ValueError(f"ago_s={event['ago_s']!r} is out of range")
        dose_id = _get_dose_id(event)
        if event.get("id") is not None:
            key = (dose_id, *amounts.items())
            if key in self._seen_dose_keys:
                return
            self._seen_dose_keys.add(key)
        dose = LoggedDose(round(time_s), amounts, line_number)
        original = self._pop_dose_before_restart(dose)
        if original is None:
            self.doses.append(dose)
        self._dose_by_id[dose_id] = original or dose

    def withdraw_dose(self, event: Event) -> None:
        """Remove the dose that a `withdrawn` event names, if the log contains it."""
        if event.get("id") is None:
            raise ValueError("a withdrawn event needs the id of its dose")
        dose = self._dose_by_id.pop(_get_dose_id(event), None)
        if dose:
            self.doses.remove(dose)

    def update_details(self, event: Event, line_number: int) -> None:
        """Apply a `patient` event. An unknown value falls back to that before the last restart."""
        for key in event.keys() & DETAIL_TYPES:
            value = _parse_value(event, key)
            self.details[key] = self._details_before_restart.get(key) if value is None else value
        self.details_line_number = line_number

    def _pop_dose_before_restart(self, dose: LoggedDose) -> LoggedDose | None:
        """Remove and return the dose from before the restart that `dose` repeats, if any."""
        for earlier in self._doses_before_restart:
            is_same_time = abs(earlier.time_s - dose.time_s) <= _REENTRY_TOLERANCE_S
            if is_same_time and earlier.amounts == dose.amounts:
                self._doses_before_restart.remove(earlier)
                return earlier
        return None


def _get_dose_id(event: Event) -> str:
    """Return the event's `id` as text, so that 1, 1.0 and "1" are equal."""
    return str(event.get("id")).removesuffix(".0")


def _parse_amounts(event: Event) -> dict[str, float]:
    """Return the nonzero amounts of a `dose` event by drug."""
    for key, value in event.items():
        if value and key not in _DOSE_KEYS:
            raise ValueError(f"unknown drug {key!r:.40}; use one of {', '.join(DRUGS)}")
    amounts = {}
    for drug in DRUGS:
        amount = _parse_value(event, drug)
        if amount:
            amounts[drug] = amount
    if not amounts:
        raise ValueError("a dose needs an amount, such as midazolam_mg or fentanyl_ug")
    return amounts


def _parse_value(event: Event, key: str) -> float | None:
    """Return `event[key]` as a number or category code, or None if it is absent or unknown."""
    value = event.get(key)
    if value is None or value == "unknown":
        return None
    if key not in _CATEGORY_CODES:
        if not is_finite_number(value):
            raise ValueError(f"{key} must be a number, not {value!r:.40}")
        return float(value)
    if key == "sleep_apnea" and isinstance(value, bool):
        return value
    codes = _CATEGORY_CODES[key]
    if not isinstance(value, str) or value.lower() not in codes:
        raise ValueError(f"{key} must be {' or '.join(codes)}, not {value!r:.40}")
    return codes[value.lower()]
