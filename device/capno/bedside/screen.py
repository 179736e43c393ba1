"""The contents of the screen, and the order in which they are sent. Nothing here allocates.

From the top: a headline, a detail line, the capnogram or a menu item, and two readings. When there
is no message, the capnogram also fills the first two rows.
"""

from capno.bedside import labels
from capno.bedside.sweep import Sweep, create_strip_tile
from capno.bedside.tiles import DISPLAY_ON, INITIALIZATION, NO_OPERATION, Reading, TextLine, Tile
from capno.compat import TYPE_CHECKING, const
from capno.console.names import ALARM_NAMES, STATE_NAMES
from capno.core.codes import ALARM_COUNT, INVALID_SAMPLE, LOW, STATE_MONITORING, UNKNOWN_VALUE
from capno.core.timing import MIN_APNEA_MS

if TYPE_CHECKING:
    from capno.runtime import Runtime

_READING_TIMEOUT_S = const(15)  # the longest exhalation, plus the longest gap that is no apnea
_DETAIL_PERIOD_S = const(2)
_STARTUP_TRANSACTIONS = (NO_OPERATION, INITIALIZATION)
# A message index is an alarm's code, or one of these.
_STATE_MESSAGE = ALARM_COUNT
_AUDIO_PAUSED_MESSAGE = ALARM_COUNT + 1
_MESSAGE_COUNT = ALARM_COUNT + 3  # the last is that the patient is unconfirmed


