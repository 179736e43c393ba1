"""The numeric codes that the core reports. `capno.console.names` has their console spellings."""

from capno.compat import const

INVALID_SAMPLE = const(-32768)  # a missing CO2 sample, which is not the same as zero
UNKNOWN_VALUE = const(-1_000_000_000)  # a measurement that is not available

# Alarm priorities.
OFF = const(0)
LOW = const(1)
MEDIUM = const(2)
HIGH = const(3)

# Alarms. Among alarms of equal priority, the screen shows the lowest code.
APNEA = const(0)
NO_BREATH_YET = const(1)
APNEA_PREDICTED = const(2)
WEAK_BREATHS = const(3)
ETCO2_HIGH = const(4)
ETCO2_LOW = const(5)
RATE_HIGH = const(6)
RATE_LOW = const(7)
REBREATHING = const(8)
SENSOR_FAULT = const(9)
SENSOR_NOTICE = const(10)
MODEL_FAULT = const(11)
NOT_SCORED = const(12)
RESTART = const(13)
SETTINGS_FAULT = const(14)
SELF_TEST_FAILED = const(15)
SCREEN_FAULT = const(16)
ALARM_COUNT = const(17)

# Operating states.
STATE_WARMING_UP = const(0)
STATE_WAITING = const(1)
STATE_MONITORING = const(2)
STATE_STANDBY = const(3)

# Respiratory patterns, as the sedation study defines them.
PATTERN_UNKNOWN = const(0)
PATTERN_NORMAL = const(1)
PATTERN_HYPOVENTILATION = const(2)
PATTERN_BRADYPNEA = const(3)
PATTERN_APNEA = const(4)

# Alarm causes. The first three mean that the sensor is busy, and not faulty.
CAUSE_NONE = const(0)
CAUSE_STARTING = const(1)
CAUSE_WARMING_UP = const(2)
CAUSE_ZEROING = const(3)
CAUSE_SILENT = const(4)
CAUSE_GARBLED = const(5)
CAUSE_TOO_SLOW = const(6)
CAUSE_INVALID_SAMPLES = const(7)
CAUSE_NO_STATUS = const(8)
CAUSE_NOT_READY_IN_TIME = const(9)
CAUSE_WRONG_UNIT = const(10)
CAUSE_RANGE_TOO_SMALL = const(11)
CAUSE_NO_DECODER = const(12)
CAUSE_TOO_HOT = const(13)
CAUSE_HARDWARE_ERROR = const(14)
CAUSE_NOT_COMPENSATED = const(15)
CAUSE_ASLEEP = const(16)
CAUSE_ZERO_REQUIRED = const(17)
CAUSE_CO2_OUT_OF_RANGE = const(18)
CAUSE_CHECK_ADAPTER = const(19)
CAUSE_CHECK_SAMPLING_LINE = const(20)
CAUSE_TEMPERATURE = const(21)
CAUSE_UNKNOWN_STATUS = const(22)
CAUSE_PUMP_OFF = const(23)
CAUSE_CHECK_CALIBRATION = const(24)
CAUSE_DEMO_MODE = const(25)
CAUSE_PRESSURE_OUT_OF_RANGE = const(26)
CAUSE_NO_VALID_DATA = const(27)
CAUSE_POWER_LOSS = const(28)
CAUSE_APNEA_MODEL = const(29)
CAUSE_BREATH_MODEL = const(30)
CAUSE_ADVISORY_MODEL = const(31)
CAUSE_AGE = const(32)
CAUSE_SETTINGS_CORRUPT = const(33)
CAUSE_SETTINGS_NEWER_VERSION = const(34)
CAUSE_SETTINGS_NOT_SAVED = const(35)
FIRST_CUSTOM_CAUSE = const(36)  # a sensor plugin's own causes are numbered from here


def is_busy_cause(cause: int) -> bool:
    """Return whether `cause` means that the sensor is starting, warming up or zeroing."""
    return CAUSE_STARTING <= cause <= CAUSE_ZEROING
