"""The risk of hypoxaemia during ERCP under monitored anaesthesia care, predicted beforehand."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from capnoguard.models.kind import EvaluationResult, ModelKind, TrainingOptions, TrainingResult

DATASET_FILE = "procedures.csv"


class HypoxemiaKind(ModelKind):
    dataset_file = DATASET_FILE
    default_repeats = 30
    libraries: tuple[str, ...] = ("scikit-learn",)

    def train_models(
        self, datasets: Sequence[Path], options: TrainingOptions
    ) -> TrainingResult[Any]:
        from capnoguard.models.hypoxemia.training import train_models

        return train_models(datasets[0], options)

    def evaluate_run(
        self, datasets: Sequence[Path], model: str | Path, against: str | Path | None
    ) -> EvaluationResult[Any]:
        from capnoguard.models.hypoxemia.evaluation import evaluate_run

        return evaluate_run(datasets[0], model, against)

    def simulate(self, out: str | Path, **size: int) -> Path:
        from capnoguard.models.hypoxemia.cohort import simulate

        return simulate(out, **size)

    def build_bundled_files(self, sedation_study: Path) -> dict[str, str | bytes]:
        from capnoguard.models.hypoxemia.export import build_published_files

        return build_published_files()


KIND: ModelKind = HypoxemiaKind()
