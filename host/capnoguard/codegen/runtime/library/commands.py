"""The library's commands. A command that is rejected changes nothing."""

from array import array

from capno.core.codes import CAUSE_NO_VALID_DATA, CAUSE_NONE, STATE_STANDBY, UNKNOWN_VALUE
from capno.core.controller import BREATHS_ACCEPTED, REJECTED_DURING_APNEA, REJECTED_IN_CARDIAC_BAND
from capno.core.prediction.doses import DRUG_COUNT, MAX_DOSES
from capnoguard.codegen.runtime.library.fields import (
    DETAIL_MAXIMUMS,
    DETAIL_MINIMUMS,
    DRUG_MAXIMUMS,
    MAX_DOSE_AGO_S,
    MAX_DOSE_ID,
    MIN_ZERO_GAP_S,
    SETTING_MAXIMUMS,
    SETTING_MINIMUMS,
    has_ordered_limits,
    read_setting,
    write_patient_detail,
    write_setting,
    write_zero_command,
)
from capnoguard.codegen.runtime.library.monitor import Monitor
from capnoguard.codegen.runtime.library.status import (
    STATUS_APNEA_ACTIVE,
    STATUS_CARDIAC_RATE,
    STATUS_DOSE_ID_IN_USE,
    STATUS_INVALID_ARGUMENT,
    STATUS_LIMITS_OVERLAP,
    STATUS_NO_WEAK_BREATHS,
    STATUS_OK,
    STATUS_TOO_MANY_DOSES,
)


def set_setting(monitor: Monitor, setting: int, value: int) -> int:
    if not 0 <= setting < len(SETTING_MINIMUMS):
        return STATUS_INVALID_ARGUMENT
    if not SETTING_MINIMUMS[setting] <= value <= SETTING_MAXIMUMS[setting]:
        return STATUS_INVALID_ARGUMENT
    previous_value = read_setting(monitor.current, setting)
    write_setting(monitor.current, setting, value)
    if not has_ordered_limits(monitor.current):
        write_setting(monitor.current, setting, previous_value)
        return STATUS_LIMITS_OVERLAP
    write_setting(monitor.settings.fresh, setting, value)
    monitor.settings.update_effective()
    return STATUS_OK


def set_patient_detail(monitor: Monitor, detail: int, value: int) -> int:
    if not 0 <= detail < len(DETAIL_MINIMUMS):
        return STATUS_INVALID_ARGUMENT
    if value != UNKNOWN_VALUE and not DETAIL_MINIMUMS[detail] <= value <= DETAIL_MAXIMUMS[detail]:
        return STATUS_INVALID_ARGUMENT
    write_patient_detail(monitor.predictor.patient, detail, value)
    monitor.controller.check_patient_details()
    return STATUS_OK


def add_dose(monitor: Monitor, dose_id: int, ago_s: int, amounts: "array[int]") -> int:
    """Record a dose. Repeating it with the same id and amounts has no effect."""
    is_in_range = 0 <= dose_id <= MAX_DOSE_ID and 0 <= ago_s <= MAX_DOSE_AGO_S
    if not (is_in_range and _has_valid_amounts(amounts)):
        return STATUS_INVALID_ARGUMENT
    doses = monitor.predictor.doses
    dose_index = doses.find_dose(dose_id)
    if dose_index >= 0:
        for drug in range(DRUG_COUNT):
            if doses.get_amount(dose_index, drug) != amounts[drug]:
                return STATUS_DOSE_ID_IN_USE
        return STATUS_OK
    if doses.dose_count == MAX_DOSES:
        return STATUS_TOO_MANY_DOSES
    doses.add_dose(dose_id, monitor.clock.seconds - ago_s, amounts)
    return STATUS_OK


def _has_valid_amounts(amounts: "array[int]") -> bool:
    total = 0
    for drug in range(DRUG_COUNT):
        if not 0 <= amounts[drug] <= DRUG_MAXIMUMS[drug]:
            return False
        total += amounts[drug]
    return total > 0


def withdraw_dose(monitor: Monitor, dose_id: int) -> int:
    dose_index = monitor.predictor.doses.find_dose(dose_id)
    if dose_index < 0:
        return STATUS_INVALID_ARGUMENT
    monitor.predictor.doses.withdraw_dose(dose_index)
    return STATUS_OK


def accept_breaths(monitor: Monitor) -> int:
    result = monitor.controller.accept_breaths()
    if result == REJECTED_DURING_APNEA:
        return STATUS_APNEA_ACTIVE
    if result == REJECTED_IN_CARDIAC_BAND:
        return STATUS_CARDIAC_RATE
    return STATUS_OK if result == BREATHS_ACCEPTED else STATUS_NO_WEAK_BREATHS


def resume_monitoring(monitor: Monitor) -> None:
    monitor.controller.alarms.end_audio_pause()
    monitor.controller.state_machine.leave_standby()


def start_new_patient(monitor: Monitor) -> None:
    monitor.controller.reset_patient()
    monitor.controller.state_machine.leave_standby()


def end_case(monitor: Monitor) -> None:
    monitor.controller.enter_standby()
    monitor.controller.reset_patient()


def set_sensor_condition(monitor: Monitor, cause: int) -> None:
    """Set the sensor's condition. A code that is not a sensor's counts as a fault."""
    if not CAUSE_NONE <= cause <= CAUSE_NO_VALID_DATA:
        cause = CAUSE_NO_VALID_DATA
    monitor.input.set_condition(cause)


def get_zero_command(monitor: Monitor, sensor: int, command: bytearray) -> int:
    """Write the zero command of `sensor`, and return its length, or 0 if it may not be sent."""
    state_machine = monitor.controller.state_machine
    gap_s = monitor.clock.seconds - state_machine.last_breath_s
    if state_machine.state != STATE_STANDBY or gap_s < MIN_ZERO_GAP_S:
        return 0
    return write_zero_command(sensor, command)
