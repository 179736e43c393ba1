"""Train or evaluate a model of any kind, and write the output directory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic

from capnoguard.argument_types import check_arguments
from capnoguard.errors import CheckFailed, InputError
from capnoguard.files import validate_output, write_output
from capnoguard.models import get_model_kind
from capnoguard.models.kind import COMMON_OPTIONS, Figures, TrainingOptions, TrainingResult
from capnoguard.runs import BUNDLED_RUN_NAMES, MODEL_KINDS, RUN_FILE, Run, format_run_json, load_run
from capnoguard.versioned_json import format_document

if TYPE_CHECKING:
    from capnoguard.codegen import Model
    from capnoguard.evaluation.report import Report

REPORT_FILE = "report.html"
PREDICTIONS_FILE = "predictions.csv"
METRICS_FILE = "evaluation.json"
MAX_REPEATS = 100
MAX_SEED = 2**32 - 1
MAX_DATASETS = 100

Datasets = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class Result(Generic[Figures]):
    """The result of `train` or `evaluate`. `str(result)` is the command's output."""

    run: Run  # the run that was written or evaluated
    figures: Figures  # the metrics
    summary: Sequence[str]
    report: Path

    def __str__(self) -> str:
        return "\n".join([*self.summary, f"Report: {self.report}"])


class GateFailed(CheckFailed):
    """The models failed their acceptance test.

    The output has been written, and `result` describes it.
    """

    def __init__(self, message: str, result: Result[Any]) -> None:
        super().__init__(message)
        self.result = result


def train(kind: str, dataset: Datasets, out: str | Path, **options: Any) -> Result[Any]:
    """Train models, and write them to `out` with a report and the held-out predictions.

    Args:
        kind: "apnea", "paco2", "blood-gas" or "hypoxemia".
        dataset: The path of a dataset. "apnea" also accepts a sequence of paths.
        out: The run directory to write.
        **options: The command's options. Every kind accepts `seed`, `repeats`, `against`, and
            `max_flash` and `max_ram` (bytes). "apnea" also accepts `warning_s`, `estimator` (a
            classifier or its file), `inputs` and `retune`; "blood-gas" also accepts `abstention`.

    Raises:
        InputError: The dataset or an option is invalid.
        CheckFailed: The models exceed `max_flash` or `max_ram`. Nothing is written.
        GateFailed: The models failed their acceptance test. The run is written.
    """
    model_kind = get_model_kind(kind)
    dataset_paths = parse_dataset_paths(dataset)
    output_directory = Path(out)
    training_options = _parse_options(kind, options)
    _check_dataset_count("train", kind, dataset_paths)
    _reject_overwriting_input_run(output_directory, training_options)
    validate_output(output_directory, f"{kind} run", (RUN_FILE, REPORT_FILE, PREDICTIONS_FILE))

    training = model_kind.train_models(dataset_paths, training_options)
    if model_kind.budget_is_per_model:
        for model in training.models:
            check_budget([model], training_options)
    else:
        check_budget(training.models, training_options)

    provenance = build_provenance(kind, training, training_options)
    add_provenance_section(training.report, training.models, provenance)
    files = build_run_files(kind, training.models, provenance, training.details)
    files[REPORT_FILE] = training.report.render_html()
    files[PREDICTIONS_FILE] = training.predictions_csv
    write_output(output_directory, f"{kind} run", files, simulated=training.simulated)

    run = load_run(output_directory)
    result = Result(run, training.figures, training.summary, output_directory / REPORT_FILE)
    if training.failure:
        raise GateFailed(training.failure, result)
    return result


