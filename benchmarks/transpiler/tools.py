"""Build and run one case with each tool.

Where a peer cannot export a model unaided, the benchmark adapts the model for it.
"""

import contextlib
import copy
import json
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import emlearn
import m2cgen
import numpy as np
import tl2cgen
import treelite
from everywhereml.sklearn.ensemble import RandomForestClassifier as EverywhereForest
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from benchmarks.transpiler.cases import Case
from capnoguard.board.rp2 import get_micropython_source
from capnoguard.codegen.emitters.sources import generate_c_source
from capnoguard.codegen.mpy import compile_mpy, is_machine_code
from capnoguard.codegen.native import build_native_module
from hil_tests.runners import cortex_m, interpreters

# The size of emlearn-micropython's prebuilt tree module for armv6m, as of December 2025.
_EMLEARN_MODULE_BYTES = 4732


@dataclass(frozen=True)
class Result:
    language: str
    tool: str
    flash_bytes: int
    instructions: float | None = None
    error: float | None = None
    heap_bytes: int | None = None
    allocated_bytes: int | None = None

    @property
    def is_ours(self) -> bool:
        return self.tool.startswith("capnoguard")


def measure_case(case: Case) -> list[Result]:
    results = [*_measure_capnoguard(case), *_measure_m2cgen(case)]
    if case.model.program.forests:
        results += _measure_tl2cgen(case)
    if type(case.estimator).__name__.startswith(("RandomForest", "ExtraTrees")):
        results += _measure_emlearn(case)
        if is_classifier(case.estimator):
            results.append(_measure_everywhereml(case))
    return results


def _measure_capnoguard(case: Case) -> Iterator[Result]:
    name = case.model.name
    encode = case.uses_predict
    if not encode:
        entry = (
            f"void entry(const int16_t *row, int32_t *result) {{ *result = {name}_score(row); }}"
        )
    elif case.is_multiclass:
        entry = f"void entry(const float *row, float *result) {{ {name}_predict(row, result); }}"
    else:
        entry = f"void entry(const float *row, float *result) {{ *result = {name}_predict(row); }}"
    for optimize in "size", "speed":
        model = case.model.copy_with(optimize)
        tool = f"capnoguard {optimize}"
        yield _measure_c(
            case,
            tool,
            generate_c_source(model.build_module_spec(encode)) + entry,
            np.float32 if encode else np.int16,
            np.float32 if encode else np.int32,
        )
        modules = {
            "bytecode": model.compile_mpy(None, encode),
            "viper": model.compile_mpy("armv6m", encode),
        }
        modules["native"] = build_native_module(
            model.build_module_spec(encode), "armv6m", get_micropython_source()
        )
        for code_type, mpy in modules.items():
            if code_type == "bytecode" or is_machine_code(mpy):  # viper can fall back to bytecode
                yield _measure_mpy(case, f"{tool}, {code_type}", mpy)


def _measure_m2cgen(case: Case) -> Iterator[Result]:
    estimator = copy.deepcopy(case.estimator)
    python_wrapper = ""
    c_call = "score(row, result);" if case.is_multiclass else "*result = score(row);"
    if isinstance(estimator, Pipeline):  # m2cgen supports no scaler, and omits the sigmoid
        scaler, estimator = estimator
        estimator.coef_ /= scaler.scale_
        estimator.intercept_ -= estimator.coef_ @ scaler.mean_
        python_wrapper = "import math\nlog_odds = score\n"
        python_wrapper += "def score(x):\n    return 1 / (1 + math.exp(-log_odds(x)))\n"
        c_call = "*result = 1 / (1 + exp(-score(row)));"
    elif is_classifier(estimator) and not case.is_multiclass:
        python_wrapper = "both = score\ndef score(x):\n    return both(x)[1]\n"
        c_call = "double both[2]; score(row, both); *result = both[1];"
    if hasattr(estimator, "get_booster"):  # it needs the fitted intercept
        parameters = json.loads(estimator.get_booster().save_config())["learner"][
            "learner_model_param"
        ]
        estimator.base_score = float(parameters["base_score"].strip("[]"))
    source = f"#include <math.h>\n{m2cgen.export_to_c(estimator)}\n"
    source += f"void entry(double *row, double *result) {{{c_call}}}"
    yield _measure_c(case, "m2cgen", source, np.float64, np.float64)
    yield _measure_mpy(
        case, "m2cgen", compile_mpy(m2cgen.export_to_python(estimator) + python_wrapper, "model.py")
    )


