"""The fixed rules that reject a candidate or lower its confidence.

No rule is relaxed as time passes without a breath. docs/breath-detection.md has their ablation.
"""

from capno.compat import const
from capno.core.breaths.candidate import (
    BRIEF_TICKS,
    CARDIAC_CYCLE_TICKS,
    SPIKE_TICKS,
    BreathCandidate,
)
from capno.core.breaths.reference import MAX_OSCILLATION_CMMHG, ReferenceBreath

_MIN_AMPLITUDE_CMMHG = const(400)
_TROUGH_DIVISOR = const(10)
_MAX_DISCONTINUITY_COUNT = const(4)  # the two edges of a square wave, or one spike
_MIN_SLOPE_CMMHG_PER_TICK = const(20)  # 4 mmHg a second

_MIN_CYCLE_TICKS = const(14)  # 80 a minute, less one tick; faster breaths must be tachypnea
_MIN_CARDIAC_BAND_CMMHG = const(700)
_TROUGH_CLEARANCE_CMMHG = const(1000)
_FAST_BREATHING_GAP_TICKS = const(60)  # allows for one or two missed breaths

_RAISED_TROUGH_PERCENT = const(40)

_SECONDARY_GAP_TICKS = const(40)
_SECONDARY_PEAK_PERCENT = const(75)
_SECONDARY_WIDTH_PERCENT = const(60)
_SECONDARY_TROUGH_DIVISOR = const(16)

_MAX_REVERSAL_PERCENT = const(25)
_RHYTHM_GAP_TICKS = const(120)
_MAX_GAP_TICKS = const(360)  # 3 a minute
_MAX_GAP_WIDTHS = const(20)  # narrow candidates that are far apart are no rhythm
_MAX_RISE_DIFFERENCE_TICKS = const(6)


# Rejection rules.


def is_rejected(
    candidate: BreathCandidate, last_breath: BreathCandidate, reference: ReferenceBreath
) -> bool:
    """Return whether any rejection rule applies to `candidate`."""
    return (
        is_below_minimum_amplitude(candidate)
        or is_spike(candidate)
        or has_impulse_noise(candidate)
        or is_drift(candidate)
        or is_cardiogenic_oscillation(candidate, last_breath, reference)
        or lacks_inspiration(candidate, reference)
        or is_baseline_wander(candidate, reference)
        or is_secondary_peak(candidate, last_breath)
    )


def is_below_minimum_amplitude(candidate: BreathCandidate) -> bool:
    """Check for a rise under 4 mmHg plus a tenth of the trough."""
    minimum = _MIN_AMPLITUDE_CMMHG + max(candidate.trough, 0) // _TROUGH_DIVISOR
    return candidate.amplitude < minimum or candidate.peak < _MIN_AMPLITUDE_CMMHG


def is_spike(candidate: BreathCandidate) -> bool:
    """Check for a width, or a preceding baseline, of about 0.25 s or less."""
    return candidate.width_ticks <= SPIKE_TICKS or candidate.baseline_ticks < SPIKE_TICKS


def has_impulse_noise(candidate: BreathCandidate) -> bool:
    """Check for abrupt changes in the unfiltered samples, which gas mixing would have smoothed."""
    return candidate.discontinuity_count > _MAX_DISCONTINUITY_COUNT or candidate.dropout_count > 1


def is_drift(candidate: BreathCandidate) -> bool:
    """Check for a slow rise with a slope under 4 mmHg a second."""
    min_rise = _MIN_SLOPE_CMMHG_PER_TICK * candidate.rise_ticks
    return candidate.has_slow_rise() and candidate.amplitude // 4 < min_rise


