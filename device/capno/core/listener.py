"""The interface through which the core reports. Only a type checker imports this module."""

from typing import Protocol

from capno.core.breaths.measurement import Breath
from capno.core.prediction.model import ApneaModel


class Listener(Protocol):
    """Receives the core's events, in the codes of `capno.core.codes`. No method may allocate."""

    def on_alarm_change(
        self, alarm: int, priority: int, previous_priority: int, cause: int
    ) -> None:
        """Handle an alarm that started, ended (`priority` is OFF), or changed priority or cause."""

    def on_audio_pause_change(self, is_paused: bool) -> None:
        """Handle the start or the end of an audio pause."""

    def on_state_change(self, state: int) -> None:
        """Handle a change of the operating state."""

    def on_breath(self, breath: Breath, onset_ago_ms: int) -> None:
        """Handle a complete breath of the monitored patient."""

    def on_pattern_change(self, pattern: int, start_s: int) -> None:
        """Handle a change of the respiratory pattern at `start_s` since boot."""

    def on_prediction(self, model: ApneaModel, probability_permille: int) -> None:
        """Handle the score of an apnea, which `model` computed from `model.inputs`."""
