"""Models that predict whether an apnea will be prolonged, and the alarm delays that use them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from capnoguard.models.kind import EvaluationResult, ModelKind, TrainingOptions, TrainingResult


class Apnea(ModelKind):
    dataset_file = "states.csv"
    default_repeats = 10
    extra_options: tuple[str, ...] = ("warning_s", "estimator", "inputs", "retune")
    libraries: tuple[str, ...] = ("capnoguard", "m2cgen", "scikit-learn", "scipy")
    takes_several_datasets = True
    budget_is_per_model = True

    def train_models(
        self, datasets: Sequence[Path], options: TrainingOptions
    ) -> TrainingResult[Any]:
        from capnoguard.models.apnea.training import train_models

        return train_models(datasets, options)

    def evaluate_run(
        self, datasets: Sequence[Path], model: str | Path, against: str | Path | None
    ) -> EvaluationResult[Any]:
        from capnoguard.models.apnea.validation import evaluate_run

        return evaluate_run(datasets, model, against)

    def simulate(self, out: str | Path, **size: int) -> None:
        from capnoguard.models.apnea.cohort import simulate

        simulate(out, **size)

    def build_bundled_files(self, sedation_study: Path) -> Mapping[str, str | bytes]:
        from capnoguard.models.driver import build_provenance, build_run_files

        options = TrainingOptions(repeats=self.default_repeats, against="timer")
        training = self.train_models([sedation_study], options)
        provenance = build_provenance("apnea", training, options)
        return build_run_files("apnea", training.models, provenance, training.details)


KIND: ModelKind = Apnea()