class Screen:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._clock = runtime.clock
        self._controller = runtime.controller
        self._alarms = runtime.controller.alarms
        self._state_machine = runtime.controller.state_machine
        self.headline = TextLine(0, 2)
        self.detail = TextLine(2, 1)
        self.menu_item = TextLine(3, 2)
        self.left_reading = Reading(0, 67, 5)
        self.right_reading = Reading(67, 61, 5)
        self._text_lines = (self.headline, self.detail, self.menu_item)
        self._tiles_by_urgency = (
            self.headline,
            self.left_reading,
            self.right_reading,
            self.detail,
            self.menu_item,
        )
        self._sweep = Sweep()
        self._tall_strip = create_strip_tile(0, 5)
        self._short_strip = create_strip_tile(3, 2)
        self._strip: Tile | None = None
        self._co2_cmmhg: int | None = None
        self._reading_time_s: int | None = None
        self._headline_index = 0
        self._detail_index = 0
        self._detail_start_s = 0
        self._startup_index = len(_STARTUP_TRANSACTIONS)
        self._is_display_on_pending = False

    def capture_cycle(self) -> None:
        """Store the sample and the breath time, which are available for one cycle only."""
        link = self._runtime.sensor.link
        if link.cause or self._state_machine.state != STATE_MONITORING:
            self._reading_time_s = None
        elif self._controller.has_new_breath:
            self._reading_time_s = self._clock.seconds
        if link.sample_count and not link.cause:
            sample = link.samples[link.sample_count - 1]
            if sample != INVALID_SAMPLE:
                self._co2_cmmhg = sample

    def update(self, menu_label: bytes, menu_caption: bytes, is_highlighted: bool) -> None:
        """Add a column to the capnogram, and set the text. A menu never hides the headline."""
        self._sweep.add_column(self._co2_cmmhg)
        self._co2_cmmhg = None
        self._update_readings()
        headline = self._select_headline()
        detail = menu_caption or self._select_detail()
        self.headline.set_text(headline if detail else b"", self._alarms.visual_priority > LOW)
        self.detail.set_text(detail)
        self.menu_item.set_text(menu_label, is_highlighted)

        strip = None
        if not menu_label:
            strip = self._short_strip if detail else self._tall_strip
        if strip is not self._strip:
            self._strip = strip
            self._sweep.invalidate()

    def invalidate(self) -> None:
        """Schedule the initialization and all contents to be sent again."""
        self._startup_index = 0
        self._is_display_on_pending = True
        self.left_reading.is_pending = True
        self.right_reading.is_pending = True
        for line in self._text_lines:
            if line.text:  # the capnogram covers an empty line
                line.is_pending = True
        self._sweep.invalidate()

    def get_next_transaction(self) -> "bytes | bytearray | None":
        """Return the most urgent pending I2C transaction, or None."""
        if self._startup_index < len(_STARTUP_TRANSACTIONS):
            self._startup_index += 1
            return _STARTUP_TRANSACTIONS[self._startup_index - 1]
        for tile in self._tiles_by_urgency:
            if tile.is_pending:
                return tile.render()
        if self._strip and self._sweep.pending_strips:
            return self._sweep.render_strip(self._strip)
        if self._is_display_on_pending:  # last, because the screen's memory starts as noise
            self._is_display_on_pending = False
            return DISPLAY_ON
        return None

    def _update_readings(self) -> None:
        apnea_ms = self._state_machine.apnea_timer.duration_ms
        if apnea_ms >= MIN_APNEA_MS and self._state_machine.is_timing():
            self._reading_time_s = None
            self._show_apnea(apnea_ms)
            return
        etco2_mmhg = None
        rate_bpm = None
        time_s = self._reading_time_s
        if time_s is not None and self._clock.seconds - time_s <= _READING_TIMEOUT_S:
            breath = self._runtime.reporter.last_breath
            etco2_mmhg = _divide_rounded(breath.etco2_cmmhg, 100)
            rate_bpm = _divide_rounded(breath.rate_tenths_bpm, 10)
        self.left_reading.set_value(etco2_mmhg, labels.ETCO2)
        self.right_reading.set_value(rate_bpm, labels.RATE)

    def _show_apnea(self, apnea_ms: int) -> None:
        """Show the duration and risk inverted, so that they are not mistaken for EtCO2 and rate."""
        risk_percent = None
        risk_label = labels.RISK
        if self._controller.probability_permille != UNKNOWN_VALUE:
            risk_percent = _divide_rounded(self._controller.probability_permille, 10)
            if self._runtime.reporter.is_prediction_simulated:
                risk_label = labels.SIMULATED_RISK
        self.left_reading.set_value(apnea_ms // 1000, labels.APNEA_DURATION, True)
        self.right_reading.set_value(risk_percent, risk_label, True)

    def _select_headline(self) -> bytes:
        priority = self._alarms.visual_priority
        state = self._state_machine.state
        # That the device is not monitoring matters more than any notice.
        if priority > LOW or (priority == LOW and state == STATE_MONITORING):
            index = 0
            while self._alarms.priorities[index] != priority:
                index += 1
            headline = labels.ALARMS[ALARM_NAMES[index]][0]
        else:
            index = _STATE_MESSAGE
            headline = labels.STATES[STATE_NAMES[state]][0]
        if index != self._headline_index:
            self._headline_index = index
            self._detail_index = index
            self._detail_start_s = self._clock.seconds
        return headline

    def _select_detail(self) -> bytes:
        """Return one of the details that apply, rotating through them every 2 s."""
        alarms = self._alarms
        is_unconfirmed = self._controller.settings.is_patient_unconfirmed
        if not (alarms.visual_priority or alarms.audio_pause_remaining_ms or is_unconfirmed):
            return self._get_detail(_STATE_MESSAGE)
        if self._clock.seconds - self._detail_start_s >= _DETAIL_PERIOD_S:
            self._detail_start_s = self._clock.seconds
            self._detail_index += 1
        for _ in range(_MESSAGE_COUNT):
            self._detail_index %= _MESSAGE_COUNT
            detail = self._get_detail(self._detail_index)
            if detail:
                return detail
            self._detail_index += 1
        return b""

    def _get_detail(self, index: int) -> bytes:
        """Return the detail of the message `index`, or nothing if it does not apply."""
        alarms = self._alarms
        if index < ALARM_COUNT:
            if not alarms.priorities[index]:
                return b""
            cause_name = self._runtime.reporter.get_cause_name(alarms.causes[index])
            if cause_name:
                return labels.CAUSES.get(cause_name, cause_name)
            return labels.ALARMS[ALARM_NAMES[index]][1]
        if index == _STATE_MESSAGE:
            if alarms.visual_priority > LOW:
                return b""
            return labels.STATES[STATE_NAMES[self._state_machine.state]][1]
        if index == _AUDIO_PAUSED_MESSAGE:
            return labels.AUDIO_PAUSED if alarms.audio_pause_remaining_ms else b""
        return labels.UNCONFIRMED if self._controller.settings.is_patient_unconfirmed else b""


def _divide_rounded(value: int | None, divisor: int) -> int | None:
    return None if value is None else (value + divisor // 2) // divisor
