"""Compare the PaCO2 genetic algorithm with gplearn, by CPU time to reach the noise floor.

The data is simulated from the published formula, whose error is the noise floor: 400 breaths of 11
measures, each with its own blood gas. Every search uses one core and a population of 1,000. After
each generation, its best formula is tested on held-out breaths against a target of 5 % above the
noise floor.
"""

import argparse
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from gplearn.genetic import SymbolicRegressor
from sklearn.preprocessing import StandardScaler

from capnoguard.models.advisory.datasets import Columns
from capnoguard.models.paco2.chromosomes import Chromosome, evaluate_chromosome
from capnoguard.models.paco2.cohort import generate_cohort
from capnoguard.models.paco2.dataset import PACO2_COLUMN
from capnoguard.models.paco2.evolution import POPULATION_SIZE, Fitness, evolve_population
from capnoguard.models.paco2.formula import PUBLISHED_FORMULA, Formula
from capnoguard.models.paco2.measures import MEASURES

TARGET_ERROR_RATIO = 1.05
TEST_SEED_OFFSET = 1000
TEST_GAS_COUNT = 4000

Predictor = Callable[[Columns], np.ndarray]
Search = Iterator[Predictor]  # the best formula after each generation


class Workload(NamedTuple):
    gas_count: int
    breaths_per_gas: int
    noise_sd_mmhg: float

    def generate_cohorts(self, seed: int) -> tuple[Columns, Columns]:
        """Return a training cohort and an independent test cohort."""
        parameters = (self.breaths_per_gas, self.noise_sd_mmhg)
        training = generate_cohort(seed, self.gas_count, *parameters)
        test = generate_cohort(TEST_SEED_OFFSET + seed, TEST_GAS_COUNT, *parameters)
        return training, test


TIMED_WORKLOADS = (Workload(400, 1, 3.7), Workload(400, 1, 1))
COMPLETE_WORKLOADS = (*TIMED_WORKLOADS, Workload(400, 5, 3.7), Workload(83, 5, 3.7))


class PaperFitness(Fitness):
    """The paper's fitness: the mean absolute error of the chromosome, without fitted weights."""

    def _compute_fitness(self, chromosome: Chromosome) -> float:
        errors_mmhg = evaluate_chromosome(chromosome, self._operands) - self._paco2_mmhg
        return float(np.abs(errors_mmhg).mean())

    def fit_formula(self, chromosome: Chromosome) -> Formula:
        return Formula(terms=((1.0, chromosome),), constant=0.0)


def create_fitness(fitness_class: type[Fitness], cohort: Columns) -> Fitness:
    measures = {name: cohort[name] for name in MEASURES}
    return fitness_class(measures, cohort[PACO2_COLUMN.name], len(set(cohort["patient"])))


def search_with_fitness(fitness: Fitness, seed: int) -> Search:
    for generation in evolve_population(fitness, seed):
        yield fitness.fit_formula(generation.survivors[0])


def search_with_capnoguard(cohort: Columns, seed: int) -> Search:
    return search_with_fitness(create_fitness(Fitness, cohort), seed)


def search_with_paper_fitness(cohort: Columns, seed: int) -> Search:
    return search_with_fitness(create_fitness(PaperFitness, cohort), seed)


def search_with_gplearn(cohort: Columns, seed: int) -> Search:
    """Run gplearn with its defaults on standardized data, where it succeeds most often."""
    regressor = SymbolicRegressor(
        population_size=POPULATION_SIZE, warm_start=True, random_state=seed
    )
    scaler = StandardScaler()
    inputs = scaler.fit_transform(build_matrix(cohort))
    paco2_mmhg = cohort[PACO2_COLUMN.name]
    targets = (paco2_mmhg - paco2_mmhg.mean()) / paco2_mmhg.std()

    def predict_paco2(columns: Columns) -> np.ndarray:
        outputs = regressor.predict(scaler.transform(build_matrix(columns)))
        return outputs * paco2_mmhg.std() + paco2_mmhg.mean()

    for generation_count in itertools.count(1):
        regressor.set_params(generations=generation_count)
        regressor.fit(inputs, targets)
        yield predict_paco2


