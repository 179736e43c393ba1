"""Everything that the firmware writes to flash: the saved settings, and the monitoring flag.

A write stalls the loop, so each is deferred to a moment at which lost samples matter least.
"""

from capno.compat import TYPE_CHECKING, const
from capno.core.codes import (
    CAUSE_SETTINGS_CORRUPT,
    CAUSE_SETTINGS_NOT_SAVED,
    LOW,
    MEDIUM,
    SETTINGS_FAULT,
)
from capno.settings import SETTINGS_FILE, Settings, serialize_settings

if TYPE_CHECKING:
    from capno.board import Board
    from capno.runtime import Runtime

# Empty, or the reference amplitude while monitoring is required. main.py reads it too.
ATTACHED_FILE = "attached"
_DEFAULT_REFERENCE_CMMHG = const(3600)
_MIN_REFERENCE_CMMHG = const(100)
_MAX_REFERENCE_CMMHG = const(29999)
_MIN_REWRITE_INTERVAL_S = const(60)


class Storage:
    def __init__(self, board: "Board") -> None:
        """Read both files. If that fails, assume that a patient is attached."""
        self._board = board
        self.defaults = Settings()
        self.settings_fault_cause = CAUSE_SETTINGS_CORRUPT
        self.persisted_monitoring_flag = True
        self.reference_cmmhg = _DEFAULT_REFERENCE_CMMHG
        self._pending_settings = b""  # the contents of a settings file that is not written yet
        self._flag_written_s = 0
        try:
            contents = board.read_file(ATTACHED_FILE) or b""
            self.persisted_monitoring_flag = contents != b""
            if contents.isdigit() and _MIN_REFERENCE_CMMHG <= int(contents) <= _MAX_REFERENCE_CMMHG:
                self.reference_cmmhg = int(contents)
            self.settings_fault_cause = self.defaults.load(board.read_file(SETTINGS_FILE))
        except (OSError, MemoryError):
            pass

    def save_settings(self, settings: Settings) -> None:
        """Make `settings` the defaults now, and schedule the write of their file."""
        self._pending_settings = serialize_settings(settings.get_values())
        self.defaults.update(settings.get_values())

    def write_pending_file(self, runtime: "Runtime") -> None:
        """Write at most one file, if one is out of date and this cycle is a safe one."""
        controller = runtime.controller
        state_machine = controller.state_machine
        is_safe_breath = controller.has_new_breath and controller.alarms.visual_priority < MEDIUM
        if state_machine.is_monitoring_required() != self.persisted_monitoring_flag:
            if controller.has_new_breath or state_machine.apnea_timer.duration_ms >= 0:
                self._write_monitoring_flag(runtime)
        elif is_safe_breath and self._is_reference_outdated(runtime):
            self._write_monitoring_flag(runtime)
        elif self._pending_settings and (is_safe_breath or not state_machine.is_patient_attached):
            self._write_settings(runtime)

    def _is_reference_outdated(self, runtime: "Runtime") -> bool:
        """Return whether the reference has changed by a third, which is too rare to wear flash."""
        if runtime.clock.seconds - self._flag_written_s < _MIN_REWRITE_INTERVAL_S:
            return False
        current_cmmhg = runtime.controller.detector.reference.amplitude_cmmhg
        larger_cmmhg = max(current_cmmhg, self.reference_cmmhg)
        return 3 * larger_cmmhg > 4 * min(current_cmmhg, self.reference_cmmhg)

    def _write_monitoring_flag(self, runtime: "Runtime") -> None:
        reference = runtime.controller.detector.reference
        self.persisted_monitoring_flag = runtime.controller.state_machine.is_monitoring_required()
        self.reference_cmmhg = _DEFAULT_REFERENCE_CMMHG
        if reference.is_known:
            self.reference_cmmhg = reference.amplitude_cmmhg
        self._flag_written_s = runtime.clock.seconds
        contents = b""
        if self.persisted_monitoring_flag:
            try:
                contents = str(self.reference_cmmhg).encode()
            except MemoryError:
                contents = b"1"  # sets the flag, and is not a valid amplitude
        self._write_file(runtime, ATTACHED_FILE, contents)

    def _write_settings(self, runtime: "Runtime") -> None:
        contents = self._pending_settings
        self._pending_settings = b""
        if self._write_file(runtime, SETTINGS_FILE, contents):
            runtime.controller.alarms.clear_alarm(SETTINGS_FAULT)
            runtime.events.begin_event(b"saved")
            runtime.events.end_event()

    def _write_file(self, runtime: "Runtime", name: str, contents: bytes) -> bool:
        """Return whether the write succeeded. A failure raises `settings_fault`."""
        try:
            self._board.write_file(name, contents)
        except (OSError, MemoryError):
            runtime.controller.alarms.set_alarm(SETTINGS_FAULT, LOW, CAUSE_SETTINGS_NOT_SAVED)
            return False
        return True
