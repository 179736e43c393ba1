"""The `export` command. All files are generated and checked before the first is written."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from capnoguard.codegen.cost import Cost
from capnoguard.codegen.loading import is_manifest, load_estimator
from capnoguard.codegen.model import Model, load, make_identifier
from capnoguard.codegen.mpy import ARCHITECTURES
from capnoguard.codegen.native import build_native_module
from capnoguard.errors import CheckFailed, InputError
from capnoguard.files import recover_interrupted_write, write_output
from capnoguard.runs import BREATH_RUN_KIND, MODEL_KINDS, RUN_FILE, Run, load_bundled_run, load_run

Files = dict[str, str | bytes]

_log = logging.getLogger(__name__)


class ExportResult(NamedTuple):
    """An exported model, and the cost of the NAME.mpy that was written for it."""

    model: Model
    cost: Cost


def export(
    source: str | Path,
    out: str | Path,
    *,
    data: str | Path | None = None,
    name: str | None = None,
    optimize: str | None = None,
    tolerance: float | None = None,
    arch: str | None = None,
    micropython: str | Path | None = None,
    stock: bool = False,
    max_flash: int | None = None,
    max_ram: int | None = None,
    sparse: bool = False,
    grids: bool | None = None,
    encode: bool = True,
    dtype: str | None = None,
) -> list[ExportResult]:
    """Write the MicroPython, C and manifest of each model in `source` to the directory `out`.

    `source` is a run directory, the kind of a bundled run, a manifest, or an estimator file whose
    training rows are in `data`. The other parameters are the options of `capnoguard export`.
    `max_flash` and `max_ram` are in bytes, for all models together. `grids` defaults to
    `not encode`.

    Raise `InputError` for invalid input, and `CheckFailed` if the equivalence check fails or a
    budget is exceeded. Nothing is written in either case.
    """
    source = Path(source)
    _check_target_options(arch, micropython)
    run = _find_run(source)
    files: Files = {}
    if run or is_manifest(source):
        if data or stock or tolerance or sparse or dtype or grids is not None:
            raise InputError(
                f"{source}: the model is already converted, so --data, --tolerance, --sparse, "
                "--grids, --dtype and --stock do not apply"
            )
        models = _load_saved_models(source, run, name)
    else:
        if data is None:
            raise InputError(
                f"{source}: an estimator needs --data ROWS.csv, its training rows, for "
                "quantization and the equivalence check"
            )
        estimator = load_estimator(source)
        model_name = name or source.name.split(".")[0]
        use_grids = not encode if grids is None else grids
        model = _convert_estimator(
            source, estimator, Path(data), model_name, tolerance, sparse, use_grids, dtype
        )
        models = [model]
        if stock:
            files |= _generate_m2cgen_files(estimator, model.name)

    models = [model.copy_with(optimize) for model in models]
    if not encode:
        _check_encoder_is_optional(models)
    costs = [model.cost(arch=arch, encode=encode) for model in models]
    _check_budget("flash", sum(cost.flash_bytes for cost in costs), "--max-flash", max_flash)
    _check_budget("heap", sum(cost.heap_bytes for cost in costs), "--max-ram", max_ram)
    for model in models:
        files |= _generate_model_files(model, arch, micropython, encode)

    if run and name is None:
        _write_run(run, Path(out), files)
    else:
        model = models[0]
        write_output(Path(out), f"export of {model.name}", files, simulated=model.is_simulated)
    return [ExportResult(model, cost) for model, cost in zip(models, costs, strict=True)]


def _check_target_options(arch: str | None, micropython: str | Path | None) -> None:
    if arch is not None and arch not in ARCHITECTURES:
        raise InputError(f"--arch must be one of {', '.join(ARCHITECTURES)}, not {arch!r}")
    if micropython and not arch:
        raise InputError("--micropython builds a native module, which needs --arch")


def _check_encoder_is_optional(models: Sequence[Model]) -> None:
    for model in models:
        for feature in model.features:
            if feature.ranked:
                raise InputError(
                    f"--no-encode cannot be used: feature {feature.name!r} is encoded as its rank "
                    "among the split thresholds, which only `encode` can compute; "
                    "export the estimator with --grids, from rows that are rounded"
                )


def _check_budget(resource: str, required_bytes: int, option: str, max_bytes: int | None) -> None:
    if max_bytes is not None and required_bytes > max_bytes:
        raise CheckFailed(
            f"the export needs {required_bytes:,} B of {resource}, which exceeds "
            f"{option} {max_bytes}; nothing was written"
        )


def _find_run(source: Path) -> Run | None:
    """Return the run that `source` names, or None if `source` is a file.

    A run directory takes precedence over a bundled run of the same name.
    """
    recover_interrupted_write(source)  # an interrupted write can leave a run without RUN_FILE
    if str(source) in (*MODEL_KINDS, BREATH_RUN_KIND) and not (source / RUN_FILE).exists():
        return load_bundled_run(str(source))
    if not source.exists():
        raise InputError(
            f"{source}: no such file or directory, and not a bundled run ({', '.join(MODEL_KINDS)})"
        )
    return load_run(source) if source.is_dir() else None


def _load_saved_models(source: Path, run: Run | None, name: str | None) -> list[Model]:
    """Load the models of `run`, or the manifest `source`.

    `name` renames a single model, or selects one of several.
    """
    if run:
        models = [load(run.get_manifest_path(model_name)) for model_name in run.models]
    else:
        models = [load(source)]
    if name is None:
        return models
    if len(models) == 1:
        return [dataclasses.replace(models[0], name=make_identifier(name))]
    for model in models:
        if model.name == name:
            return [model]
    names = ", ".join(model.name for model in models)
    raise InputError(f"{source}: --name must be one of {names}, not {name!r}")


def _convert_estimator(
    source: Path,
    estimator: Any,
    data_path: Path,
    name: str,
    tolerance: float | None,
    sparse: bool,
    grids: bool,
    dtype: str | None,
) -> Model:
    # Imported here, so that exporting a saved model loads neither m2cgen nor scikit-learn.
    from capnoguard.codegen.conversion import convert_adapter
    from capnoguard.codegen.estimator_adapter import EstimatorAdapter
    from capnoguard.codegen.training_rows import read_training_rows

    with _translate_errors(source):
        adapter = EstimatorAdapter(estimator, sparse=sparse)
    feature_names, rows = read_training_rows(data_path, adapter)
    _log.info("Converting %s and checking it on %s rows", source, f"{len(rows):,}")
    with _translate_errors(source):
        return convert_adapter(
            adapter, rows, feature_names, name, tolerance, grids, dtype, is_from_text=True
        )


@contextmanager
def _translate_errors(source: Path) -> Iterator[None]:
    """Prefix error messages with `source`, and convert the estimator's errors to `InputError`."""
    try:
        yield
    except (InputError, CheckFailed) as error:
        raise type(error)(f"{source}: {error}") from error
    except AttributeError as error:
        raise InputError(
            f"{source}: the estimator failed ({error}); it may have been saved by another "
            "version of its library"
        ) from error
    except ValueError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{source}: the estimator rejects the rows in --data ({cause})") from error


