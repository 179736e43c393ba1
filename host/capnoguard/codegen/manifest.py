"""The schema of a model's manifest, NAME.json.

Each version only adds keys that have defaults, so the same types read all of them. A manifest is
written as version 2 unless it needs `float_program`, which version 3 adds.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec

from capnoguard.codegen.features import Curve, Feature
from capnoguard.codegen.floats import to_float32
from capnoguard.errors import InputError
from capnoguard.versioned_json import format_document, read_document

FORMAT = "capnoguard-model"
_VERSION = 3
_VERSION_WITHOUT_FLOAT_PROGRAM = 2
Label = bool | int | float | str
_PositiveNumber = Annotated[int, msgspec.Meta(gt=0)] | Annotated[float, msgspec.Meta(gt=0)]


class StoredFeature(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A `Feature` in a manifest. `cuts` and `edges` are space-separated, to take one line each."""

    name: str
    unit: str
    scale: int | float
    low: int
    high: int
    missing: int | None = None
    offset: int = 0
    curve: Curve = ""
    ranked: bool = False
    cuts: str = ""
    edges: str = ""
    labels: tuple[str, ...] = ()
    covers_between: bool = False
    covers_beyond: bool = False

    @classmethod
    def from_feature(cls, feature: Feature) -> Self:
        fields = feature.non_default_fields
        fields["cuts"] = " ".join(str(cut) for cut in to_float32(feature.cuts))
        fields["edges"] = " ".join(str(edge) for edge in feature.edges)
        return cls(feature.name, feature.unit, feature.scale, feature.low, feature.high, **fields)

    def to_feature(self) -> Feature:
        fields = msgspec.structs.asdict(self)
        cuts = to_float32([float(text) for text in self.cuts.split()])
        fields["cuts"] = tuple(cuts.tolist())
        fields["edges"] = tuple(int(text) for text in self.edges.split())
        return Feature(**fields)


class StoredProof(msgspec.Struct):
    """The statistics of the equivalence check."""

    rows: int
    probes: int
    largest_error: float


class StoredCheck(msgspec.Struct):
    """One self-test vector: integer features and the expected score."""

    features: tuple[int, ...]
    score: int | list[int]


class StoredFloatProgram(msgspec.Struct, forbid_unknown_fields=True):
    """A `FloatProgram`. `integer_program` is empty if it has no integer steps."""

    steps: list[str]
    results: tuple[int, ...]
    integer_program: list[str | list[str]]


class Manifest(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The contents of NAME.json. docs/export.md describes each key."""

    name: str
    digest: str
    output: Literal["probability", "prediction"]
    classes: tuple[Label, ...] = ()
    meaning: str = ""
    notes: tuple[str, ...] = ()
    output_scale: _PositiveNumber
    error_bound: float
    ceiling: float | None = None
    optimize: str
    features: Annotated[list[StoredFeature], msgspec.Meta(min_length=1)]
    proof: StoredProof
    checks: Annotated[list[StoredCheck], msgspec.Meta(min_length=1)]
    constants: dict[str, Any]
    metadata: dict[str, Any]
    program: Annotated[list[str | list[str]], msgspec.Meta(min_length=1)]
    float_program: StoredFloatProgram | None = None

    def to_json(self) -> str:
        # The hook converts numpy scalars in the metadata.
        content = msgspec.to_builtins(self, enc_hook=lambda scalar: scalar.item())
        version = _VERSION if self.float_program else _VERSION_WITHOUT_FLOAT_PROGRAM
        return format_document(FORMAT, version, content)


def read_manifest(path: Path) -> Manifest:
    """Read a manifest. Raise `InputError` if it does not match the schema."""
    try:
        return msgspec.convert(read_document(path, FORMAT, _VERSION), Manifest)
    except msgspec.ValidationError as error:
        raise make_manifest_error(path, error) from error


def make_manifest_error(path: Path | str, cause: Exception) -> InputError:
    """Return the error to raise for the invalid manifest at `path`."""
    return InputError(f"{path}: invalid model manifest ({cause})")
