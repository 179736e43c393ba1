"""A breath's measurements as the console, the screen, the advisors and the host use them."""

from capno.compat import TYPE_CHECKING
from capno.core.codes import UNKNOWN_VALUE

if TYPE_CHECKING:
    from capno.core.breaths.measurement import Breath


class BreathMeasurements:
    """The fields of the core's `Breath`, with `None` instead of `UNKNOWN_VALUE`.

    CO2 is in hundredths of mmHg (cmmhg). docs/breath-detection.md defines each field.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Set every measurement to unknown."""
        self.etco2_cmmhg: int | None = None
        self.inspired_cmmhg: int | None = None
        self.mean_cmmhg: int | None = None
        self.rate_tenths_bpm: int | None = None
        self.inspiratory_ms: int | None = None
        self.expiratory_ms: int | None = None
        self.phase2_cmmhg_s: int | None = None
        self.phase3_cmmhg_s: int | None = None
        self.intercept_ms: int | None = None
        self.intercept_cmmhg: int | None = None

    def copy_from(self, breath: "Breath") -> None:
        """Copy the measurements of `breath`, without allocating."""
        self.etco2_cmmhg = convert_to_optional(breath.etco2_cmmhg)
        self.inspired_cmmhg = convert_to_optional(breath.inspired_cmmhg)
        self.mean_cmmhg = convert_to_optional(breath.mean_cmmhg)
        self.rate_tenths_bpm = convert_to_optional(breath.rate_tenths_bpm)
        self.inspiratory_ms = convert_to_optional(breath.inspiratory_ms)
        self.expiratory_ms = convert_to_optional(breath.expiratory_ms)
        self.phase2_cmmhg_s = convert_to_optional(breath.phase2_cmmhg_s)
        self.phase3_cmmhg_s = convert_to_optional(breath.phase3_cmmhg_s)
        self.intercept_ms = convert_to_optional(breath.intercept_ms)
        self.intercept_cmmhg = convert_to_optional(breath.intercept_cmmhg)


def convert_to_optional(value: int) -> int | None:
    """Return `value`, or `None` if it is the core's `UNKNOWN_VALUE`."""
    return None if value == UNKNOWN_VALUE else value
