"""Rendered from templates/fields.py.jinja."""

from capno.core.prediction.patient import Patient
from capno.core.settings import AlarmSettings

SETTING_MINIMUMS: tuple[int, ...]
SETTING_MAXIMUMS: tuple[int, ...]
DETAIL_MINIMUMS: tuple[int, ...]
DETAIL_MAXIMUMS: tuple[int, ...]
DRUG_MAXIMUMS: tuple[int, ...]
MAX_DOSE_ID: int
MAX_DOSE_AGO_S: int
MIN_PRESSURE_MMHG: int
MAX_PRESSURE_MMHG: int
MAX_OXYGEN_PERCENT: int
MIN_REFERENCE_CMMHG: int
MAX_REFERENCE_CMMHG: int
DEFAULT_REFERENCE_CMMHG: int
MIN_ZERO_GAP_S: int

def read_setting(settings: AlarmSettings, setting: int) -> int: ...
def write_setting(settings: AlarmSettings, setting: int, value: int) -> None: ...
def has_ordered_limits(settings: AlarmSettings) -> bool: ...
def write_patient_detail(patient: Patient, detail: int, value: int) -> None: ...
def write_zero_command(sensor: int, command: bytearray) -> int: ...