def _measure_tl2cgen(case: Case) -> Iterator[Result]:
    """Measure TL2cgen with float thresholds and with quantized thresholds."""
    if hasattr(case.estimator, "get_booster"):
        trees = treelite.frontend.from_xgboost(case.estimator.get_booster())
    elif hasattr(case.estimator, "booster_"):
        trees = treelite.frontend.from_lightgbm(case.estimator.booster_)
    else:
        trees = treelite.sklearn.import_model(case.estimator)
    c_type = {"float32": "float", "float64": "double"}[trees.input_type]
    count = case.rows.shape[1]
    copy_results = "*result = sums[MAX_N_CLASS - 1];"
    if case.is_multiclass:
        copy_results = "for (int k = 0; k < MAX_N_CLASS; k++) result[k] = sums[k];"
    entry = (
        f"void entry(const {c_type} *row, {c_type} *result) {{ union Entry data[{count}];"
        f"{c_type} sums[MAX_N_CLASS] = {{0}};"
        f"for (int i = 0; i < {count}; i++) data[i].fvalue = row[i];"
        f"predict(data, 0, sums); {copy_results} }}"
    )
    for tool, quantize in ("TL2cgen", 0), ("TL2cgen quantized", 1):
        with (
            tempfile.TemporaryDirectory() as directory,
            contextlib.redirect_stdout(None),
            warnings.catch_warnings(action="ignore"),
        ):
            tl2cgen.generate_c_code(trees, dirpath=directory, params={"quantize": quantize})
            parts = [
                path.read_text()
                for path in [Path(directory, "header.h"), *sorted(Path(directory).glob("*.c"))]
            ]
        source = "".join(parts).replace('#include "header.h"', "") + entry
        yield _measure_c(case, tool, source, np.dtype(trees.input_type), np.dtype(trees.input_type))


def _measure_emlearn(case: Case) -> Iterator[Result]:
    """Measure emlearn with int16, its smallest and fastest type. Only `inline` accepts floats."""
    c_type = "float" if case.is_unrounded else "int16_t"
    count = case.rows.shape[1]
    classes = len(case.model.classes)
    call = f"*result = model_predict(row, {count});"
    if classes == 2:
        call = f"float both[2]; model_predict_proba(row, {count}, both, 2); *result = both[1];"
    elif classes:
        call = f"model_predict_proba(row, {count}, result, {classes});"
    for method in ("inline",) if case.is_unrounded else ("inline", "loadable"):
        converted = emlearn.convert(case.estimator, method=method, dtype=c_type)
        source = converted.save(name="model")
        source += f"\nvoid entry(const {c_type} *row, float *result) {{ {call} }}"
        row_type = np.float32 if case.is_unrounded else np.int16
        flags = ["-DNDEBUG", "-I", emlearn.includedir]
        yield _measure_c(case, f"emlearn {method}", source, row_type, np.float32, flags)
    if not case.is_unrounded:
        # On MicroPython, emlearn is a native module that reads a CSV file. The module is not on
        # PyPI, so only its size is counted.
        csv_bytes = len(converted.save(name="model", format="csv"))
        yield Result("MicroPython", "emlearn, CSV and module", csv_bytes + _EMLEARN_MODULE_BYTES)


def _measure_everywhereml(case: Case) -> Result:
    forest = EverywhereForest()
    dataset = SimpleNamespace(num_inputs=case.rows.shape[1], num_outputs=len(case.model.classes))
    forest.__dict__.update(case.estimator.__dict__, dataset=dataset)
    source = forest.to_micropython()
    # Disable its built-in timing, and convert its votes to probabilities.
    source = "ticks_us = int\nticks_diff = max\n" + source[source.index("class ") :]
    probabilities = (
        "[v / sum(f.votes) for v in f.votes]" if case.is_multiclass else "f.votes[1] / sum(f.votes)"
    )
    source += "\nf = RandomForestClassifier()\n"
    source += f"def score(x):\n    f.predict(x)\n    return {probabilities}\n"
    return _measure_mpy(case, "everywhereml", compile_mpy(source, "model.py"))


def _measure_c(
    case: Case, tool: str, source: str, row_type: Any, result_type: Any, flags: Sequence[str] = ()
) -> Result:
    run = cortex_m.run_entry(
        source, case.rows.astype(row_type), result_type, case.expected[0].size, flags
    )
    return Result(
        "C", tool, run.flash_bytes, run.instructions, _compute_max_error(case, tool, run.results)
    )


def _measure_mpy(case: Case, tool: str, mpy: bytes) -> Result:
    uses_predict = case.uses_predict and tool.startswith("capnoguard")
    rows, values = (case.rows[:0], case.rows) if uses_predict else (case.rows, ())
    (run,) = interpreters.run_on_pico([mpy], rows, values, may_allocate=True)
    if run is None:  # it does not fit a Pico's heap
        return Result("MicroPython", tool, len(mpy))
    error = _compute_max_error(case, tool, run.predictions if uses_predict else run.results)
    return Result(
        "MicroPython",
        tool,
        len(mpy),
        run.instructions / len(case.rows),
        error,
        run.heap_bytes,
        None if uses_predict else run.allocated,
    )


def _compute_max_error(case: Case, tool: str, results: Any) -> float:
    scale = (
        case.model.output_scale if tool.startswith("capnoguard") and not case.uses_predict else 1
    )
    return float(np.abs(np.reshape(results, case.expected.shape) / scale - case.expected).max())