SEARCHES = {
    "capnoguard": search_with_capnoguard,
    "the paper's fitness": search_with_paper_fitness,
    "gplearn": search_with_gplearn,
}


def build_matrix(cohort: Columns) -> np.ndarray:
    return np.column_stack([cohort[name] for name in MEASURES])


def compute_error_ratio(predictor: Predictor, test: Columns) -> float:
    """Return the mean absolute error of `predictor` divided by the noise floor."""
    paco2_mmhg = test[PACO2_COLUMN.name]
    noise_floor_mmhg = np.abs(PUBLISHED_FORMULA(test) - paco2_mmhg).mean()
    return float(np.abs(predictor(test) - paco2_mmhg).mean() / noise_floor_mmhg)


def measure_time_to_target(search: Search, test: Columns, timeout_s: float) -> tuple[float, bool]:
    """Return the search's CPU seconds, excluding the tests, and whether it reached the target."""
    elapsed_s = 0.0
    start_s = time.process_time()
    for predictor in search:
        elapsed_s += time.process_time() - start_s
        if compute_error_ratio(predictor, test) <= TARGET_ERROR_RATIO:
            return elapsed_s, True
        if elapsed_s > timeout_s:
            break
        start_s = time.process_time()
    return elapsed_s, False


def run_complete_search(workload: Workload, seed: int) -> tuple[float, float, float]:
    """Return a complete search's error ratio, the oracle's error ratio and the search's CPU time.

    The oracle is least squares on the two measures of the true formula.
    """
    training, test = workload.generate_cohorts(seed)
    start_s = time.process_time()
    *_, formula = search_with_capnoguard(training, seed)
    elapsed_s = time.process_time() - start_s
    true_chromosome = (*PUBLISHED_FORMULA.measure_names, "+")
    oracle = create_fitness(Fitness, training).fit_formula(true_chromosome)
    return compute_error_ratio(formula, test), compute_error_ratio(oracle, test), elapsed_s


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print_row(*["---"] * len(names))


def print_time_to_target(seeds: Sequence[int], timeout_s: float) -> None:
    print_header("Noise, mmHg", "Search", "Seeds that reached the target", "Median CPU s")
    for workload in TIMED_WORKLOADS:
        for name, start_search in SEARCHES.items():
            times_s = []
            success_count = 0
            for seed in seeds:
                training, test = workload.generate_cohorts(seed)
                search = start_search(training, seed)
                elapsed_s, reached_target = measure_time_to_target(search, test, timeout_s)
                times_s.append(elapsed_s)
                success_count += reached_target
            median = f"{np.median(times_s):.3g}"
            if success_count <= len(seeds) / 2:
                median = f"over {median}"
            print_row(workload.noise_sd_mmhg, name, f"{success_count} of {len(seeds)}", median)


def print_complete_searches(seeds: Sequence[int]) -> None:
    print("\ncapnoguard, run to its own stopping rule without the held-out breaths:\n")
    print_header(
        "Gases",
        "Breaths per gas",
        "Noise, mmHg",
        "Within 5 %",
        "Worst excess error",
        "Median CPU s",
        "Oracle within 5 %",
    )
    for workload in COMPLETE_WORKLOADS:
        results = [run_complete_search(workload, seed) for seed in seeds]
        ratios, oracle_ratios, times_s = np.transpose(results)
        print_row(
            *workload,
            f"{(ratios <= TARGET_ERROR_RATIO).sum()} of {len(seeds)}",
            f"{ratios.max() - 1:.1%}",
            f"{np.median(times_s):.2f}",
            f"{(oracle_ratios <= TARGET_ERROR_RATIO).sum()} of {len(seeds)}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10, help="number of seeds")
    parser.add_argument("--limit-s", type=float, default=5, help="CPU time limit of one search")
    arguments = parser.parse_args()
    seeds = range(arguments.seeds)
    print_time_to_target(seeds, arguments.limit_s)
    print_complete_searches(seeds)


if __name__ == "__main__":
    main()
