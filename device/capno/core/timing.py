"""The loop period and the thresholds of the apnea timer, shared by the firmware and the trainer."""

from capno.compat import const

LOOP_PERIOD_MS = const(50)  # every light and burst duration is a multiple of this
MAX_EXHALATION_MS = const(5000)  # the apnea timer starts by then, even if CO2 stays high
MIN_APNEA_MS = const(10000)  # a shorter gap between breaths is not an apnea
PREDICTION_MS = const(15000)  # when an apnea is scored
MAX_SMART_DELAY_MS = const(25000)  # gives every prolonged apnea at least 5 s of warning
APNEA_TIMEOUT_MS = const(30000)
TIMER_MARGIN_MS = const(100)  # two cycles: timers fire this early, so that no alarm is late
