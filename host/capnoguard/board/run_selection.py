"""Select the trained runs to install on a board, and reject those that are unfit for one."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from capno.loader import boot
from capnoguard.board.build import generate_model_sources, import_source
from capnoguard.errors import InputError
from capnoguard.runs import Run, choose_runs

_log = logging.getLogger(__name__)


def select_runs(models: Sequence[str | Path], advisors: Sequence[str], demo: bool) -> list[Run]:
    """Return the runs in the directories `models`, completed with the bundled runs.

    Raise `InputError` for a run that fails the firmware's self-test or, unless `demo` is set, for
    one that was trained on simulated data or failed its acceptance test.
    """
    runs = choose_runs(models, advisors)
    for run in runs:
        if run.simulated and not demo:
            raise InputError(
                f"{run.folder}: the model was trained on simulated data; "
                "add --demo to install it for a demonstration"
            )
        if run.has_failed_acceptance_test and not demo:
            raise InputError(
                f"{run.folder}: the model failed its acceptance test; "
                "add --demo to install it for a demonstration"
            )
        _run_self_test(run)
        if run.acceptance_warning:
            _log.warning("%s", run.acceptance_warning)
    return runs


def _run_self_test(run: Run) -> None:
    """Boot the firmware in this process with the run's models. Raise if its self-test fails."""
    sources = generate_model_sources(choose_runs([run.folder]))
    stub_board: Any = SimpleNamespace(
        unplanned_restart=False,
        has_screen=False,
        has_entry_button=False,
        read_file=lambda name: None,
        open_sensor=lambda baud: None,
    )
    firmware = boot(stub_board, sources, "", partial(import_source, sources))
    if not firmware.self_test_passed:
        raise InputError(
            f"{run.folder}: the model fails the firmware's self-test, because its features or "
            f"constants differ from those expected of kind {run.kind!r}; "
            "train or export it again with this version of capnoguard"
        )
