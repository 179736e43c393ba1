"""Split the patients, evolve a PaCO2 formula on the training group, and test it on the rest."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from capnoguard.codegen import Model
from capnoguard.errors import CheckFailed, InputError
from capnoguard.evaluation.agreement import Agreement
from capnoguard.evaluation.folds import assign_patient_folds
from capnoguard.models.advisory.datasets import Columns
from capnoguard.models.advisory.estimates import Ranges
from capnoguard.models.paco2.chromosomes import OPERATORS
from capnoguard.models.paco2.dataset import BreathDataset
from capnoguard.models.paco2.evolution import Fitness, evolve_population
from capnoguard.models.paco2.export import build_device_model
from capnoguard.models.paco2.formula import PUBLISHED_FORMULA, Formula
from capnoguard.models.paco2.measures import MEASURES, quantize_measures
from capnoguard.models.paco2.prediction import estimate_paco2

# The estimation methods that are compared.
EVOLVED = "evolved"
EVALUATED = "evaluated"  # the run that `evaluate` was given, after withholding
PETCO2 = "petco2"
PUBLISHED = "published"

FALLBACK_OPERATORS = ("+", "-", "*")  # the device can compute these over any range
_SEARCH_COUNT = 3
# The paper has 400 training breaths and 160 test breaths, a ratio of 5:2.
_FOLD_COUNT = 7
_TRAINING_FOLD_COUNT = 5

_log = logging.getLogger(__name__)


class Rejection(NamedTuple):
    """A formula that the device cannot compute."""

    formula: Formula
    reason: str


@dataclass(frozen=True)
class SplitResult:
    """The result of one train/test split. Each array has one element per breath."""

    is_test: np.ndarray
    formula: Formula
    ranges: Ranges
    device_model: Model
    rejection: Rejection | None
    errors_mmhg: Columns  # estimated minus measured, by method; NaN where there is no estimate

    @property
    def has_all_estimates(self) -> np.ndarray:
        """A mask of the breaths that have an estimate from every method."""
        errors_by_method = np.array(list(self.errors_mmhg.values()))
        return np.isfinite(errors_by_method.sum(axis=0))

    @property
    def is_scored(self) -> np.ndarray:
        """A mask of the test breaths on which the methods are compared."""
        return self.is_test & self.has_all_estimates

    def compute_agreements(self) -> dict[str, Agreement]:
        """Return each method's agreement with the measured PaCO2 on the test group."""
        return {
            method: Agreement.from_errors(errors[self.is_scored])
            for method, errors in self.errors_mmhg.items()
        }


def select_test_group(breaths: BreathDataset, seed: int, repeat: int) -> np.ndarray:
    """Return a mask of the breaths of a random two sevenths of the patients."""
    folds = assign_patient_folds(breaths.patient_ids, seed, repeat, fold_count=_FOLD_COUNT)
    return folds >= _TRAINING_FOLD_COUNT


def run_split(breaths: BreathDataset, seed: int, repeat: int) -> SplitResult:
    """Train and test on split number `repeat`. Raise `InputError` if the data is constant."""
    is_training = ~select_test_group(breaths, seed, repeat)
    measures = breaths.select_varying_measures(is_training)
    if not measures:
        names = ", ".join(breaths.measures)
        raise InputError(f"cannot train: every measure ({names}) is constant in the training group")
    paco2_mmhg = breaths.paco2_mmhg[is_training]
    if np.ptp(paco2_mmhg) == 0:
        raise InputError(f"cannot train: paco2_mmhg is {paco2_mmhg[0]:g} in every training row")
    ranges = {name: _compute_input_range(name, values) for name, values in measures.items()}

    gases = set(zip(breaths.patient_ids[is_training], paco2_mmhg, strict=True))
    fitness = Fitness(measures, paco2_mmhg, gas_count=len(gases))
    _log.info("evolving a formula on %d breaths", len(paco2_mmhg))
    formula = _search_formula(fitness, seed, tuple(OPERATORS))
    rejection = None
    try:
        device_model = build_device_model(formula, ranges)
    except (InputError, CheckFailed) as error:
        rejection = Rejection(formula, str(error))
        _log.info("repeating the search with the operators %s", " ".join(FALLBACK_OPERATORS))
        formula = _search_formula(fitness, seed, FALLBACK_OPERATORS)
        device_model = build_device_model(formula, ranges)

    errors_mmhg = compute_errors(
        breaths, EVOLVED, estimate_paco2(formula, ranges, breaths.measures)
    )
    return SplitResult(~is_training, formula, ranges, device_model, rejection, errors_mmhg)


def _search_formula(fitness: Fitness, seed: int, operators: Sequence[str]) -> Formula:
    """Return the best formula of `_SEARCH_COUNT` independent searches."""
    # The searches run in one process, because they share the caches of `fitness` and each takes
    # less time than starting a worker.
    final_generations = []
    for search_index in range(_SEARCH_COUNT):
        search_seed = seed * _SEARCH_COUNT + search_index
        generations = list(evolve_population(fitness, search_seed, operators))
        final_generations.append(generations[-1])
    best = min(final_generations, key=lambda generation: generation.best_fitness)
    return fitness.fit_formula(best.survivors[0])


def estimate_baselines(breaths: BreathDataset) -> Columns:
    """Return uncorrected PetCO2 and, if its measures are known, the published formula's estimates.

    Nothing is withheld, so that a formula can be compared with both in hypercapnia too.
    """
    estimates = {PETCO2: breaths.measures["petco2_mmhg"]}
    if all(name in breaths.measures for name in PUBLISHED_FORMULA.measure_names):
        estimates[PUBLISHED] = PUBLISHED_FORMULA(breaths.measures)
    return estimates


def compute_errors(breaths: BreathDataset, method: str, estimates_mmhg: np.ndarray) -> Columns:
    """Return estimated minus measured PaCO2 for `method` and the baselines, in mmHg."""
    estimates = {method: estimates_mmhg, **estimate_baselines(breaths)}
    return {name: values - breaths.paco2_mmhg for name, values in estimates.items()}


def _compute_input_range(name: str, values: np.ndarray) -> tuple[float, float]:
    """Return the range of the training `values`, extended by half its width on each side.

    An evolved formula is not validated for extrapolation beyond this range.
    """
    margin = np.ptp(values) / 2
    lower_limit = MEASURES[name].minimum
    if values.min() > 0:
        lower_limit = values.min() / 2  # excludes zero, where division and log are undefined
    bounds = np.array([values.min() - margin, values.max() + margin])
    bounds = bounds.clip(lower_limit, MEASURES[name].maximum)
    minimum, maximum = quantize_measures({name: bounds})[name]
    return float(minimum), float(maximum)
