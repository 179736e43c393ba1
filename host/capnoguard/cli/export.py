"""`capnoguard export`: transpile a run or a fitted estimator to MicroPython and C."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from capnoguard.errors import InputError

if TYPE_CHECKING:
    from capnoguard.codegen import Model

_MAX_LISTED_FEATURES = 4
_RUNTIME_SOURCE = Path("runtime")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        type=Path,
        metavar="SOURCE",
        help="runtime for the whole alarm as a C library; "
        "apnea, paco2, blood-gas or hypoxemia for the bundled models; a run; a manifest; "
        "an XGBoost or LightGBM model file; or a joblib file, which runs code when loaded, "
        "so use only your own",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--model",
        dest="models",
        metavar="RUN",
        type=Path,
        action="append",
        default=[],
        help="with runtime: use this run, not the bundled model",
    )
    parser.add_argument(
        "--data", type=Path, metavar="ROWS.csv", help="an estimator's feature rows, with a header"
    )
    parser.add_argument(
        "--name",
        help="name of the files and the C function; selects one model of a run that has several",
    )
    parser.add_argument(
        "--optimize", choices=("size", "speed"), help="packed tables (the default), or inline code"
    )
    parser.add_argument(
        "--tolerance", type=float, metavar="ERROR", help="the largest error to accept"
    )
    parser.add_argument(
        "--sparse", action="store_true", help="the model was fitted on a sparse matrix"
    )
    parser.add_argument(
        "--grids",
        action=argparse.BooleanOptionalAction,
        help="make each rounded column its own integer feature, so that finer values are rounded",
    )
    parser.add_argument(
        "--dtype",
        choices=("float32", "float64"),
        help="the precision in which the estimator was given its rows",
    )
    parser.add_argument(
        "--no-encode",
        dest="encode",
        action="store_false",
        help="omit predict, encode and outside, to save space; implies --grids",
    )
    parser.add_argument(
        "--arch",
        help="compile the .mpy to machine code for this CPU; armv6m is a Raspberry Pi Pico",
    )
    parser.add_argument(
        "--micropython",
        type=Path,
        metavar="DIR",
        help="MicroPython's source: build a native module",
    )
    parser.add_argument(
        "--stock", action="store_true", help="also write m2cgen's unmodified output, for comparison"
    )
    parser.add_argument(
        "--max-flash", type=int, metavar="BYTES", help="fail if the .mpy files are larger"
    )
    parser.add_argument("--max-ram", type=int, metavar="BYTES", help="fail if they need more heap")


def run_command(arguments: argparse.Namespace) -> int:
    if arguments.source == _RUNTIME_SOURCE:
        return _run_runtime_export(arguments)
    if vars(arguments).pop("models"):
        raise InputError("--model applies only to `export runtime`; give the run as SOURCE")

    from capnoguard.codegen.export import export

    for model, cost in export(**vars(arguments)):
        print(
            f"{model.name}: {len(model.features)} features, optimized for {model.optimize}, "
            f"digest {model.digest}"
        )
        for notice in model.notices:
            print(f"  {notice}")
        print(f"  result  {model.summary}")
        proof = model.proof
        print(
            f"  check   equivalence on {proof.rows:,} rows and {proof.probes:,} synthetic inputs, "
            f"largest error {proof.largest_error:g}"
        )
        print(f"  cost    as {cost.code}: {cost}")
        _print_limits(model, arguments)
    print(f"Written to {arguments.out}")
    return 0


def _run_runtime_export(arguments: argparse.Namespace) -> int:
    from capnoguard.codegen.runtime.export import export_runtime

    parser = argparse.ArgumentParser()
    add_arguments(parser)
    for action in parser._actions:
        is_given = getattr(arguments, action.dest, action.default) != action.default
        if is_given and action.dest not in ("source", "out", "models"):
            raise InputError(
                f"`export runtime` takes only --out and --model, not {action.option_strings[0]}"
            )
    for model in export_runtime(arguments.out, models=arguments.models):
        print(f"{model.name}: digest {model.digest}")
    print(f"Written to {arguments.out}; src/capnoguard.h documents the interface")
    return 0


def _print_limits(model: "Model", arguments: argparse.Namespace) -> None:
    """Print the input values for which the model's error bound does not hold."""
    if model.float_program and arguments.encode:
        print("  predict covers any value; the integer score in C covers the ranges in the header")
        return
    too_fine = [feature.name for feature in model.features if not feature.covers_between]
    out_of_range = [feature.name for feature in model.features if not feature.covers_beyond]
    missing = [feature.name for feature in model.features if feature.missing is None]
    limits = {
        "finer than the quantization step": too_fine,
        "out of range": out_of_range,
        "missing": missing,
    }
    for condition, names in limits.items():
        if names:
            print(
                f"  limit   the error bound does not cover a value that is {condition}, "
                f"for {_format_names(names)}"
            )
    if any(limits.values()):
        hint = f"{model.name}.h lists each quantization step and range"
        if arguments.encode:
            hint += ", and `outside` counts such values"
        print(f"          {hint}")
    if arguments.data and arguments.grids and too_fine:
        print("          Without --grids, no value is rounded")


def _format_names(names: list[str]) -> str:
    """Return the first few of `names`, quoted, and the count of the others."""
    text = ", ".join(map(repr, names[:_MAX_LISTED_FEATURES]))
    if len(names) > _MAX_LISTED_FEATURES:
        text += f" and {len(names) - _MAX_LISTED_FEATURES} more"
    return text
