"""pH and PCO2 between blood draws (Dong et al., Sci Rep 2022, doi 10.1038/s41598-022-13583-6)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from capnoguard.models.kind import EvaluationResult, ModelKind, TrainingOptions, TrainingResult

DATASET_FILE = "gases.csv"


class BloodGasKind(ModelKind):
    dataset_file = DATASET_FILE
    extra_options: tuple[str, ...] = ("abstention",)
    libraries: tuple[str, ...] = ("scikit-learn",)

    def train_models(
        self, datasets: Sequence[Path], options: TrainingOptions
    ) -> TrainingResult[Any]:
        from capnoguard.models.blood_gas.training import train_models

        return train_models(datasets[0], options)

    def evaluate_run(
        self, datasets: Sequence[Path], model: str | Path, against: str | Path | None
    ) -> EvaluationResult[Any]:
        from capnoguard.models.blood_gas.evaluation import evaluate_run

        return evaluate_run(datasets[0], model, against)

    def simulate(self, out: str | Path, **size: int) -> Path:
        from capnoguard.models.blood_gas.cohort import simulate

        return simulate(out, **size)

    def build_bundled_files(self, sedation_study: Path) -> dict[str, str | bytes]:
        from capnoguard.models.blood_gas.export import build_published_files

        return build_published_files()


KIND: ModelKind = BloodGasKind()
