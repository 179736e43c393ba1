"""The safety invariant holds on the firmware, and fails on firmware with an injected bug."""

import os

import pytest
from joblib import Parallel, delayed

from capno.button import MainButton
from capno.core.alarms import state_machine
from capno.core.alarms.manager import AlarmManager
from capno.core.codes import OFF, SENSOR_FAULT, WEAK_BREATHS
from capno.core.controller import AlarmController
from capnoguard.breath_model.capnobase import extract_oscillations, read_cases
from capnoguard.rig.conformance.invariant import check_invariant

CASE_COUNT = int(os.environ.get("CAPNOGUARD_INVARIANT_CASES", 200))
MAX_MUTANT_CASES = 300


def assert_invariant_holds(case_count, oscillations=()):
    parallel = Parallel(n_jobs=-1 if case_count > 1000 else 1)
    results = parallel(
        delayed(check_invariant)(seed, None, oscillations) for seed in range(case_count)
    )
    assert [result.violation for result in results if result.violation] == []
    assert sum(result.alarm_due_s > 0 for result in results) > case_count / 2
    return results


def test_invariant_holds_on_simulated_artifacts():
    assert_invariant_holds(15)


@pytest.mark.slow
def test_invariant_holds_on_recorded_oscillations(real_data):
    oscillations = [
        item for case in read_cases(real_data).values() for item in extract_oscillations(case)
    ]
    assert len(oscillations) > 10
    results = assert_invariant_holds(CASE_COUNT, oscillations)
    alarm_due_s = sum(result.alarm_due_s for result in results)
    excused_s = sum(result.excused_s for result in results)
    assert excused_s < 0.1 * (alarm_due_s + excused_s)
    # At least one audio pause ran to its end during an apnea.
    assert 120 <= max(result.longest_silence_s for result in results) <= 130.2


def call_after(monkeypatch, cls, method_name, action):
    """Make a method of `cls` call `action(self)` when it has finished."""
    original_method = getattr(cls, method_name)

    def patched_method(self, *arguments):
        original_method(self, *arguments)
        action(self)

    monkeypatch.setattr(cls, method_name, patched_method)


def inject_press_accepts_weak_breaths(monkeypatch):
    def accept_breaths(controller):
        if controller.alarms.priorities[WEAK_BREATHS]:
            controller.accept_breaths()

    call_after(monkeypatch, AlarmController, "acknowledge", accept_breaths)


def inject_single_hold_ends_case(monkeypatch):
    def skip_first_hold(button):
        button._is_second_hold = True

    call_after(monkeypatch, MainButton, "_start_press", skip_first_hold)


def inject_release_pauses_audio(monkeypatch):
    def acknowledge_at_release(button):
        if button._is_pressed:
            button._run_command("acknowledge", [])

    call_after(monkeypatch, MainButton, "_handle_up", acknowledge_at_release)


def inject_standby_hides_sensor_fault(monkeypatch):
    table = list(state_machine._PRIORITY_TABLE)
    row_length = state_machine._COLUMN_COUNT
    row_start = table[::row_length].index(SENSOR_FAULT) * row_length
    table[row_start + state_machine._STOPPED_COLUMN] = OFF
    monkeypatch.setattr(state_machine, "_PRIORITY_TABLE", tuple(table))


def inject_press_extends_audio_pause(monkeypatch):
    def restart_pause(alarms):
        alarms.audio_pause_remaining_ms = 120_000

    call_after(monkeypatch, AlarmManager, "start_audio_pause", restart_pause)


def inject_late_apnea_timeout(monkeypatch):
    monkeypatch.setattr(state_machine, "TIMER_MARGIN_MS", -1000)


def inject_sensor_fault_resets_timer(monkeypatch):
    machine_class = state_machine.AlarmStateMachine
    monkeypatch.setattr(machine_class, "invalidate_last_breath", machine_class._reset_timers)


def inject_new_patient_resets_timer(monkeypatch):
    def reset_timers(controller):
        controller.state_machine._reset_timers()

    call_after(monkeypatch, AlarmController, "reset_patient", reset_timers)


def inject_weak_breaths_count_as_normal(monkeypatch):
    on_breath_start = AlarmController.on_breath_start

    def report_normal_breath(controller, onset_ago_ms, is_weak):
        on_breath_start(controller, onset_ago_ms, False)

    monkeypatch.setattr(AlarmController, "on_breath_start", report_normal_breath)


def inject_monitoring_flag_not_saved(monkeypatch):
    monkeypatch.setattr("capno.storage.Storage.write_pending_file", lambda storage, runtime: None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("inject_bug", "expected_violation"),
    [
        (inject_press_accepts_weak_breaths, "-priority light"),
        (inject_single_hold_ends_case, "-priority light"),
        (inject_release_pauses_audio, "the sounder is silent"),
        (inject_standby_hides_sensor_fault, "the sensor fault"),
        (inject_press_extends_audio_pause, "the sounder is silent"),
        (inject_late_apnea_timeout, "-priority light"),
        (inject_sensor_fault_resets_timer, "-priority light"),
        (inject_new_patient_resets_timer, "-priority light"),
        (inject_weak_breaths_count_as_normal, "-priority light"),
        (inject_monitoring_flag_not_saved, "no alarm after the restart"),
    ],
)
def test_invariant_detects_injected_bug(monkeypatch, inject_bug, expected_violation):
    with monkeypatch.context() as patch:
        # A failed self-test would raise a high-priority alarm, and hide the bug.
        patch.setattr("capno.firmware.run_self_test", lambda: True)
        inject_bug(patch)
        for seed in range(MAX_MUTANT_CASES):
            if expected_violation in (check_invariant(seed).violation or ""):
                break
        else:
            pytest.fail(f"none of {MAX_MUTANT_CASES} cases detects the bug")
    assert check_invariant(seed).violation is None
