"""The representation of a PaCO2 formula, and the published formula."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from capnoguard.models.paco2.chromosomes import (
    CONSTANTS,
    OPERATORS,
    Chromosome,
    evaluate_chromosome,
)


@dataclass(frozen=True)
class Formula:
    """A constant plus a weighted sum of chromosomes."""

    terms: tuple[tuple[float, Chromosome], ...]  # (weight, chromosome)
    constant: float

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Formula":
        terms = tuple((float(weight), tuple(genes.split())) for weight, genes in stored["terms"])
        return cls(terms, float(stored["constant"]))

    def to_json(self) -> dict[str, Any]:
        return {
            "terms": [[weight, " ".join(genes)] for weight, genes in self.terms],
            "constant": self.constant,
        }

    @property
    def measure_names(self) -> list[str]:
        """The measures that the formula uses, in order of first use."""
        names = []
        for _, chromosome in self.terms:
            for gene in chromosome:
                if gene not in OPERATORS and gene not in CONSTANTS and gene not in names:
                    names.append(gene)
        return names

    def build_expression(
        self,
        measures: Mapping[str, Any],
        make_constant: Callable[[float], Any],
        operators: Mapping[str, Callable[..., Any]],
    ) -> Any:
        """Evaluate the formula over numpy arrays, sympy symbols or m2cgen nodes.

        `make_constant` converts a number to the same type as the values of `measures`.
        """
        constants = {gene: make_constant(value) for gene, value in CONSTANTS.items()}
        operands = {**constants, **measures}
        total = make_constant(self.constant)
        for weight, chromosome in self.terms:
            term = evaluate_chromosome(chromosome, operands, operators)
            weighted_term = operators["*"](make_constant(weight), term)
            total = operators["+"](total, weighted_term)
        return total

    def __call__(self, measures: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return PaCO2 in mmHg, or NaN where an operation is undefined."""
        with np.errstate(all="ignore"):
            paco2_mmhg = self.build_expression(measures, np.float64, OPERATORS)
        return np.where(np.isfinite(paco2_mmhg), paco2_mmhg, np.nan)


PUBLISHED_FORMULA = Formula(
    terms=((0.65, ("petco2_mmhg",)), (-2.75, ("intercept_time_s",))), constant=16.4
)
