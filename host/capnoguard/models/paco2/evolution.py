"""The paper's genetic algorithm, with fitted weights and a length penalty added to its fitness."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from random import Random
from typing import Any, NamedTuple

import numpy as np

from capnoguard.models.paco2.chromosomes import (
    CONSTANTS,
    OPERATORS,
    Chromosome,
    GenePool,
    cross_chromosomes,
    evaluate_chromosome,
    split_terms,
)
from capnoguard.models.paco2.formula import Formula

POPULATION_SIZE = 1000
SURVIVOR_COUNT = 20
MAX_STALLED_GENERATIONS = 50
MAX_GENE_COUNT = 400
_INITIAL_OPERAND_COUNT_RANGE = (2, 8)
# The gain in log-likelihood that justifies one more gene. A lower value overfits.
_PENALTY_NATS_PER_GENE = 2
# A term is constant if its centred norm is at most this fraction of its mean.
_CONSTANT_TERM_TOLERANCE = 1e-6
# Keeps the normal equations solvable when two terms are algebraically equal.
_RIDGE_PENALTY = 1e-9
_TERM_CACHE_FLOAT_COUNT = 2**23
_ERROR_CACHE_SIZE = 2**16
_FITNESS_CACHE_SIZE = 2**17


class Fitness:
    """The fitness function of the search. Lower is better.

    Fitness is the mean absolute error after least squares has weighted each term, multiplied by a
    length penalty. The search therefore finds only the formula's structure, and need not construct
    coefficients from the constant genes. The penalty is inversely proportional to `gas_count`, the
    number of independent blood gases, so a small dataset gives a short formula.
    """

    def __init__(
        self, measures: Mapping[str, np.ndarray], paco2_mmhg: np.ndarray, gas_count: int
    ) -> None:
        self.measure_names = list(measures)
        constants = {gene: np.float64(value) for gene, value in CONSTANTS.items()}
        self._operands: dict[str, Any] = {**constants, **measures}
        self._paco2_mmhg = paco2_mmhg
        self._centred_paco2_mmhg = paco2_mmhg - paco2_mmhg.mean()
        self._penalty_per_gene = _PENALTY_NATS_PER_GENE / gas_count
        term_cache_size = _TERM_CACHE_FLOAT_COUNT // len(paco2_mmhg)
        self._get_normalized_term = lru_cache(term_cache_size)(self._normalize_term)
        self._get_fitted_error = lru_cache(_ERROR_CACHE_SIZE)(self._compute_fitted_error)

    def __call__(self, chromosome: Chromosome) -> float:
        """Return the fitness, or infinity if an operation is undefined for any breath."""
        try:
            with np.errstate(all="raise"):
                return self._compute_fitness(chromosome)
        except FloatingPointError:
            return math.inf

    def fit_formula(self, chromosome: Chromosome) -> Formula:
        """Return the terms of `chromosome` with least-squares weights, to 6 significant digits."""
        terms = self._find_varying_terms(chromosome)
        columns = [evaluate_chromosome(term, self._operands) for term in terms]
        design_matrix = np.column_stack([*columns, np.ones_like(self._paco2_mmhg)])
        column_scales = np.abs(design_matrix).max(axis=0)
        scaled_weights = np.linalg.lstsq(design_matrix / column_scales, self._paco2_mmhg)[0]
        *weights, constant = [float(f"{weight:.6g}") for weight in scaled_weights / column_scales]
        return Formula(tuple(zip(weights, terms, strict=True)), constant)

    def _compute_fitness(self, chromosome: Chromosome) -> float:
        error_mmhg = self._get_fitted_error(self._find_varying_terms(chromosome))
        return error_mmhg * math.exp(self._penalty_per_gene * len(chromosome))

    def _find_varying_terms(self, chromosome: Chromosome) -> tuple[Chromosome, ...]:
        """Return the distinct terms of `chromosome` that are not constant, in sorted order."""
        terms = set()
        for term in split_terms(chromosome):
            if self._get_normalized_term(term) is not None:
                terms.add(term)
        return tuple(sorted(terms))

    def _normalize_term(self, term: Chromosome) -> np.ndarray | None:
        """Return the values of `term` with zero mean and unit norm, or None if it is constant."""
        values = evaluate_chromosome(term, self._operands)
        mean = values.sum() / values.size  # faster than values.mean()
        centred = values - mean
        norm = math.sqrt(np.dot(centred, centred))
        if norm > _CONSTANT_TERM_TOLERANCE * abs(mean):
            return centred / norm
        return None

    def _compute_fitted_error(self, terms: tuple[Chromosome, ...]) -> float:
        """Return the mean absolute error of the least-squares fit of `terms`, in mmHg."""
        if not terms:
            return math.inf
        term_values = np.array([self._get_normalized_term(term) for term in terms])
        gram_matrix = term_values @ term_values.T
        gram_matrix.flat[:: len(terms) + 1] += _RIDGE_PENALTY  # the diagonal
        weights = np.linalg.solve(gram_matrix, term_values @ self._centred_paco2_mmhg)
        residuals = weights @ term_values - self._centred_paco2_mmhg
        return float(np.abs(residuals).sum()) / len(residuals)


class Generation(NamedTuple):
    survivors: list[Chromosome]  # the fittest first
    best_fitness: float


def evolve_population(
    fitness: Fitness, seed: int, operators: Sequence[str] = tuple(OPERATORS)
) -> Iterator[Generation]:
    """Yield each generation, until `MAX_STALLED_GENERATIONS` in a row bring no improvement."""

    @lru_cache(_FITNESS_CACHE_SIZE)
    def score_chromosome(chromosome: Chromosome) -> float:
        # Differences beyond 7 significant digits are floating-point noise.
        return float(f"{fitness(chromosome):.7g}")

    rng = Random(seed)
    pool = GenePool(fitness.measure_names, operators)
    population = []
    for _ in range(POPULATION_SIZE):
        operand_count = rng.randint(*_INITIAL_OPERAND_COUNT_RANGE)
        population.append(pool.generate_chromosome(operand_count, rng))

    best_fitness = math.inf
    stalled_count = 0
    while stalled_count < MAX_STALLED_GENERATIONS:
        # Keep only the shortest chromosome of each fitness, so that duplicates do not dominate.
        longest_first = sorted(population, key=len, reverse=True)
        shortest = {score_chromosome(chromosome): chromosome for chromosome in longest_first}
        scores = sorted(score for score in shortest if score < math.inf)
        survivors = [shortest[score] for score in scores[:SURVIVOR_COUNT]]
        if scores[0] < best_fitness:
            best_fitness = scores[0]
            stalled_count = 0
        else:
            stalled_count += 1
        yield Generation(survivors, best_fitness)
        population = breed_population(survivors, pool, rng)


def breed_population(
    survivors: Sequence[Chromosome], pool: GenePool, rng: Random
) -> list[Chromosome]:
    """Return the offspring, half by crossover and half by mutation, followed by `survivors`."""
    offspring_count = POPULATION_SIZE - len(survivors)
    offspring: list[Chromosome] = []
    while len(offspring) < offspring_count:
        first, second = rng.choices(survivors, k=2)
        for child in cross_chromosomes(first, second, rng):
            if len(child) <= MAX_GENE_COUNT:
                offspring.append(child)
        offspring.append(pool.mutate_chromosome(first, rng))
        offspring.append(pool.mutate_chromosome(second, rng))
    return [*offspring[:offspring_count], *survivors]
