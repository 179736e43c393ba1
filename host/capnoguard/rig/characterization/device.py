"""The device that the sweeps measure."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capnoguard.errors import CheckFailed
from capnoguard.protocol.event_fields import ALARMS
from capnoguard.protocol.events import Event
from capnoguard.rig.adapter import Adapter, load_adapter
from capnoguard.rig.scenarios.loading import make_scenario
from capnoguard.rig.scenarios.runner import Outcome, try_scenario
from capnoguard.rig.simulator import Segment, compute_exhalation_s
from capnoguard.rig.targets import is_emulated


class NotMeasurable(Exception):
    """The device cannot be given a stimulus, or does not report the response."""


@dataclass(frozen=True)
class Device:
    """The arguments of `characterize` that select the device. `sensor` is the one to emulate."""

    target: str
    console_port: str | None
    models: Sequence[Path]
    sensor: str
    adapter: str | Path | type[Adapter] | None

    def is_reported(self, name: str) -> bool:
        """Return whether the device reports the alarm, event or field `name`."""
        if self.adapter:
            return name in load_adapter(self.adapter).REPORTS
        return name != "output" or is_emulated(self.target)

    def require_reports(self, *names: str) -> None:
        """Raise `NotMeasurable` unless the device reports each of `names`."""
        for name in names:
            if not self.is_reported(name):
                raise NotMeasurable(f"the device does not report {name}")

    def play(self, patient: Sequence[Segment], **keys: Any) -> Outcome:
        """Play `patient` to a newly started device. `keys` are further keys of a scenario."""
        keys |= {"patient": patient, "allow": ALARMS}
        outcome = try_scenario(
            make_scenario(keys, "characterize", self.sensor),
            self.target,
            console_port=self.console_port,
            models=self.models,
            sensor=self.sensor,
            adapter=self.adapter,
        )
        if outcome.skipped:
            raise NotMeasurable(outcome.skipped)
        if outcome.failures:
            raise CheckFailed(f"the device failed during a sweep: {outcome.failures[0]}")
        return outcome


def make_breaths(count: int, rate_bpm: float = 12, **parameters: float) -> Segment:
    """Return a segment of `count` breaths at exactly `rate_bpm`, for an apnea to follow."""
    duration_s = (count - 1) * 60 / rate_bpm + compute_exhalation_s(rate_bpm)
    return Segment("breathing", duration_s, rate_bpm, **parameters)


def list_breaths(outcome: Outcome, after_s: float = 0) -> list[Event]:
    return [
        event for time_s, event in outcome.events if event["event"] == "breath" and time_s > after_s
    ]


def list_event_times(outcome: Outcome, **fields: object) -> list[float]:
    """Return the time on the rig's clock of each event that has `fields`."""
    return [time_s for time_s, event in outcome.events if event.items() >= fields.items()]
