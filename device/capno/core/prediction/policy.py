"""The alarm policies, which turn an apnea's score into the delay of the early alarm."""

from capno.compat import TYPE_CHECKING
from capno.core.codes import UNKNOWN_VALUE
from capno.core.settings import POLICY_GATE, POLICY_SMART
from capno.core.timing import APNEA_TIMEOUT_MS, MAX_SMART_DELAY_MS, PREDICTION_MS, TIMER_MARGIN_MS

if TYPE_CHECKING:
    from capno.core.settings import AlarmSettings


def get_early_alarm_delay_ms(
    settings: "AlarmSettings", probability_permille: int, smart_delay_ms: int
) -> int:
    """Return the apnea duration at which the score calls for `apnea_predicted`.

    Without a score it is 15 s under every policy. The `fixed` policy needs no score, so the state
    machine applies `fixed_s` itself.
    """
    if probability_permille == UNKNOWN_VALUE:
        return PREDICTION_MS
    if settings.policy == POLICY_SMART:
        return min(smart_delay_ms, MAX_SMART_DELAY_MS - TIMER_MARGIN_MS)
    if settings.policy == POLICY_GATE and probability_permille >= settings.gate_probability:
        return PREDICTION_MS
    return APNEA_TIMEOUT_MS


def interpolate_delay_ms(delays_ms: "tuple[int, ...]", probability_permille: int) -> int:
    """Interpolate `delays_ms`, a table at evenly spaced probabilities from 0 to 1, up to 25 s."""
    position = probability_permille * (len(delays_ms) - 1)
    index = min(position // 1000, len(delays_ms) - 2)
    fraction_permille = position - index * 1000
    step_ms = delays_ms[index + 1] - delays_ms[index]
    return min(delays_ms[index] + step_ms * fraction_permille // 1000, MAX_SMART_DELAY_MS)


def convert_to_permille(score: int, output_scale: int) -> int:
    """Round `score / output_scale` to thousandths, in two steps so that 31 bits suffice."""
    tenths = score * 10 // output_scale
    remainder = score * 10 % output_scale
    return tenths * 100 + (remainder * 100 + output_scale // 2) // output_scale
