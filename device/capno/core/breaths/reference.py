"""The reference breath, a summary of this patient's normal breaths, and the weak-breath rules."""

from capno.compat import const
from capno.core.breaths.candidate import BreathCandidate

_DEFAULT_AMPLITUDE_CMMHG = const(2100)
_SMALL_AMPLITUDE_CMMHG = const(2000)
MAX_OSCILLATION_CMMHG = const(1400)  # of cardiogenic oscillation on a zero baseline
_SHARP_RISE_TICKS = const(4)
_MAX_REBOUND_PERCENT = const(12)
_PLATEAU_PERCENT = const(60)
_PLATEAU_MARGIN_PERCENT = const(10)

# The lengths of the exponential moving averages, in breaths.
_SETTLING_BREATH_COUNT = const(3)
_RISING_BREATH_COUNT = const(8)
_FALLING_BREATH_COUNT = const(32)  # long, so that a fade over a minute or two is still weak
_SHAPE_BREATH_COUNT = const(4)


class ReferenceBreath:
    """Weak breaths never change the reference, except through `accept_recent`."""

    amplitude_cmmhg: int
    is_known: bool  # whether `amplitude_cmmhg` is this patient's, and not the default
    shape: BreathCandidate  # of the recent normal breaths
    has_shape: bool  # whether `shape` is this patient's, and not the default
    _breath_count: int  # normal breaths since `restart_learning`, up to _RISING_BREATH_COUNT
    _weak_shape: BreathCandidate  # of the recent weak breaths
    _weak_count: int  # weak breaths since the last normal one, up to _SHAPE_BREATH_COUNT

    def __init__(self) -> None:
        self.shape = BreathCandidate()
        self._weak_shape = BreathCandidate()
        self.reset()

    def reset(self) -> None:
        """Return to the default amplitude and shape."""
        self.restore(_DEFAULT_AMPLITUDE_CMMHG)
        self.is_known = False

    def restore(self, amplitude_cmmhg: int) -> None:
        """Take a stored amplitude and the default shape, until a normal breath replaces both."""
        self.amplitude_cmmhg = amplitude_cmmhg
        self.is_known = True
        self.shape.set_default_shape(amplitude_cmmhg)
        self.has_shape = False
        self._weak_count = 0
        self.restart_learning()

    def restart_learning(self) -> None:
        """Let the next normal breath replace the reference, instead of being averaged into it."""
        self._breath_count = 0

    def accept_recent(self) -> bool:
        """Make the weak breaths since the last normal breath the reference.

        Return False, and change nothing, if they are in the cardiac rate band.
        """
        if self._weak_count == 0:
            return True
        if self._weak_shape.is_in_cardiac_band():
            return False
        self.amplitude_cmmhg = self._weak_shape.amplitude
        self.is_known = True
        self.shape.copy_from(self._weak_shape)
        self.has_shape = True
        self._weak_count = 0
        return True

    def add_breath(self, breath: BreathCandidate, is_weak: bool) -> None:
        """Average a complete breath into the reference or, if `is_weak`, into the weak shape."""
        if is_weak:
            self._weak_count = min(self._weak_count + 1, _SHAPE_BREATH_COUNT)
            _average_shape(self._weak_shape, breath, self._weak_count)
            return
        self._weak_count = 0
        self.is_known = True
        self.has_shape = True
        self._breath_count = min(self._breath_count + 1, _RISING_BREATH_COUNT)
        _average_shape(self.shape, breath, min(self._breath_count, _SHAPE_BREATH_COUNT))
        if self._breath_count == 1:
            self.shape.baseline_ticks = breath.width_ticks  # one breath does not show a rate
        divisor = self._breath_count
        if breath.amplitude < self.amplitude_cmmhg and divisor > _SETTLING_BREATH_COUNT:
            divisor = _FALLING_BREATH_COUNT
        self.amplitude_cmmhg += (breath.amplitude - self.amplitude_cmmhg) // divisor

    def is_reduced(self, candidate: BreathCandidate) -> bool:
        """Return whether `candidate` is under two thirds of the reference amplitude."""
        return 3 * candidate.amplitude < 2 * self.amplitude_cmmhg

    def is_faint(self, candidate: BreathCandidate) -> bool:
        """Return whether `candidate` is under a third of the reference amplitude."""
        return 3 * candidate.amplitude < self.amplitude_cmmhg

    def is_small(self, candidate: BreathCandidate) -> bool:
        """Return whether `candidate` is reduced, or has an amplitude that artifacts reach."""
        return candidate.amplitude < _SMALL_AMPLITUDE_CMMHG or self.is_reduced(candidate)

    def is_well_formed(self, candidate: BreathCandidate) -> bool:
        """Return whether `candidate` is wide, smooth, and about as sharp as the reference."""
        if candidate.is_narrow() or candidate.rebound_percent > _MAX_REBOUND_PERCENT:
            return False
        return candidate.rise_ticks <= max(_SHARP_RISE_TICKS, self.shape.rise_ticks + 1)

    def has_normal_contour(self, candidate: BreathCandidate) -> bool:
        """Return whether `candidate` is well formed, has a plateau, and ends in an inspiration."""
        min_plateau = min(_PLATEAU_PERCENT, self.shape.plateau_percent - _PLATEAU_MARGIN_PERCENT)
        return (
            self.is_well_formed(candidate)
            and candidate.plateau_percent >= min_plateau
            and candidate.has_fast_fall()
        )

    # The weak-breath rules.

    def is_weak(self, candidate: BreathCandidate) -> bool:
        """Return whether `candidate`, taken as a breath, could also be an artifact."""
        if self.has_shape:
            if self.has_abrupt_timing_change(candidate):
                return True
        elif self.is_unfit_as_first_reference(candidate):
            return True
        if not self.is_known:
            return False
        return self.has_low_amplitude(candidate) or self.has_artifact_shape(candidate)

    def has_low_amplitude(self, candidate: BreathCandidate) -> bool:
        """Check for a third of the reference amplitude, or two thirds without a normal shape."""
        if not self.is_reduced(candidate):
            return False
        if self.is_faint(candidate):
            return True
        if 4 * candidate.trough > candidate.amplitude:
            return not self.has_normal_contour(candidate)
        return not self.is_well_formed(candidate)

    def has_abrupt_timing_change(self, candidate: BreathCandidate) -> bool:
        """Check for a small, narrow candidate whose width or rate is unlike the reference's."""
        if not (candidate.is_narrow() and self.is_small(candidate)):
            return False
        shape = self.shape
        cycle_ticks = candidate.baseline_ticks + candidate.width_ticks
        return (
            3 * candidate.width_ticks < 2 * shape.width_ticks
            or 3 * cycle_ticks < 2 * (shape.baseline_ticks + shape.width_ticks)
            or (candidate.is_narrow_pulse() and not shape.is_narrow_pulse())
        )

    def has_artifact_shape(self, candidate: BreathCandidate) -> bool:
        """Check for a step, a slow wave or a glitch, where the reference is none."""
        shape = self.shape
        if candidate.is_step(shape) or (candidate.is_slow_wave() and not shape.is_slow_wave()):
            return True
        return candidate.is_glitch() and not (shape.is_glitch() or shape.is_in_cardiac_band())

    def is_unfit_as_first_reference(self, candidate: BreathCandidate) -> bool:
        """Check for a narrow pulse, or for what could be cardiogenic oscillation."""
        if candidate.is_narrow_pulse():
            return True
        if candidate.amplitude >= MAX_OSCILLATION_CMMHG:
            return False
        if not candidate.is_complete or candidate.is_in_cardiac_band():
            return True
        if candidate.rebound_percent > _MAX_REBOUND_PERCENT:
            return True
        has_high_trough = 3 * candidate.trough > 2 * candidate.amplitude
        return has_high_trough and candidate.plateau_percent < _PLATEAU_PERCENT


def _average_shape(shape: BreathCandidate, breath: BreathCandidate, breath_count: int) -> None:
    """Move `shape` 1/`breath_count` of the way to `breath`, and copy what is not averaged."""
    amplitude = _update_average(shape.amplitude, breath.amplitude, breath_count)
    trough = _update_average(shape.trough, breath.trough, breath_count)
    width_ticks = _update_average(shape.width_ticks, breath.width_ticks, breath_count)
    baseline_ticks = _update_average(shape.baseline_ticks, breath.baseline_ticks, breath_count)
    plateau_percent = _update_average(shape.plateau_percent, breath.plateau_percent, breath_count)
    shape.copy_from(breath)
    shape.plateau_percent = plateau_percent
    shape.amplitude = amplitude
    shape.trough = trough
    shape.width_ticks = width_ticks
    shape.baseline_ticks = baseline_ticks


def _update_average(average: int, value: int, count: int) -> int:
    return average + (value - average + count // 2) // count
