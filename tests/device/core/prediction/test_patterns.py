from types import SimpleNamespace

import pytest

from capno.console.names import PATTERN_NAMES
from capno.core.codes import UNKNOWN_VALUE
from capno.core.prediction.patterns import PatternTracker


@pytest.fixture
def changes():
    return []


@pytest.fixture
def tracker(changes):
    """A tracker with a baseline of 40 mmHg, which appends later changes to `changes`."""

    def record_change(pattern, start_s):
        changes.append((PATTERN_NAMES[pattern].decode(), start_s))

    tracker = PatternTracker(SimpleNamespace(on_pattern_change=record_change))
    for onset_s in range(0, 50, 5):
        tracker.add_breath(onset_s, 4000, 120)
    assert changes == [("normal", 0)]
    changes.clear()
    return tracker


@pytest.mark.parametrize(
    ("etco2_cmmhg", "rate_tenths_bpm", "expected"),
    [
        (3600, 80, []),
        (4400, UNKNOWN_VALUE, []),
        (UNKNOWN_VALUE, 120, []),
        (3590, 120, [("hypoventilation", 50)]),
        (4410, 120, [("hypoventilation", 50)]),
        (4000, 79, [("bradypnea", 50)]),
        (2000, 79, [("bradypnea", 50)]),
    ],
)
def test_pattern_thresholds(tracker, changes, etco2_cmmhg, rate_tenths_bpm, expected):
    tracker.add_breath(50, etco2_cmmhg, rate_tenths_bpm)
    assert changes == expected


def test_breath_after_apnea_is_not_bradypnea(tracker, changes):
    tracker.start_apnea(48)
    tracker.end_apnea(70)
    tracker.add_breath(70, 3000, 24)
    assert changes == [("apnea", 48), ("hypoventilation", 70)]


def test_signal_loss_after_breath_does_not_censor_apnea(tracker, changes):
    tracker.start_apnea(48)
    tracker.end_apnea(70)
    tracker.mark_unknown(70)
    tracker.add_breath(80, 4000, 120)
    assert changes == [("apnea", 48), ("normal", 70), ("unknown", 71), ("normal", 80)]


def test_signal_loss_before_breath_censors_apnea(tracker, changes):
    tracker.start_apnea(83)
    tracker.mark_unknown(99)
    tracker.end_apnea(120)
    tracker.add_breath(120, 4000, 120)
    assert changes == [("apnea", 83), ("unknown", 99), ("normal", 120)]


def test_reset_clears_baseline(tracker, changes):
    tracker.reset(60)
    tracker.add_breath(61, 2000, 120)
    assert changes == [("normal", 61)]
