"""The state that all decoders share: sample buffer, initialization sequence and link monitoring.

A decoder's `receive` method runs these steps in every loop cycle:

1. `begin_cycle`.
2. Parse the bytes: update `frame_count`, `rejected_count` and `condition`, and call `add_sample`.
3. `advance_timers`, then `restart` if `has_timed_out` is set.
4. During initialization, write the current command if `poll_resend_timer` returns True.
5. If `is_window_complete` is set, do the decoder's own once-a-second work.
6. `end_cycle`.
"""

from array import array

from capno.compat import const
from capno.core.codes import (
    CAUSE_GARBLED,
    CAUSE_INVALID_SAMPLES,
    CAUSE_NONE,
    CAUSE_NOT_READY_IN_TIME,
    CAUSE_SILENT,
    CAUSE_STARTING,
    CAUSE_TOO_SLOW,
    INVALID_SAMPLE,
    is_busy_cause,
)

MAX_READ_BYTES = const(192)  # read from the UART in one loop cycle
MAX_SAMPLES = const(64)  # decoded in one loop cycle
MAX_COMMAND_BYTES = const(9)
MIN_VALID_CMMHG = const(-500)  # beyond any zero drift, so a lower value marks an invalid sample
_MAX_VALID_CMMHG = const(25000)
_MAX_HOLD_MS = const(50)  # a gap up to this long is filled by repeating the last sample
_DROPOUT_MS = const(250)
_WINDOW_MS = const(1000)
_INIT_TIMEOUT_MS = const(10000)
_LOST_SAMPLE_MODULUS = const(1_000_000_000)

# Masks of `_bad_window_bits`, whose bit 0 is the latest window.
_LAST_THREE_WINDOWS = const(0b111)
_LAST_TWO_WINDOWS = const(0b011)
_PREVIOUS_TWO_WINDOWS = const(0b110)


