"""Recognize the patients that a run was trained on, without storing their data in the run."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from capnoguard.files import compute_file_digest
from capnoguard.runs import Run

_DIGEST_LENGTH = 12


@dataclass(frozen=True)
class _TrainingRecord:
    """The keys of `details` in `run.json` that identify the training data."""

    data_digest: str = ""
    patient_digests: set[str] | None = None


class PatientIndex:
    """A digest of each row of a dataset, computed from its patient ID and its `measurements`.

    A run stores one digest per training patient. The measurements distinguish different patients
    who have the same ID in two datasets.
    """

    def __init__(self, path: Path, patient_ids: np.ndarray, *measurements: np.ndarray) -> None:
        self.data_digest = compute_file_digest(path)
        self._digests_by_patient: dict[object, set[str]] = {}
        columns = [values.tolist() for values in (patient_ids, *measurements)]
        for row in zip(*columns, strict=True):
            text = ",".join(map(str, row))
            digest = hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_LENGTH]
            self._digests_by_patient.setdefault(row[0], set()).add(digest)

    def list_digests(self, patient_ids: np.ndarray) -> list[str]:
        """Return one digest for each distinct patient in `patient_ids`, sorted."""
        patients = set(patient_ids.tolist())
        return sorted(min(self._digests_by_patient[patient]) for patient in patients)

    def is_training_data(self, run: Run) -> bool:
        """Return whether the dataset is the file that `run` was trained on."""
        return run.parse_details(_TrainingRecord).data_digest == self.data_digest

    def find_training_rows(self, run: Run, patient_ids: np.ndarray) -> np.ndarray:
        """Return a mask of the `patient_ids` that `run` was trained on.

        If the run has no patient digests, only its exact training file is recognized.
        """
        run_digests = run.parse_details(_TrainingRecord).patient_digests
        if run_digests is None:
            return np.full(len(patient_ids), self.is_training_data(run))
        is_trained_on = [
            not run_digests.isdisjoint(self._digests_by_patient[patient])
            for patient in patient_ids.tolist()
        ]
        return np.array(is_trained_on, bool)
