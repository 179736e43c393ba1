"""The input of the emitters."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from capnoguard.codegen.float_program import FloatProgram
from capnoguard.codegen.program import Program


class ModuleSpec(NamedTuple):
    """The contents of a generated module. Most fields are those of `Model` with the same name."""

    name: str
    program: Program
    optimize: str
    digest: str
    comment_paragraphs: Sequence[str]
    classes: tuple[Any, ...]
    checks: tuple[tuple[tuple[int, ...], Any], ...]
    constants: Mapping[str, Any]
    has_encoder: bool  # whether to generate `encode` and `outside`
    has_predict: bool = False
    float_program: FloatProgram | None = None
