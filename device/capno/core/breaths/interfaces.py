"""The interfaces that the breath detector calls. Only a type checker imports this module."""

from array import array
from typing import Protocol

from capno.core.breaths.measurement import Breath


class BreathClassifier(Protocol):
    is_faulty: bool  # the model is missing or has failed, so the fixed rules decide alone

    def predict_percent(self, features: "array[int]") -> int:
        """Return the probability, from 0 to 100, that the candidate is a breath."""


class BreathListener(Protocol):
    def on_breath_start(self, onset_ago_ms: int, is_weak: bool) -> None:
        """Handle a confirmed breath. `is_weak` is final."""

    def on_breath_end(self, breath: Breath, onset_ago_ms: int, end_ago_ms: int) -> None:
        """Handle the end of the breath that started last."""

    def on_shallow_cycle(self, trough_cmmhg: int, cycle_ms: int) -> None:
        """Handle a rejected candidate that is slow and regular enough to be rebreathing."""