def _generate_model_files(
    model: Model, arch: str | None, micropython: str | Path | None, encode: bool
) -> Files:
    files = model.generate_files(encode=encode, predict=True)
    files[f"{model.name}.mpy"] = model.compile_mpy(arch, encode)
    if arch:
        files[f"viper/{model.name}.py"] = model.generate_python(viper=True, encode=encode)
    if arch and micropython:
        spec = model.build_module_spec(encode)
        files[f"native/{model.name}.mpy"] = build_native_module(spec, arch, Path(micropython))
    return files


def _generate_m2cgen_files(estimator: Any, name: str) -> Files:
    """Return m2cgen's unmodified floating-point output, which is not checked for equivalence."""
    import m2cgen

    try:
        python_source = m2cgen.export_to_python(estimator)
        c_source = m2cgen.export_to_c(estimator)
    except (NotImplementedError, TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"unmodified m2cgen cannot export this estimator ({error}); omit --stock"
        ) from error
    note = "Unmodified m2cgen output, for comparison only. Not checked against the estimator."
    return {
        f"stock/{name}.py": f"# {note}\n{python_source}",
        f"stock/{name}.c": f"/* {note} */\n{c_source}",
    }


def _write_run(run: Run, output_directory: Path, files: Files) -> None:
    """Write `files` as a run. Existing reports are kept only if they belong to the same run."""
    run_json = (run.folder / RUN_FILE).read_bytes()
    existing_path = output_directory / RUN_FILE
    report_names = []
    if existing_path.is_file() and existing_path.read_bytes() == run_json:
        report_names = [
            path.name for path in output_directory.iterdir() if path.stem not in run.models
        ]
    write_output(
        output_directory,
        f"{run.kind} run",
        files | {RUN_FILE: run_json},
        simulated=run.simulated,
        keep=report_names,
    )
