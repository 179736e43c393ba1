"""The power-on self-test of the path from CO2 samples to the light and the sounder."""

from capno.compat import TYPE_CHECKING, const
from capno.core.codes import APNEA, CAUSE_NONE, HIGH
from capno.core.outputs import RED, SOUND
from capno.core.timing import APNEA_TIMEOUT_MS

if TYPE_CHECKING:
    from capno.core.clock import Clock
    from capno.core.controller import AlarmController
    from capno.core.sensors.link import SensorLink

_SAMPLE_PERIOD_MS = const(50)
_SAMPLES_PER_SECOND = const(20)
_ETCO2_CMMHG = const(3800)
_MAX_SLOPE_CMMHG = const(950)  # per sample
_BREATH_START_S = const(2)
_BREATH_END_S = const(4)
_EARLY_TOLERANCE_S = const(1)


def check_alarm_path(controller: "AlarmController", clock: "Clock", link: "SensorLink") -> bool:
    """Play one breath and 30 s of apnea through a new `controller`, which must then be discarded.

    Return whether `apnea` started in the last second, and turned on the red light and the sounder.
    """
    link.period_ms = _SAMPLE_PERIOD_MS
    link.cause = CAUSE_NONE
    link.sample_count = _SAMPLES_PER_SECOND
    controller.change_sensor(_SAMPLE_PERIOD_MS)

    co2_cmmhg = 0
    end_s = _BREATH_END_S + APNEA_TIMEOUT_MS // 1000
    for second in range(end_s):
        if controller.alarms.priorities[APNEA] and second < end_s - _EARLY_TOLERANCE_S:
            return False
        target_cmmhg = _ETCO2_CMMHG if _BREATH_START_S <= second < _BREATH_END_S else 0
        for index in range(_SAMPLES_PER_SECOND):
            if co2_cmmhg < target_cmmhg:
                co2_cmmhg += _MAX_SLOPE_CMMHG
            elif co2_cmmhg > target_cmmhg:
                co2_cmmhg -= _MAX_SLOPE_CMMHG
            link.samples[index] = co2_cmmhg
        clock.advance(1000)
        controller.update(link, 1000, False)
    is_annunciated = controller.update_outputs(0) & (RED | SOUND) == RED | SOUND
    return controller.alarms.priorities[APNEA] == HIGH and is_annunciated