class SensorLink:
    """Collects a decoder's samples, and derives the sensor's fault cause once per loop cycle."""

    # Results of the latest cycle.
    samples: "array[int]"  # hundredths of mmHg; the first `sample_count` are new
    sample_count: int
    has_invalid_samples: bool  # whether any new sample is INVALID_SAMPLE
    cause: int  # CAUSE_NONE if the samples are valid
    period_ms: int
    lost_sample_count: int  # since construction
    command: bytearray
    command_length: int  # non-zero while `command` is waiting to be sent; the sender clears it

    # Shared with the decoder.
    condition: int  # the cause that the sensor itself reports
    frame_count: int  # well-formed frames in this window
    rejected_count: int  # framing and checksum errors in this window
    frame_age_ms: int  # since the last well-formed frame, saturating at the frame timeout
    init_step: int  # index of the initialization command that awaits its response
    init_step_count: int
    resend_delay_ms: int
    has_timed_out: bool
    is_window_complete: bool

    _warm_up_timeout_ms: int
    _response_timeout_ms: int
    _previous_frame_count: int
    _last_sample_cmmhg: int
    _hold_ms: int
    _window_ms: int
    _has_received_bytes: bool
    _unusable_count: int
    _bad_window_bits: int
    _previous_window_fault: int
    _link_fault: int
    _busy_ms: int
    _has_startup_timed_out: bool

    def __init__(
        self,
        period_ms: int,
        warm_up_timeout_ms: int,
        response_timeout_ms: int,
        init_step_count: int,
    ) -> None:
        """Create the link of a sensor that needs `init_step_count` initialization commands.

        A command is repeated after `response_timeout_ms`. After twice that time without a frame,
        the whole sequence restarts.
        """
        self.samples = array("h", [0] * MAX_SAMPLES)
        self.sample_count = 0
        self.has_invalid_samples = False
        self.cause = CAUSE_STARTING
        self.period_ms = period_ms
        self.lost_sample_count = 0
        self.command = bytearray(MAX_COMMAND_BYTES)
        self.command_length = 0
        self.frame_age_ms = 0
        self.init_step_count = init_step_count
        self.has_timed_out = False
        self.is_window_complete = False
        self._warm_up_timeout_ms = warm_up_timeout_ms
        self._response_timeout_ms = response_timeout_ms
        self._previous_frame_count = 0
        self._last_sample_cmmhg = INVALID_SAMPLE
        self._hold_ms = 0
        self._bad_window_bits = 0
        self._previous_window_fault = CAUSE_NONE
        self._link_fault = CAUSE_NONE
        self._busy_ms = 0
        self._has_startup_timed_out = False
        self._start_window()
        self.restart()

    def begin_cycle(self, byte_count: int) -> None:
        """Empty the sample buffer before the decoder parses `byte_count` new bytes."""
        self.sample_count = 0
        self.has_invalid_samples = False
        self._previous_frame_count = self.frame_count
        if byte_count > 0:
            self._has_received_bytes = True
            # A frame counter can wrap around during a dropout, and so hide the gap.
            if self.frame_age_ms >= _DROPOUT_MS and self.condition == CAUSE_NONE:
                self.store_sample(INVALID_SAMPLE)

    def advance_timers(self, elapsed_ms: int) -> None:
        """Advance the frame and window timers, and set `has_timed_out` and `is_window_complete`."""
        self.has_timed_out = False
        if self.frame_count != self._previous_frame_count:
            self.frame_age_ms = 0
        else:
            frame_timeout_ms = 2 * self._response_timeout_ms
            self.frame_age_ms += elapsed_ms
            if self.frame_age_ms >= frame_timeout_ms:
                self.frame_age_ms = frame_timeout_ms
                # The sensor may have lost power, and its configuration with it.
                self.has_timed_out = self.init_step > 0
        self._window_ms += elapsed_ms
        self.is_window_complete = self._window_ms >= _WINDOW_MS

    def poll_resend_timer(self, elapsed_ms: int) -> bool:
        """Advance the resend timer. Return True if command `init_step` must be sent now."""
        self.resend_delay_ms -= elapsed_ms
        if self.resend_delay_ms > 0:
            return False
        self.resend_delay_ms = self._response_timeout_ms
        return True

    def end_cycle(self) -> None:
        """Evaluate the window if it is complete, and update `cause`."""
        if self.is_window_complete:
            self._close_window()
        if self._link_fault != CAUSE_NONE:
            self.cause = self._link_fault
        elif self._has_startup_timed_out and is_busy_cause(self.condition):
            self.cause = CAUSE_NOT_READY_IN_TIME
        else:
            self.cause = self.condition

    def restart(self) -> None:
        """Restart the initialization sequence."""
        self.init_step = 0
        self.resend_delay_ms = 0
        self.condition = CAUSE_STARTING

    def complete_init_step(self) -> None:
        """Record the response to command `init_step`, so that the next command is sent."""
        self.init_step += 1
        self.resend_delay_ms = 0

    def append_command_byte(self, byte: int) -> None:
        """Append `byte` to `command`. Set `command_length` to 0 to start a new command."""
        self.command[self.command_length] = byte
        self.command_length += 1

    def add_sample(self, co2_cmmhg: int) -> None:
        """Validate and store a sample. It is invalid while the sensor reports a `condition`."""
        if self.condition != CAUSE_NONE:
            self._unusable_count += 1
            self.store_sample(INVALID_SAMPLE)
        elif MIN_VALID_CMMHG <= co2_cmmhg <= _MAX_VALID_CMMHG:
            self._hold_ms = 0
            self.store_sample(co2_cmmhg)
        else:
            self._unusable_count += 1
            self._fill_gap(1)

    def commit_samples(self, sample_count: int) -> None:
        """Accept valid samples, one per frame, that the decoder wrote directly into `samples`.

        `sample_count` is the new total, and must exceed the current one.
        """
        self.frame_count += sample_count - self.sample_count
        self.sample_count = sample_count
        self._last_sample_cmmhg = self.samples[sample_count - 1]
        self._hold_ms = 0

    def skip_samples(self, lost_count: int) -> None:
        """Account for `lost_count` samples that never arrived."""
        self.rejected_count += 1
        self.lost_sample_count = (self.lost_sample_count + lost_count) % _LOST_SAMPLE_MODULUS
        self._fill_gap(lost_count)

    def store_sample(self, co2_cmmhg: int) -> None:
        """Append a sample without validation. On overflow, mark the last sample invalid."""
        if self.sample_count == MAX_SAMPLES:
            self.sample_count -= 1
            co2_cmmhg = INVALID_SAMPLE
        self.samples[self.sample_count] = co2_cmmhg
        self.sample_count += 1
        self._last_sample_cmmhg = co2_cmmhg
        if co2_cmmhg == INVALID_SAMPLE:
            self.has_invalid_samples = True

    def _fill_gap(self, missing_count: int) -> None:
        """Fill a short gap by zero-order hold, and mark a longer one with one invalid sample."""
        hold_ms = self._hold_ms + missing_count * self.period_ms
        if hold_ms > _MAX_HOLD_MS:
            self.store_sample(INVALID_SAMPLE)
            return
        self._hold_ms = hold_ms
        for _ in range(missing_count):
            self.store_sample(self._last_sample_cmmhg)

    def _start_window(self) -> None:
        self.frame_count = 0
        self.rejected_count = 0
        self._window_ms = 0
        self._unusable_count = 0
        self._has_received_bytes = False

    def _close_window(self) -> None:
        window_fault = self._get_window_fault()
        self._update_link_fault(window_fault)
        if window_fault == CAUSE_NONE:
            if self.condition == CAUSE_NONE:
                self._busy_ms = 0
            elif is_busy_cause(self.condition):
                self._busy_ms = min(self._busy_ms + self._window_ms, self._warm_up_timeout_ms)
        if self.condition == CAUSE_STARTING:
            self._has_startup_timed_out = self._busy_ms >= _INIT_TIMEOUT_MS
        else:
            self._has_startup_timed_out = self._busy_ms >= self._warm_up_timeout_ms
        self._start_window()

    def _get_window_fault(self) -> int:
        """Return the link fault that the current window shows, or CAUSE_NONE."""
        if not self._has_received_bytes:
            return CAUSE_SILENT
        required_count = self._window_ms * 4 // (5 * self.period_ms)  # 80 % of the nominal count
        if self.frame_count < required_count:
            if self.frame_count == 0 or self.rejected_count > 0:
                return CAUSE_GARBLED
            if self.condition == CAUSE_NONE:
                return CAUSE_TOO_SLOW
            return CAUSE_NONE
        usable_count = self.frame_count - self._unusable_count
        if usable_count < required_count and self.condition == CAUSE_NONE:
            return CAUSE_INVALID_SAMPLES
        return CAUSE_NONE

    def _update_link_fault(self, window_fault: int) -> None:
        """Set the link fault after two bad windows in three, and clear it after two good ones."""
        bits = (self._bad_window_bits << 1) & _LAST_THREE_WINDOWS
        if window_fault != CAUSE_NONE:
            bits |= 1
            # An active fault changes its cause only if two consecutive windows agree.
            is_confirmed = window_fault == self._previous_window_fault
            if bits & _PREVIOUS_TWO_WINDOWS and (self._link_fault == CAUSE_NONE or is_confirmed):
                self._link_fault = window_fault
        elif not bits & _LAST_TWO_WINDOWS:
            self._link_fault = CAUSE_NONE
        self._bad_window_bits = bits
        self._previous_window_fault = window_fault
