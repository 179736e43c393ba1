"""Write the whole alarm as a C library."""

import logging
from collections.abc import Sequence
from pathlib import Path

from capnoguard.codegen.model import Model, load
from capnoguard.codegen.runtime.sources import generate_library
from capnoguard.errors import InputError, translate_os_errors
from capnoguard.files import write_output
from capnoguard.runs import ADVISOR_KINDS, Run, choose_runs, list_run_directories

_logger = logging.getLogger(__name__)


def export_runtime(
    out: str | Path, *, models: str | Path | Sequence[str | Path] = ()
) -> list[Model]:
    """Write the alarm as a C99 library to the directory `out`, and return the models in it.

    `models` are apnea or breath runs that replace the bundled ones. Raise `InputError`, and write
    nothing, if a run is invalid or of another kind.
    """
    with translate_os_errors(out):
        runs = choose_runs(list_run_directories(models))
        models_by_name = load_run_models(runs)
        is_simulated = any(run.simulated for run in runs)
        warnings = []
        if is_simulated:
            warnings.append("a model was trained on simulated data, and is for demonstration only.")
        if any(run.has_failed_acceptance_test for run in runs):
            warnings.append("a model failed its acceptance test, and is for demonstration only.")
        files = generate_library(models_by_name, warnings).files
        write_output(Path(out), "C library", files, simulated=is_simulated)
    for warning in [*warnings, *(run.acceptance_warning for run in runs)]:
        if warning:
            _logger.warning("%s", warning)
    return list(models_by_name.values())


def load_run_models(runs: Sequence[Run]) -> dict[str, Model]:
    """Return the models of `runs` by name. Raise `InputError` for an advisory run."""
    models = {}
    for run in runs:
        if run.kind in ADVISOR_KINDS:
            raise InputError(
                f"{run.folder}: the C library has no advisory estimates, so it cannot use a run "
                f"of kind {run.kind}; `capnoguard export {run.folder}` writes that model's C"
            )
        for name in run.models:
            models[name] = load(run.get_manifest_path(name))
    return models