def evaluate(
    dataset: Datasets,
    out: str | Path,
    *,
    model: str | Path | None = None,
    against: str | Path | None = None,
    kind: str | None = None,
) -> Result[Any]:
    """Evaluate a run on `dataset`, without refitting it.

    Args:
        dataset: The path of a dataset. "apnea" also accepts a sequence of paths.
        out: The directory for `report.html`, `predictions.csv` and `evaluation.json`.
        model: A run directory. The default is the bundled run.
        against: The baseline of an acceptance test: "published" or "shipped" for the bundled run,
            a run directory or, for "apnea", "timer".
        kind: The model kind. The default is that of `model`, of `against` or of the dataset.

    Raises:
        InputError: An argument is invalid, or the run can score nothing in `dataset`.
        GateFailed: The run failed the acceptance test of `against`. The output is written.
    """
    output_directory = Path(out)
    if (output_directory / RUN_FILE).exists():
        raise InputError(
            f"--out {output_directory} contains a run ({RUN_FILE}), whose report would be "
            "overwritten; choose another output directory"
        )
    validate_output(output_directory, "evaluation", (REPORT_FILE, PREDICTIONS_FILE, METRICS_FILE))
    dataset_paths = parse_dataset_paths(dataset)
    if kind is None:
        kind = _infer_kind(dataset_paths[0], model, against)
    _check_dataset_count("evaluate", kind, dataset_paths)

    evaluation = get_model_kind(kind).evaluate_run(dataset_paths, model or "shipped", against)
    add_provenance_section(evaluation.report, evaluation.models, evaluation.run.details)
    document = {
        **evaluation.details,
        "data_digest": evaluation.data_digest,
        "simulated": evaluation.simulated,
        "patients_seen_in_training": evaluation.training_patient_count,
        "kind": kind,
    }
    files = {
        REPORT_FILE: evaluation.report.render_html(),
        PREDICTIONS_FILE: evaluation.predictions_csv,
        METRICS_FILE: format_document("capnoguard-evaluation", 1, document),
    }
    write_output(output_directory, "evaluation", files, simulated=evaluation.simulated)

    report_path = output_directory / REPORT_FILE
    result = Result(evaluation.run, evaluation.figures, evaluation.summary, report_path)
    if evaluation.failure:
        raise GateFailed(evaluation.failure, result)
    return result


def _infer_kind(dataset_path: Path, model: str | Path | None, against: str | Path | None) -> str:
    """Return the kind of the run `model` or `against`, or else the kind that names the dataset."""
    for source in (model, against):
        if source and source not in (*BUNDLED_RUN_NAMES, "timer"):
            return load_run(source).kind
    for kind in MODEL_KINDS:
        file_name = get_model_kind(kind).dataset_file
        if dataset_path.name == file_name or (dataset_path / file_name).is_file():
            return kind
    if dataset_path.is_file():
        raise InputError(
            f"{dataset_path}: the model kind is unknown; give one of {', '.join(MODEL_KINDS)} "
            "before the dataset (`kind=` in Python), or a run with --model"
        )
    return "apnea"


def _check_dataset_count(command: str, kind: str, dataset_paths: Sequence[Path]) -> None:
    takes_several_datasets = get_model_kind(kind).takes_several_datasets
    if len(dataset_paths) > 1 and not takes_several_datasets:
        raise InputError(f"`{command} {kind}` takes one dataset, got {len(dataset_paths)}")


def parse_dataset_paths(dataset: Datasets) -> list[Path]:
    """Return one path or a sequence of paths as a list of 1 to `MAX_DATASETS` paths."""
    if isinstance(dataset, str | Path):
        return [Path(dataset)]
    paths = [Path(path) for path in dataset]
    if not 1 <= len(paths) <= MAX_DATASETS:
        raise InputError(f"expected 1 to {MAX_DATASETS} datasets, got {len(paths)}")
    return paths


def _parse_options(kind: str, options: Mapping[str, Any]) -> TrainingOptions:
    """Validate the keyword options of `train`. A value of None selects the default."""
    model_kind = get_model_kind(kind)
    accepted_names = (*COMMON_OPTIONS, *model_kind.extra_options)
    values: dict[str, Any] = {"repeats": model_kind.default_repeats}
    for name, value in options.items():
        if value is None:
            continue
        if name not in accepted_names:
            raise InputError(f"--{name.replace('_', '-')} does not apply to `train {kind}`")
        # Convert numpy integers, which are not `int` and cannot be written as JSON.
        values[name] = int(value) if isinstance(value, Integral) else value
    parsed = TrainingOptions(**check_arguments(TrainingOptions, [], values).arguments)
    _validate_integer_option("--repeats", parsed.repeats, 1, MAX_REPEATS)
    _validate_integer_option("--seed", parsed.seed, 0, MAX_SEED)
    return parsed


