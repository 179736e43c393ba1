"""The interface between a model kind and the driver of `train` and `evaluate`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

if TYPE_CHECKING:
    from capnoguard.codegen import Model
    from capnoguard.evaluation.report import Report
    from capnoguard.runs import Run

# The type of `Result.figures`: the metrics of one model kind.
Figures = TypeVar("Figures", covariant=True)

COMMON_OPTIONS = ("seed", "repeats", "max_flash", "max_ram", "against")


@dataclass(frozen=True)
class TrainingOptions:
    """The options of `capnoguard train`."""

    seed: int = 0
    repeats: int = 1  # number of validation runs, each with a new split of the patients
    max_flash: int | None = None  # bytes
    max_ram: int | None = None  # bytes
    against: str | Path | None = None  # the baseline of the acceptance test
    # A model kind accepts the options below only if its `extra_options` lists them.
    warning_s: float | None = None
    estimator: Any = None
    inputs: Sequence[str] | None = None
    retune: str | Path | None = None
    abstention: float | None = None


@dataclass(frozen=True)
class TrainingResult(Generic[Figures]):
    """Fitted and validated models, before they are written to a run directory."""

    models: Sequence["Model"]
    trained_on: str  # description of the training data
    simulated: bool
    data_digest: str  # SHA-256 of the training data
    details: Mapping[str, Any]  # stored in run.json
    figures: Figures  # returned as `Result.figures`
    summary: Sequence[str]  # lines that the command prints
    report: "Report"
    predictions_csv: str
    failure: str | None = None  # error message if the acceptance test failed


@dataclass(frozen=True)
class EvaluationResult(Generic[Figures]):
    """The evaluation of a fitted run, before it is written to a directory."""

    run: "Run"
    models: Sequence["Model"]
    simulated: bool  # whether the dataset or the run is
    data_digest: str  # SHA-256 of the dataset
    training_patient_count: int  # of the dataset's patients that the run was trained on
    details: Mapping[str, Any]  # stored in evaluation.json
    figures: Figures  # returned as `Result.figures`
    summary: Sequence[str]  # lines that the command prints
    report: "Report"
    predictions_csv: str
    failure: str | None  # error message if the acceptance test that `against` requested failed


class ModelKind(Protocol):
    """One kind of model. Each model package exports an instance as `KIND`.

    The methods import their implementations lazily, to keep command startup fast.
    """

    dataset_file: str  # the file that a dataset directory of this kind contains
    default_repeats: int = 1
    extra_options: tuple[str, ...] = ()  # accepted in addition to COMMON_OPTIONS
    libraries: tuple[str, ...] = ()  # packages besides numpy whose versions are recorded
    takes_several_datasets: bool = False
    budget_is_per_model: bool = False  # if False, the memory budget limits the models' total

    def train_models(
        self, datasets: Sequence[Path], options: TrainingOptions
    ) -> TrainingResult[Any]:
        """Fit and validate the models on `datasets`, without writing any file."""

    def evaluate_run(
        self, datasets: Sequence[Path], model: str | Path, against: str | Path | None
    ) -> EvaluationResult[Any]:
        """Apply the run `model` to `datasets`, without refitting it or writing any file."""

    def simulate(self, out: str | Path, **size: int) -> object:
        """Write a simulated dataset to `out`. The keywords are `seed` and `patients`."""

    def build_bundled_files(self, sedation_study: Path) -> Mapping[str, str | bytes]:
        """Return the contents of this kind's directory in `generated/`, by file name."""
