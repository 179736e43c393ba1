"""Decide which candidates are breaths, and report them to a listener.

The first row that applies decides. "Confident" means that the classifier gives at least 80 %, and
that no low-confidence or weak-breath rule applies.

The candidate                                               Result
----------------------------------------------------------  -----------------------------------
began before the waveform did                               pending, until a breath follows it
is complete, and continues a series of very fast breaths    a breath
is incomplete and confident                                 a breath, at once
is incomplete                                               evaluated again later
is rejected by a rule, or by the classifier (under 33 %)    not a breath
is confident                                                a breath
is similar to the last breath or to the pending candidate   a breath, and so is a pending one
is within 6 s of the last breath, and not atypical          a breath
is anything else                                            pending; the apnea timer continues
"""

from capno.compat import TYPE_CHECKING, const
from capno.core.breaths import rules
from capno.core.breaths.candidate import DEFAULT_CYCLE_TICKS, NO_TICK, BreathCandidate
from capno.core.breaths.features import BreathFeatures
from capno.core.breaths.measurement import Breath, measure_breath
from capno.core.breaths.reference import ReferenceBreath
from capno.core.breaths.segmenter import CandidateSegmenter
from capno.core.breaths.tachypnea import TachypneaDetector
from capno.core.breaths.waveform import MEDIAN_LAG_TICKS, TICK_MS, WaveformBuffer
from capno.core.codes import INVALID_SAMPLE

if TYPE_CHECKING:
    from array import array

    from capno.core.breaths.interfaces import BreathClassifier, BreathListener

_MIN_PERCENT = const(33)
_CONFIDENT_PERCENT = const(80)
_EXHALATION_CMMHG = const(1500)
_MAX_TICK = const(500_000_000)  # nine months; the count restarts before it exceeds 31 bits


