"""Load the optional advisors if they have models, and remove them with a notice if they fail."""

from capno.compat import TYPE_CHECKING
from capno.core.codes import CAUSE_ADVISORY_MODEL
from capno.model_check import passes_checks

if TYPE_CHECKING:
    from typing import Any

    from capno.runtime import Runtime


class AdvisorSupervisor:
    def __init__(self, models: "dict[str, Any]", runtime: "Runtime") -> None:
        self._runtime = runtime
        self.advisors: "Any" = None
        names = [name for name in models if name.split("_")[0] not in ("apnea", "breath")]
        if not names:
            return
        if not all(passes_checks(models[name]) for name in names):
            self._remove_advisors()
            return
        try:
            from capno.advisors import Advisors

            self.advisors = Advisors(models, runtime.events, runtime.controller.predictor.patient)
        except Exception:
            self._remove_advisors()

    def update(self, is_new_second: bool) -> None:
        """Pass this cycle's breath and clock tick to the advisors."""
        runtime = self._runtime
        advisors = self.advisors
        try:
            advisors.set_patient_unconfirmed(runtime.controller.settings.is_patient_unconfirmed)
            if runtime.controller.has_new_breath:
                advisors.on_breath(runtime.reporter.last_breath, runtime.clock.seconds)
            if is_new_second:
                advisors.on_second(runtime.clock.seconds)
        except Exception:
            self._remove_advisors()

    def _remove_advisors(self) -> None:
        self.advisors = None
        self._runtime.controller.report_model_fault(CAUSE_ADVISORY_MODEL)