def is_cardiogenic_oscillation(
    candidate: BreathCandidate, last_breath: BreathCandidate, reference: ReferenceBreath
) -> bool:
    """Check for a candidate in the cardiac rate band that is too small to be a fast breath."""
    if not candidate.is_in_cardiac_band():
        return False
    amplitude = candidate.amplitude
    if amplitude < _MIN_CARDIAC_BAND_CMMHG or amplitude < candidate.trough:
        return True
    if candidate.baseline_ticks + candidate.width_ticks < _MIN_CYCLE_TICKS:
        return True
    if 2 * amplitude >= reference.amplitude_cmmhg:
        return False
    if amplitude - candidate.trough >= min(reference.amplitude_cmmhg // 3, _TROUGH_CLEARANCE_CMMHG):
        return False
    continues_fast_breathing = (
        last_breath.is_in_cardiac_band()
        and candidate.get_gap_ticks(last_breath) < _FAST_BREATHING_GAP_TICKS
        and 3 * amplitude > last_breath.amplitude
    )
    return not continues_fast_breathing


def lacks_inspiration(candidate: BreathCandidate, reference: ReferenceBreath) -> bool:
    """Check for a small oscillation on a washout or a raised baseline.

    An inspiration returns CO2 to the reference's trough. If the inspired gas contains CO2 it
    cannot, but the breath is then still well formed and ends with a fast downstroke.
    """
    if not reference.is_small(candidate) or not has_raised_trough(candidate, reference):
        return False
    is_fast_breath = (
        candidate.is_in_cardiac_band()
        and candidate.amplitude >= MAX_OSCILLATION_CMMHG
        and 2 * candidate.amplitude >= reference.amplitude_cmmhg
    )
    return not (is_fast_breath or reference.has_normal_contour(candidate))


def is_baseline_wander(candidate: BreathCandidate, reference: ReferenceBreath) -> bool:
    """Check for a wide candidate under a third of the reference, without a breath's contour."""
    if not reference.is_faint(candidate) or candidate.is_narrow():
        return False
    return not reference.has_normal_contour(candidate)


def has_raised_trough(candidate: BreathCandidate, reference: ReferenceBreath) -> bool:
    """Check for a trough above the reference's by 40 % of the amplitude, or 20 % if it is faint."""
    excess = candidate.trough - reference.shape.trough
    if reference.is_known and reference.is_faint(candidate):
        excess *= 2
    return 100 * excess > _RAISED_TROUGH_PERCENT * candidate.amplitude


def is_secondary_peak(candidate: BreathCandidate, last_breath: BreathCandidate) -> bool:
    """Check for a lower and narrower peak on the downstroke of `last_breath`."""
    max_trough = last_breath.trough + last_breath.amplitude // _SECONDARY_TROUGH_DIVISOR
    return (
        candidate.get_gap_ticks(last_breath) <= _SECONDARY_GAP_TICKS
        and 100 * candidate.peak < _SECONDARY_PEAK_PERCENT * last_breath.peak
        and 100 * candidate.width_ticks < _SECONDARY_WIDTH_PERCENT * last_breath.width_ticks
        and candidate.trough > max_trough
    )


# Low-confidence rules.


def has_atypical_shape(
    candidate: BreathCandidate, last_breath: BreathCandidate, reference: ReferenceBreath
) -> bool:
    """Check for a glitch, a reduced slow rise, or a step after a more gradual breath."""
    if candidate.has_slow_rise() and reference.is_reduced(candidate):
        return True
    return candidate.is_glitch() or candidate.is_step(last_breath)


def has_low_quality(candidate: BreathCandidate, reference: ReferenceBreath) -> bool:
    """Check for under half the reference amplitude, or a brief, slow or non-monotonic shape."""
    return (
        2 * candidate.amplitude < reference.amplitude_cmmhg
        or candidate.width_ticks < BRIEF_TICKS
        or candidate.has_slow_rise()
        or candidate.reversal_percent > _MAX_REVERSAL_PERCENT
    )


# Relations between two candidates.


def is_in_rhythm(candidate: BreathCandidate, earlier: BreathCandidate) -> bool:
    """Return whether `candidate` starts within 6 s of the end of `earlier`."""
    return candidate.get_gap_ticks(earlier) <= _RHYTHM_GAP_TICKS


def is_similar(candidate: BreathCandidate, earlier: BreathCandidate) -> bool:
    """Return whether the two are close enough in time and shape to be consecutive breaths."""
    gap_ticks = candidate.get_gap_ticks(earlier)
    return (
        gap_ticks <= _MAX_GAP_TICKS
        and gap_ticks <= _MAX_GAP_WIDTHS * candidate.width_ticks
        and 2 * candidate.amplitude <= 3 * earlier.amplitude
        and 2 * earlier.amplitude <= 3 * candidate.amplitude
        and candidate.width_ticks <= 2 * earlier.width_ticks
        and earlier.width_ticks <= 2 * candidate.width_ticks
        and abs(candidate.rise_ticks - earlier.rise_ticks) <= _MAX_RISE_DIFFERENCE_TICKS
    )


def is_minor_pulse(candidate: BreathCandidate, earlier: BreathCandidate) -> bool:
    """Return whether `candidate` soon follows a wide `earlier` of over twice its amplitude."""
    return (
        is_in_rhythm(candidate, earlier)
        and not earlier.is_narrow()
        and 2 * candidate.amplitude < earlier.amplitude
    )


def is_first_breath(candidate: BreathCandidate, breath: BreathCandidate) -> bool:
    """Return whether the first confirmed `breath` shows that the earlier `candidate` was one too.

    Widths are not compared, because `breath` is usually confirmed before it is complete.
    """
    gap_ticks = breath.get_gap_ticks(candidate)
    return (
        gap_ticks <= _MAX_GAP_TICKS
        and gap_ticks <= _MAX_GAP_WIDTHS * candidate.width_ticks
        and 2 * candidate.amplitude >= breath.amplitude
    )


def is_shallow_cycle(candidate: BreathCandidate, previous: BreathCandidate) -> bool:
    """Return whether a rejected candidate continues a slow, regular series, as in rebreathing."""
    return (
        min(candidate.width_ticks, previous.width_ticks) > CARDIAC_CYCLE_TICKS // 2
        and not candidate.is_in_cardiac_band()
        and candidate.amplitude >= _MIN_AMPLITUDE_CMMHG
        and not is_drift(candidate)
        and is_similar(candidate, previous)
    )
