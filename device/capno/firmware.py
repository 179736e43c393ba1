"""The main loop. In each cycle the alarm outputs come first, and everything optional after."""

from capno.advisor_supervisor import AdvisorSupervisor
from capno.button import MainButton
from capno.compat import TYPE_CHECKING, const, heap_lock, heap_unlock
from capno.console.commands import Commands
from capno.console.reader import CommandReader
from capno.console.reports import Reports
from capno.core.codes import (
    CAUSE_NONE,
    CAUSE_POWER_LOSS,
    HIGH,
    LOW,
    MODEL_FAULT,
    SCREEN_FAULT,
    SELF_TEST_FAILED,
    SETTINGS_FAULT,
)
from capno.core.sensors.link import MAX_READ_BYTES
from capno.runtime import Runtime, run_self_test
from capno.storage import Storage

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from capno.board import Board

_SHUTDOWN_FLUSH_CYCLES = const(10)


class Firmware:
    def __init__(
        self,
        board: "Board",
        models: "dict[str, Any]",
        build_id: str,
        create_runtime: "Callable[..., Runtime]" = Runtime,
    ) -> None:
        is_alarm_path_working = run_self_test()  # first, so that its memory can be reused
        self.board = board
        self._storage = Storage(board)
        self.runtime = create_runtime(models, self._storage.defaults)
        self.clock = self.runtime.clock
        self._controller = self.runtime.controller
        self._raise_boot_alarms(is_alarm_path_working)
        self._supervisor = AdvisorSupervisor(models, self.runtime)
        has_model_fault = self._controller.alarms.priorities[MODEL_FAULT]
        self.self_test_passed = is_alarm_path_working and not has_model_fault

        self._reports = Reports(self.runtime, models, build_id, self.self_test_passed)
        self._commands = Commands(
            board, self.runtime, self._storage, self._supervisor, self._reports
        )
        self.console = CommandReader(board, self.runtime.events, self._commands)
        self._button = MainButton(self._controller, self._commands.run_command)
        self._bedside: "Any" = None
        if board.has_screen:
            self._open_bedside()
        self._sensor_data = bytearray(MAX_READ_BYTES)
        self._output_bits = -1
        self._reports.write_boot(board.unplanned_restart)
        board.open_sensor(self.runtime.sensor.baud)

    def _raise_boot_alarms(self, is_alarm_path_working: bool) -> None:
        controller = self._controller
        storage = self._storage
        if storage.settings_fault_cause != CAUSE_NONE:
            controller.alarms.set_alarm(SETTINGS_FAULT, LOW, storage.settings_fault_cause)
        if self.board.unplanned_restart:
            controller.report_restart(CAUSE_NONE, storage.reference_cmmhg)
        elif storage.persisted_monitoring_flag:
            controller.report_restart(CAUSE_POWER_LOSS, storage.reference_cmmhg)
        if not is_alarm_path_working:
            controller.alarms.set_alarm(SELF_TEST_FAILED, HIGH, CAUSE_NONE)

    def run(self) -> None:
        """Run the loop until the `maintenance` command, and then send the queued events."""
        while not self._commands.is_maintenance_requested:
            self.step()
            self.board.wait_for_next_cycle()
        events = self.runtime.events
        for _ in range(_SHUTDOWN_FLUSH_CYCLES):
            if events.queued_bytes:
                self.board.wait_for_next_cycle()
                events.send_queued(self.board)
        self.board.write_outputs(0)

    def step(self) -> None:
        """Run one cycle of the loop."""
        # Unless the heap is locked, MicroPython allocates the frame of any function that has over
        # 11 slots. That can double the cost of a cycle, so the methods outside the lock are small.
        elapsed_ms = self.board.read_elapsed_ms()
        is_new_second = self.clock.advance(elapsed_ms)
        byte_count = self.board.read_sensor(self._sensor_data)
        heap_lock()
        try:
            self._update_alarms(byte_count, elapsed_ms)
        finally:
            heap_unlock()
        if self._controller.state_machine.is_score_due:
            self._controller.score_apnea()  # a model may allocate
        self._update_outputs(elapsed_ms)
        if elapsed_ms > 0:  # with a stopped clock, no alarm would ever start
            self.board.feed_watchdog()
        self._update_controls(elapsed_ms)
        self._run_background_tasks(is_new_second)

    def _update_alarms(self, byte_count: int, elapsed_ms: int) -> None:
        runtime = self.runtime
        runtime.sensor.receive(self._sensor_data, byte_count, elapsed_ms)
        link = runtime.sensor.link
        if not runtime.events.has_time_origin and link.sample_count:
            runtime.events.set_time_origin(link.sample_count * link.period_ms)
        self._controller.update(link, elapsed_ms, byte_count == MAX_READ_BYTES)

    def _update_outputs(self, elapsed_ms: int) -> None:
        output_bits = self._controller.update_outputs(elapsed_ms)
        if self._button.prompt:
            output_bits = self._button.apply_prompt(output_bits, elapsed_ms)
        if output_bits != self._output_bits:
            self._output_bits = output_bits
            self.board.write_outputs(output_bits)

    def is_screen_open(self) -> bool:
        """Return whether the screen's modules have loaded, and have not failed since."""
        return self._bedside is not None

    def _open_bedside(self) -> None:
        try:
            from capno.bedside import Bedside

            self._bedside = Bedside(self.board, self.runtime, self._commands.run_command)
        except Exception:
            self._remove_bedside()

    def _remove_bedside(self) -> None:
        self._bedside = None
        self._controller.alarms.set_alarm(SCREEN_FAULT, LOW, CAUSE_NONE)

    def _update_controls(self, elapsed_ms: int) -> None:
        try:
            self._button.update(self.board.is_button_pressed(), elapsed_ms)
        except MemoryError:  # a command needs the heap, but the alarms do not
            pass
        if self._bedside:
            try:
                self._bedside.update(self._button.prompt)
            except Exception:
                self._remove_bedside()

    def _run_background_tasks(self, is_new_second: bool) -> None:
        runtime = self.runtime
        link = runtime.sensor.link
        has_new_breath = self._controller.has_new_breath
        if link.command_length:
            self.board.write_sensor(runtime.sensor.take_command())
        if runtime.log.is_sending and not runtime.events.queued_bytes:
            runtime.log.send_next_entry()
        if self._reports.is_streaming and link.sample_count:
            self._reports.write_wave()
        if self._supervisor.advisors and (is_new_second or has_new_breath):
            self._supervisor.update(is_new_second)
        # Measuring a breath, reading a line and running it each take much of a cycle.
        if not has_new_breath:
            if self.console.has_line:
                self.console.run_line()
            else:
                byte = self.board.read_console()
                if byte >= 0:
                    self.console.read_bytes(byte)
        self._storage.write_pending_file(runtime)
        if runtime.events.queued_bytes:
            runtime.events.send_queued(self.board)
