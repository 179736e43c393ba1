"""Arterial CO2 from the shape of one breath (Engoren et al., Chest 2005;127:579-584)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from capnoguard.models.kind import EvaluationResult, ModelKind, TrainingOptions, TrainingResult

DATASET_FILE = "breaths.csv"


class Paco2Kind(ModelKind):
    dataset_file = DATASET_FILE

    def train_models(
        self, datasets: Sequence[Path], options: TrainingOptions
    ) -> TrainingResult[Any]:
        from capnoguard.models.paco2.training import train_models

        return train_models(datasets[0], options)

    def evaluate_run(
        self, datasets: Sequence[Path], model: str | Path, against: str | Path | None
    ) -> EvaluationResult[Any]:
        from capnoguard.models.paco2.evaluation import evaluate_run

        return evaluate_run(datasets[0], model, against)

    def simulate(self, out: str | Path, **size: int) -> Path:
        from capnoguard.models.paco2.cohort import simulate

        return simulate(out, **size)

    def build_bundled_files(self, sedation_study: Path) -> dict[str, str | bytes]:
        from capnoguard.models.paco2.export import build_published_files

        return build_published_files()


KIND: ModelKind = Paco2Kind()
