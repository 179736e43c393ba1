"""The interface of an apnea model. Only a type checker imports this module."""

from array import array
from typing import Protocol

from capno.core.prediction.population import TrainingPopulation


class ApneaModel(Protocol):
    is_faulty: bool  # it should be present, but is missing or failed its checks
    input_count: int  # 0 if the model is absent or faulty; the fields below are then unusable
    feature_indices: bytearray  # for each input, its index in the feature array
    inputs: "array[int]"
    population: TrainingPopulation
    output_scale: int  # the score of a probability of 1
    delays_ms: tuple[int, ...]  # the smart policy's, at evenly spaced probabilities from 0 to 1

    def compute_score(self) -> int:
        """Return the score of `inputs`, or -1 if the model failed."""
