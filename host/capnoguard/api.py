"""The error boundary of the Python API, and the public functions that dispatch on a model kind."""

import functools
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capnoguard.argument_types import check_arguments
from capnoguard.board.user_code import translate_user_errors
from capnoguard.errors import InputError, translate_os_errors
from capnoguard.models import get_model_kind
from capnoguard.runs import ADVISOR_KINDS, MODEL_KINDS, Run, load_run

if TYPE_CHECKING:
    from capnoguard.models.advisory.estimates import Estimates


def add_error_boundary(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` so that it raises `InputError` for an argument of the wrong type, an
    `OSError`, or an error in a user's plugin.

    If `function` returns a generator, the same applies while the caller iterates over it.
    """

    def iterate_items(items: Generator[Any, None, None]) -> Iterator[Any]:
        with translate_os_errors(), translate_user_errors():
            yield from items

    @functools.wraps(function)
    def call_function(*arguments: Any, **options: Any) -> Any:
        bound = check_arguments(function, arguments, options)
        with translate_os_errors(), translate_user_errors():
            result = function(*bound.args, **bound.kwargs)
        if isinstance(result, Generator):
            return iterate_items(result)
        return result

    return call_function


def predict(kind: str, table: str | Path, *, model: str | Path | Run | None = None) -> "Estimates":
    """Compute the estimate `kind` ("paco2", "blood-gas" or "hypoxemia") for each row of `table`.

    `model` is a trained run, or its directory. Without it, the published formula is used.
    """
    from capnoguard.models.blood_gas.prediction import predict as predict_blood_gas
    from capnoguard.models.hypoxemia.prediction import predict as predict_hypoxemia
    from capnoguard.models.paco2.prediction import predict as predict_paco2

    if kind not in ADVISOR_KINDS:
        raise InputError(f"kind is {kind!r}; expected one of {', '.join(ADVISOR_KINDS)}")
    if isinstance(model, Run):
        model = model.folder
    run = None if model is None else load_run(model, kind)
    predictors = {
        "paco2": predict_paco2,
        "blood-gas": predict_blood_gas,
        "hypoxemia": predict_hypoxemia,
    }
    return predictors[kind](table, run)


def simulate(
    scenario: str | Path, out: str | Path, *, seed: int | None = None, patients: int | None = None
) -> Path:
    """Write simulated data to `out`, and return `out` as a path.

    If `scenario` is a model kind, such as "apnea", write a training dataset of `patients` patients.
    Otherwise it is a scenario's name or file: write the recording of that scenario.
    """
    options = {}
    for name, value in {"seed": seed, "patients": patients}.items():
        if value is None:
            continue
        if not isinstance(value, int) or value < 0:
            raise InputError(f"--{name} is {value!r}; expected an integer of 0 or more")
        options[name] = value

    if isinstance(scenario, str) and scenario in MODEL_KINDS:
        get_model_kind(scenario).simulate(out, **options)
        return Path(out)
    if patients is not None:
        raise InputError(
            f"--patients applies to the datasets {', '.join(MODEL_KINDS)}, "
            f"not to the scenario {scenario}"
        )

    from capnoguard.rig.scenarios.loading import load_scenario
    from capnoguard.rig.scenarios.write_recording import write_recording

    write_recording(load_scenario(scenario), Path(out), seed)
    return Path(out)