def _validate_integer_option(option: str, value: object, minimum: int, maximum: int) -> None:
    if not isinstance(value, int) or not minimum <= value <= maximum:
        raise InputError(f"{option} must be an integer from {minimum} to {maximum}, got {value!r}")


def _reject_overwriting_input_run(output_directory: Path, options: TrainingOptions) -> None:
    """Raise `InputError` if models that fail the acceptance test could replace an input run."""
    if not options.against:
        return
    for option, run in (("--against", options.against), ("--retune", options.retune)):
        if run and Path(run).is_dir() and Path(run).resolve() == output_directory.resolve():
            raise InputError(
                f"--out {output_directory} is also the {option} run, which would be overwritten "
                "even if the acceptance test failed; choose another output directory"
            )


def check_budget(models: Sequence["Model"], options: TrainingOptions) -> None:
    """Raise `CheckFailed` if `models` together exceed `options.max_flash` or `options.max_ram`."""
    for option, memory, cost_field, budget_bytes in (
        ("--max-flash", "flash", "flash_bytes", options.max_flash),
        ("--max-ram", "RAM", "heap_bytes", options.max_ram),
    ):
        if budget_bytes is None:
            continue
        required_bytes = sum(getattr(model.cost(), cost_field) for model in models)
        if required_bytes > budget_bytes:
            raise CheckFailed(
                f"{models[0].name} needs {required_bytes:,} bytes of {memory}, "
                f"over the budget of {budget_bytes:,} ({option})"
            )


def build_provenance(
    kind: str, training: TrainingResult[Any], options: TrainingOptions
) -> dict[str, Any]:
    """Return the data description, seed and library versions that a run records."""
    libraries = ("numpy", *get_model_kind(kind).libraries)
    return {
        "trained_on": training.trained_on,
        "simulated": training.simulated,
        "data_digest": training.data_digest,
        "seed": options.seed,
        "repeats": options.repeats,
        "libraries": {name: version(name) for name in libraries},
    }


def add_provenance_section(
    report: "Report", models: Sequence["Model"], provenance: Mapping[str, Any]
) -> None:
    """Append the model digests and `provenance` to `report`."""
    report.add_heading("Provenance")
    report.add_table(("Model", "Digest"), [(model.name, model.digest) for model in models])
    origin = f"Trained on {provenance.get('trained_on', 'unrecorded data')}."
    match provenance:
        case {"data_digest": data_digest, "seed": seed, "libraries": dict(versions)}:
            libraries = ", ".join(f"{name} {number}" for name, number in versions.items())
            report.add_paragraph(f"{origin} SHA-256 of the data: {data_digest}.")
            report.add_paragraph(f"Random seed: {seed}. Library versions: {libraries}.")
        case _:  # a published formula
            report.add_paragraph(origin)


def build_run_files(
    kind: str, models: Sequence["Model"], provenance: Mapping[str, Any], details: Mapping[str, Any]
) -> dict[str, str | bytes]:
    """Return `run.json` and each model's code and manifest, by file name.

    `provenance` is stored in every manifest and in `run.json`, and must have the key `simulated`.
    `details` is stored in `run.json` only.
    """
    simulated = provenance["simulated"]
    files: dict[str, str | bytes] = {}
    for model in models:
        metadata = {**model.metadata, **provenance}
        constants = {**model.constants, "SIMULATED": int(simulated)}
        files |= model.generate_files(metadata=metadata, constants=constants)
    model_names = [model.name for model in models]
    files[RUN_FILE] = format_run_json(kind, model_names, simulated, {**provenance, **details})
    return files
