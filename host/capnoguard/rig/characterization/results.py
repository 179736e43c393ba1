"""The results of `characterize`."""

from dataclasses import dataclass, field

from capnoguard.rig.characterization.accuracy import AccuracyPoint
from capnoguard.rig.characterization.latency import Latency
from capnoguard.rig.characterization.signals import SignalTiming
from capnoguard.rig.characterization.thresholds import Threshold
from capnoguard.rig.reports.identity import Identity


@dataclass(frozen=True)
class Characterization:
    """A device's measurements.

    Attributes:
        identity: The device, its build and its models.
        sensor: The sensor that was emulated.
        accuracy: Breath detection and errors at each true rate and EtCO2.
        smallest_breaths: The smallest detected breath, from power-on and after normal breaths.
        tolerated_ripples: The largest ignored cardiogenic oscillation at each heart rate.
        latencies: The latency of each alarm.
        signals: The timing of the bursts and lights.
        not_measured: The reason for each measurement that is missing, by its name.
    """

    identity: Identity
    sensor: str
    accuracy: list[AccuracyPoint] = field(default_factory=list)
    smallest_breaths: list[Threshold] = field(default_factory=list)
    tolerated_ripples: list[Threshold] = field(default_factory=list)
    latencies: list[Latency] = field(default_factory=list)
    signals: list[SignalTiming] = field(default_factory=list)
    not_measured: dict[str, str] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        """Whether every signal timing is within its limits. Nothing else has a limit."""
        return all(timing.is_within_limits for timing in self.signals)
