"""Chromosomes of the genetic algorithm, and the operations on them.

A chromosome is an expression in postfix notation, such as ("petco2_mmhg", "5", "+"). Each gene is
a measure name, a constant or an operator.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Any, TypeVar

import numpy as np

Chromosome = tuple[str, ...]
Value = TypeVar("Value")

CONSTANTS = {"1": 1.0, "2": 2.0, "5": 5.0, "10": 10.0}
UNARY_OPERATORS = {"sin": np.sin, "cos": np.cos, "log": np.log, "exp": np.exp, "sqrt": np.sqrt}
BINARY_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
OPERATORS: dict[str, Callable[..., Any]] = {**UNARY_OPERATORS, **BINARY_OPERATORS}

_UNARY_PROBABILITY = 0.15  # that a random subtree ends with a unary operator


def evaluate_chromosome(
    chromosome: Chromosome,
    operands: Mapping[str, Value],
    operators: Mapping[str, Callable[..., Value]] = OPERATORS,
) -> Value:
    """Evaluate `chromosome` on a stack machine.

    With symbolic `operands` and `operators`, the result is an expression instead of a number.
    """
    stack: list[Value] = []
    for gene in chromosome:
        if gene in BINARY_OPERATORS:
            right = stack.pop()
            stack[-1] = operators[gene](stack[-1], right)
        elif gene in UNARY_OPERATORS:
            stack[-1] = operators[gene](stack[-1])
        else:
            stack.append(operands[gene])
    (result,) = stack
    return result


def find_subtree_start(chromosome: Chromosome, end: int) -> int:
    """Return the index `start` for which `chromosome[start:end]` is one complete expression."""
    start = end
    missing_operand_count = 1
    while missing_operand_count:
        start -= 1
        if chromosome[start] in BINARY_OPERATORS:
            missing_operand_count += 1
        elif chromosome[start] not in UNARY_OPERATORS:
            missing_operand_count -= 1
    return start


def split_terms(chromosome: Chromosome) -> list[Chromosome]:
    """Return the subtrees that the outermost additions and subtractions combine."""
    if chromosome[-1] not in ("+", "-"):
        return [chromosome]
    right_start = find_subtree_start(chromosome, len(chromosome) - 1)
    return split_terms(chromosome[:right_start]) + split_terms(chromosome[right_start:-1])


def cross_chromosomes(
    first: Chromosome, second: Chromosome, rng: Random
) -> tuple[Chromosome, Chromosome]:
    """Return the two offspring of swapping a random subtree of `first` with one of `second`."""
    first_end = rng.randrange(len(first)) + 1
    second_end = rng.randrange(len(second)) + 1
    first_start = find_subtree_start(first, first_end)
    second_start = find_subtree_start(second, second_end)
    return (
        first[:first_start] + second[second_start:second_end] + first[first_end:],
        second[:second_start] + first[first_start:first_end] + second[second_end:],
    )


class GenePool:
    """The genes that are available to a search."""

    def __init__(self, measure_names: Sequence[str], operators: Sequence[str]) -> None:
        self._operands = [*measure_names, *CONSTANTS]
        self._unary_operators = [gene for gene in operators if gene in UNARY_OPERATORS]
        self._binary_operators = [gene for gene in operators if gene in BINARY_OPERATORS]

    def generate_chromosome(self, operand_count: int, rng: Random) -> Chromosome:
        """Return a random chromosome with `operand_count` operands."""
        if operand_count == 1:
            genes = [rng.choice(self._operands)]
        else:
            left_count = rng.randrange(1, operand_count)
            left = self.generate_chromosome(left_count, rng)
            right = self.generate_chromosome(operand_count - left_count, rng)
            genes = [*left, *right, rng.choice(self._binary_operators)]
        if self._unary_operators and rng.random() < _UNARY_PROBABILITY:
            genes.append(rng.choice(self._unary_operators))
        return tuple(genes)

    def mutate_chromosome(self, chromosome: Chromosome, rng: Random) -> Chromosome:
        """Return `chromosome` with one gene replaced by a random gene of the same arity."""
        index = rng.randrange(len(chromosome))
        if chromosome[index] in BINARY_OPERATORS:
            replacements = self._binary_operators
        elif chromosome[index] in UNARY_OPERATORS:
            replacements = self._unary_operators
        else:
            replacements = self._operands
        return (*chromosome[:index], rng.choice(replacements), *chromosome[index + 1 :])
