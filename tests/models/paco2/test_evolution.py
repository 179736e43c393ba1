import math
from itertools import islice
from random import Random

import numpy as np
import pytest

from capnoguard.models.paco2.chromosomes import (
    BINARY_OPERATORS,
    OPERATORS,
    UNARY_OPERATORS,
    GenePool,
    cross_chromosomes,
    evaluate_chromosome,
    split_terms,
)
from capnoguard.models.paco2.cohort import generate_cohort
from capnoguard.models.paco2.evolution import Fitness, breed_population, evolve_population
from capnoguard.models.paco2.formula import PUBLISHED_FORMULA, Formula
from capnoguard.models.paco2.measures import MEASURES
from capnoguard.models.paco2.report import format_formula

POOL = GenePool(["a", "b"], list(OPERATORS))
VALUES = np.array([1.0, 2.0, 3.0, 5.0])


def parse_chromosome(text):
    return tuple(text.split())


def get_arity(gene):
    if gene in BINARY_OPERATORS:
        return 2
    if gene in UNARY_OPERATORS:
        return 1
    return 0


def is_valid_postfix(chromosome):
    stack_depths = np.cumsum([1 - get_arity(gene) for gene in chromosome])
    return stack_depths.min() >= 1 and stack_depths[-1] == 1


def generate_chromosome(rng):
    return POOL.generate_chromosome(rng.randint(2, 8), rng)


def evolve_formula(cohort, paco2_mmhg, seed):
    measures = {name: cohort[name] for name in MEASURES}
    fitness = Fitness(measures, paco2_mmhg, gas_count=len(paco2_mmhg))
    *_, final_generation = evolve_population(fitness, seed)
    return fitness.fit_formula(final_generation.survivors[0])


def test_evaluation_preserves_operand_order():
    assert evaluate_chromosome(parse_chromosome("a b - b sqrt /"), {"a": 10.0, "b": 4.0}) == 3


def test_split_terms_splits_only_outer_sums():
    terms = split_terms(parse_chromosome("a b * a - b a + log +"))
    assert [" ".join(term) for term in terms] == ["a b *", "a", "b a + log"]


def test_format_formula_simplifies_published_chromosome():
    # The chromosome printed in the paper gives 1.75, although the paper's formula has 0.65.
    chromosome = parse_chromosome(
        "10 5 * 5 5 * 5 * + 10 10 * / pet * 5 5 * 10 * 5 5 * + 10 10 * / time * - "
        "2 2 * 2 * 2 * + 2 2 * 10 / +"
    )
    formula = Formula(terms=((1.0, chromosome),), constant=0.0)
    assert format_formula(formula) == "PaCO2 = 1.75*pet - 2.75*time + 16.4"


def test_crossover_preserves_genes_and_validity():
    rng = Random(0)
    for _ in range(500):
        first = generate_chromosome(rng)
        second = generate_chromosome(rng)
        first_child, second_child = cross_chromosomes(first, second, rng)
        assert first[-1] in OPERATORS
        assert all(map(is_valid_postfix, (first, first_child, second_child)))
        assert sorted(first_child + second_child) == sorted(first + second)


def test_mutation_replaces_one_gene_with_same_arity():
    rng = Random(0)
    total_change_count = 0
    for _ in range(500):
        original = generate_chromosome(rng)
        mutant = POOL.mutate_chromosome(original, rng)
        assert list(map(get_arity, mutant)) == list(map(get_arity, original))
        change_count = sum(old != new for old, new in zip(original, mutant, strict=True))
        assert change_count <= 1
        total_change_count += change_count
    assert total_change_count > 300


def test_population_has_980_offspring_and_20_survivors():
    fitness = Fitness({"a": VALUES, "b": VALUES**2}, np.cos(VALUES), gas_count=4)
    survivors = next(evolve_population(fitness, seed=0)).survivors
    population = breed_population(survivors, POOL, Random(0))
    assert len(population) == 1000
    assert population[980:] == survivors


@pytest.mark.parametrize("term", ["a a a - /", "a 2 - sqrt", "a 1 - log", "a 10 * 10 * 10 * exp"])
def test_undefined_operation_has_infinite_fitness(term):
    fitness = Fitness({"a": VALUES}, VALUES, gas_count=4)
    assert fitness(parse_chromosome(f"a {term} +")) == math.inf


def test_search_finds_exact_formula_and_stops():
    a, b = np.random.default_rng(0).uniform(1, 9, (2, 30))
    fitness = Fitness({"a": a, "b": b}, 2 * a / b + 5, gas_count=30)
    generations = list(evolve_population(fitness, seed=0))
    history = [generation.best_fitness for generation in generations]
    assert history == sorted(history, reverse=True)
    assert history[-1] < 1e-6
    stalled_count = history.count(history[-1]) - 1
    assert stalled_count == 50
    formula = fitness.fit_formula(generations[-1].survivors[0])
    assert format_formula(formula) == "PaCO2 = 2.0*a/b + 5.0"


def test_search_is_deterministic():
    def run_three_generations():
        fitness = Fitness({"a": VALUES}, VALUES**3, gas_count=4)
        return list(islice(evolve_population(fitness, seed=4), 3))

    assert run_three_generations() == run_three_generations()


@pytest.mark.slow
@pytest.mark.parametrize("noise_sd_mmhg", [3.7, 1])
def test_search_reaches_noise_floor_on_9_of_10_seeds(noise_sd_mmhg):
    error_ratios = []
    for seed in range(10):
        training = generate_cohort(seed, 400, 1, noise_sd_mmhg)
        test = generate_cohort(seed + 100, 2000, 1, noise_sd_mmhg)
        formula = evolve_formula(training, training["measured_paco2_mmhg"], seed)
        error_mmhg = np.abs(formula(test) - test["measured_paco2_mmhg"]).mean()
        noise_floor_mmhg = np.abs(PUBLISHED_FORMULA(test) - test["measured_paco2_mmhg"]).mean()
        error_ratios.append(error_mmhg / noise_floor_mmhg)
    assert sum(ratio <= 1.05 for ratio in error_ratios) >= 9, error_ratios


def test_search_finds_nonlinear_relation():
    def compute_true_paco2(cohort):
        nonlinear_term = 8 * cohort["phase3_slope_mmhg_s"] / cohort["inspiratory_time_s"]
        return 0.6 * cohort["petco2_mmhg"] + nonlinear_term

    training = generate_cohort(0, 400, breaths_per_patient=1, noise_sd_mmhg=1)
    test = generate_cohort(1, 400, breaths_per_patient=1)
    noise_mmhg = training["measured_paco2_mmhg"] - PUBLISHED_FORMULA(training)
    formula = evolve_formula(training, compute_true_paco2(training) + noise_mmhg, seed=0)
    assert np.abs(formula(test) - compute_true_paco2(test)).mean() < 0.3