class BreathDetector:
    reference: ReferenceBreath
    breath: Breath
    candidate: BreathCandidate  # the one that is being evaluated
    lag_ms: int  # the age of the sample that triggered the newest evaluation
    _model: "BreathClassifier"
    _listener: "BreathListener"
    _waveform: WaveformBuffer
    _segmenter: CandidateSegmenter
    _tachypnea: TachypneaDetector
    _features: BreathFeatures
    _previous: BreathCandidate  # the last complete candidate, breath or not
    _last_breath: BreathCandidate
    _pending: BreathCandidate  # a low-confidence candidate that awaits corroboration
    _last_cycle_ticks: int
    _onset_tick: int  # of the breath that has started and not ended, or NO_TICK
    _period_ms: int
    _is_started: bool
    _sample_sum: int  # of the current tick
    _sample_count: int
    _tick_remaining_ms: int

    def __init__(
        self, period_ms: int, model: "BreathClassifier", listener: "BreathListener"
    ) -> None:
        self._model = model
        self._listener = listener
        self._waveform = WaveformBuffer()
        self._segmenter = CandidateSegmenter(self._waveform)
        self._tachypnea = TachypneaDetector()
        self._features = BreathFeatures()
        self._previous = BreathCandidate()
        self._last_breath = BreathCandidate()
        self._pending = BreathCandidate()
        self.reference = ReferenceBreath()
        self.breath = Breath()
        self.candidate = self._segmenter.candidate
        self.lag_ms = 0
        self.set_sample_period(period_ms)

    def set_sample_period(self, period_ms: int) -> None:
        """Restart for a sensor that sends a sample every `period_ms`, at most TICK_MS."""
        self._period_ms = period_ms
        self.reset_patient()
        self.interrupt()

    def reset_patient(self) -> None:
        """Clear everything that was learned from the patient's breaths."""
        self.reference.reset()
        self.breath.clear()
        self._last_cycle_ticks = DEFAULT_CYCLE_TICKS
        self._previous.set_default_shape(self.reference.amplitude_cmmhg)
        self._last_breath.set_default_shape(self.reference.amplitude_cmmhg)

    def interrupt(self) -> None:
        """Drop the current candidate after lost samples, so that the gap is not an upstroke."""
        self._is_started = False
        self._sample_sum = 0
        self._sample_count = 0
        self._tick_remaining_ms = TICK_MS
        self._onset_tick = NO_TICK
        self._previous.clear_times()
        self._last_breath.clear_times()
        self._pending.clear_times()

    def add_samples(self, samples: "array[int]", count: int, lag_ms: int) -> None:
        """Process the first `count` of `samples`, of which the last is `lag_ms` old."""
        period_ms = self._period_ms
        sample_sum = self._sample_sum
        sample_count = self._sample_count
        remaining_ms = self._tick_remaining_ms
        for index in range(count):
            sample = samples[index]
            if sample == INVALID_SAMPLE:
                self.interrupt()
                sample_sum = 0
                sample_count = 0
                remaining_ms = TICK_MS
                continue
            sample_sum += sample
            sample_count += 1
            remaining_ms -= period_ms
            if remaining_ms > 0:
                continue
            mean = sample_sum // sample_count
            sample_sum = 0
            sample_count = 0
            remaining_ms += TICK_MS
            if not self._is_started:
                self._start_waveform(mean)
            co2 = self._waveform.add_tick(mean, sample)
            if self._segmenter.add_tick(co2):
                self.lag_ms = lag_ms + (count - 1 - index) * period_ms
                self._evaluate_candidate(self.candidate)
            elif self._waveform.tick > _MAX_TICK:
                self.interrupt()
        self._sample_sum = sample_sum
        self._sample_count = sample_count
        self._tick_remaining_ms = remaining_ms

    def _start_waveform(self, co2: int) -> None:
        self._is_started = True
        if self._waveform.tick == 0 and co2 >= _EXHALATION_CMMHG:
            co2 = 0  # the very first samples are part of an exhalation
        self._waveform.restart(co2)
        self._segmenter.restart(co2)

    def _evaluate_candidate(self, candidate: BreathCandidate) -> None:
        is_tachypnea = False
        if candidate.has_fallen:
            is_tachypnea = self._tachypnea.add_candidate(
                candidate, self._previous, self.reference, self._waveform
            )
        if candidate.is_truncated():
            if candidate.has_fallen and not rules.is_spike(candidate):
                self._pending.copy_from(candidate)
        elif self._onset_tick == NO_TICK and (is_tachypnea or self._classify_candidate(candidate)):
            if self._corroborates_pending(candidate):
                self._start_breath(self._pending, False)
                self._end_breath(self._pending, False)
            self._start_breath(candidate, is_tachypnea)
        if not candidate.is_complete:
            return
        if self._onset_tick != NO_TICK:
            self._end_breath(candidate, is_tachypnea)
        elif rules.is_shallow_cycle(candidate, self._previous):
            cycle_ms = (candidate.half_tick - self._previous.half_tick) * TICK_MS
            self._listener.on_shallow_cycle(candidate.trough, cycle_ms)
        self._previous.copy_from(candidate)

    def _classify_candidate(self, candidate: BreathCandidate) -> bool:
        """Return whether `candidate` is a breath. Store a low-confidence one as pending."""
        reference = self.reference
        last_breath = self._last_breath
        if rules.is_rejected(candidate, last_breath, reference):
            return False
        is_atypical = rules.has_atypical_shape(candidate, last_breath, reference)
        has_low_confidence = (
            is_atypical
            or rules.has_low_quality(candidate, reference)
            or reference.is_weak(candidate)
        )
        is_rising = 2 * candidate.rise_ticks >= candidate.width_ticks
        if not candidate.is_complete and (has_low_confidence or is_rising):
            return False

        self._features.compute_values(
            self._waveform,
            candidate,
            self._previous,
            last_breath,
            reference.amplitude_cmmhg,
            self._last_cycle_ticks,
        )
        percent = self._model.predict_percent(self._features.values)
        if percent >= _CONFIDENT_PERCENT and not has_low_confidence:
            return True
        if percent < _MIN_PERCENT or not candidate.is_complete:
            return False
        if rules.is_similar(candidate, last_breath) or rules.is_similar(candidate, self._pending):
            return True
        if rules.is_in_rhythm(candidate, last_breath) and not is_atypical:
            return True
        if not rules.is_minor_pulse(candidate, self._pending):
            self._pending.copy_from(candidate)
        return False

    def _corroborates_pending(self, breath: BreathCandidate) -> bool:
        """Return whether the confirmed `breath` shows that the pending candidate was one too."""
        pending = self._pending
        if pending.half_tick == NO_TICK:
            return False
        if pending.is_truncated() and rules.is_in_rhythm(breath, pending):
            return True
        if self._last_breath.half_tick == NO_TICK and rules.is_first_breath(pending, breath):
            return True
        return rules.is_similar(breath, pending)

    def _start_breath(self, breath: BreathCandidate, is_tachypnea: bool) -> None:
        self._onset_tick = breath.onset_tick
        is_weak = not is_tachypnea and self.reference.is_weak(breath)
        self._listener.on_breath_start(self._get_age_ms(breath.onset_tick), is_weak)

    def _end_breath(self, breath: BreathCandidate, is_tachypnea: bool) -> None:
        last_breath = self._last_breath
        breath.onset_tick = self._onset_tick  # as it was reported
        breath.clamp_end_tick()
        self._onset_tick = NO_TICK
        measure_breath(self.breath, self._waveform.filtered, breath, last_breath)
        self.reference.add_breath(breath, not is_tachypnea and self.reference.is_weak(breath))
        if last_breath.half_tick != NO_TICK:
            self._last_cycle_ticks = breath.half_tick - last_breath.half_tick
        last_breath.copy_from(breath)
        self._pending.clear_times()
        # One tick early, in case a lost sample was replaced at the top of the downstroke.
        end_ago_ms = self._get_age_ms(last_breath.end_tick - 1)
        onset_ago_ms = self._get_age_ms(last_breath.onset_tick)
        self._listener.on_breath_end(self.breath, onset_ago_ms, end_ago_ms)

    def _get_age_ms(self, tick: int) -> int:
        """Return the age of the middle of the samples from which the filtered `tick` came."""
        age_ticks = self._waveform.tick + MEDIAN_LAG_TICKS - tick
        return age_ticks * TICK_MS + (TICK_MS - self._period_ms) // 2 + self.lag_ms
