"""The converted integer model: scoring, code generation, saving and loading."""

import contextlib
import dataclasses
import hashlib
import json
import keyword
import logging
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from capnoguard.codegen.cost import Cost, estimate_cost
from capnoguard.codegen.emitters.header_comment import quote_for_comment
from capnoguard.codegen.emitters.module_spec import ModuleSpec
from capnoguard.codegen.emitters.sources import (
    generate_c_header,
    generate_c_source,
    generate_python_source,
)
from capnoguard.codegen.equivalence import (
    EquivalenceResult,
    verify_float_source,
    verify_python_source,
)
from capnoguard.codegen.features import Feature, encode_rows
from capnoguard.codegen.float_program import FloatProgram, parse_float_listing
from capnoguard.codegen.limits import LOG_LINK_HEADROOM
from capnoguard.codegen.manifest import (
    Label,
    Manifest,
    StoredCheck,
    StoredFeature,
    StoredFloatProgram,
    StoredProof,
    make_manifest_error,
    read_manifest,
)
from capnoguard.codegen.mpy import ARCHITECTURES, compile_mpy
from capnoguard.codegen.program import Program, parse_listing
from capnoguard.codegen.rows import check_missing_values, convert_feature_rows
from capnoguard.errors import InputError
from capnoguard.files import write_output

OPTIMIZATION_MODES = ("size", "speed")
_RESERVED_CONSTANT_NAMES = re.compile(
    r"FEATURES|FEATURE_COUNT|CLASSES|CLASS_COUNT|OUTPUT_SCALE|DIGEST|CHECKS|CHECK_\w+|TABLE(_SUM)?"
)
# Above this size, bytecode in speed mode is fast enough and needs a quarter of the heap.
_MAX_SPEED_MODE_VIPER_BYTES = 32 * 1024
_MAX_IDENTIFIER_LENGTH = 64
_MAX_NAMES_IN_WARNING = 5

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Model:
    """An integer program that has passed the equivalence check against its estimator.

    Attributes:
        probability: Whether the result is a probability.
        proof: The result of the equivalence check.
        check_rows: Synthetic integer inputs for the self-test that the device runs at boot.
        optimize: One of `OPTIMIZATION_MODES`.
        metadata: Trainer-supplied values, stored in the manifest only.
        constants: Trainer-supplied values, stored in the manifest and in the generated code.
        meaning: What the result is, such as "arterial CO2 in mmHg". Optional.
        notes: Caveats that are printed on export and in the header comment.
        float_program: What `predict` computes if the model does arithmetic on raw values. If it is
            None, `predict` uses the integer program.
    """

    name: str
    program: Program = field(repr=False)
    probability: bool
    proof: EquivalenceResult
    check_rows: tuple[tuple[int, ...], ...] = field(repr=False)
    optimize: str = "size"
    metadata: Mapping[str, Any] = field(default_factory=dict, repr=False)
    constants: Mapping[str, Any] = field(default_factory=dict, repr=False)
    classes: tuple[Label, ...] = ()
    meaning: str = ""
    notes: tuple[str, ...] = field(default=(), repr=False)
    float_program: FloatProgram | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.name != make_identifier(self.name):
            raise InputError(
                f"name={self.name!r} must be an identifier in both Python and C, "
                f"such as {make_identifier(self.name)!r}"
            )
        if self.optimize not in OPTIMIZATION_MODES:
            raise InputError(f"optimize must be 'size' or 'speed', not {self.optimize!r}")
        expected_count = len(self.classes) if len(self.classes) > 2 else 1
        if len(self.program.results) != expected_count:
            raise InputError(
                f"the program has {len(self.program.results)} results, but "
                f"classes={list(self.classes)} requires {expected_count}"
            )
        if self.float_program:
            self.float_program.validate(len(self.features), expected_count)
        constants = {
            name: _normalize_constant(name, value) for name, value in self.constants.items()
        }
        labels = tuple(label if isinstance(label, Label) else str(label) for label in self.classes)
        object.__setattr__(self, "constants", constants)
        object.__setattr__(self, "classes", labels)

    @property
    def features(self) -> tuple[Feature, ...]:
        return self.program.features

    @property
    def output_scale(self) -> float:
        return self.program.output_scale

    @property
    def error_bound(self) -> float:
        return self.proof.error_bound

    @property
    def is_simulated(self) -> bool:
        return bool(self.constants.get("SIMULATED"))

    @property
    def can_saturate(self) -> bool:
        """Whether the score of a model with a log link can reach its ceiling."""
        ceiling = self.proof.ceiling
        return ceiling is not None and self.program.result.high >= ceiling * self.output_scale

    @property
    def notices(self) -> list[str]:
        """`notes`, preceded by a warning if the model was trained on simulated data."""
        if self.is_simulated:
            return ["Trained on simulated data: for demonstration only.", *self.notes]
        return list(self.notes)

    @property
    def summary(self) -> str:
        """Sentences that state the meaning of the score and its error bound."""
        subject = "scores[i]" if len(self.classes) > 2 else "score"
        meaning = self.meaning or self._describe_result()
        definition = f"{subject} / {self.output_scale} is {meaning}."
        ceiling = self.proof.ceiling
        max_score = self.program.result.high
        if not (ceiling and self.can_saturate):
            return f"{definition} Error bound: {self.error_bound:g}."
        return (
            f"{definition} Error bound: {self.error_bound / LOG_LINK_HEADROOM:.3g} for predictions "
            f"up to {ceiling / LOG_LINK_HEADROOM:.4g}, and proportional to the prediction above "
            f"that. The score saturates at {max_score}, which means {ceiling:.6g} or more."
        )

    @cached_property
    def digest(self) -> str:
        """A hash of what the model computes, independent of optimization mode and language."""
        features = [
            [
                feature.name,
                feature.unit,
                feature.scale,
                feature.low,
                feature.high,
                *feature.non_default_fields.items(),
            ]
            for feature in self.features
        ]
        parts = [features, self.output_scale, self.program.format_listing()]
        if self.float_program:
            parts.append(msgspec.to_builtins(self._store_float_program()))
        content = json.dumps(parts)
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    @cached_property
    def checks(self) -> tuple[tuple[tuple[int, ...], Any], ...]:
        """The self-test vectors: each of `check_rows` with its expected score."""
        scores = self.score(self.check_rows).tolist()
        return tuple(zip(self.check_rows, scores, strict=True))

    def integers(self, rows: Any) -> np.ndarray:
        """Quantize `rows`, in natural units, as the generated `encode` function does.

        The columns of a data frame are selected by feature name. Raise `InputError` for a NaN in a
        feature that has no encoding for it.
        """
        array = convert_feature_rows(rows, self.features, self.program.unused_features)
        check_missing_values(array, self.features)
        return encode_rows(self.features, array)

    def outside(self, rows: Any) -> np.ndarray:
        """Return a boolean for each value in `rows`: True if the error bound does not cover it."""
        array = convert_feature_rows(rows, self.features, self.program.unused_features)
        masks = [
            feature.find_uncovered(column)
            for feature, column in zip(self.features, array.T, strict=True)
        ]
        return np.column_stack(masks)

    def score(self, integer_rows: Any) -> np.ndarray:
        """Return the device's integer result for each row of quantized features."""
        return self.program.score(integer_rows)

    def predict(self, rows: Any) -> np.ndarray:
        """Return what the generated `predict` function gives for `rows`, in natural units.

        Log a warning if the error bound does not cover a row, or if a prediction saturates.
        """
        if self.float_program:
            array = convert_feature_rows(rows, self.features, self.program.unused_features)
            check_missing_values(array, self.features)
            columns = self.float_program.predict(array.astype(float))
            return columns if len(self.classes) > 2 else columns[:, 0]
        predictions = self.score(self.integers(rows)) / self.output_scale
        uncovered = self.outside(rows)
        if uncovered.any():
            indices = np.flatnonzero(uncovered.any(axis=0))[:_MAX_NAMES_IN_WARNING]
            _log.warning(
                "%s: the error bound does not cover %d of the rows: values of %s are out of range "
                "or finer than the quantization step",
                self.name,
                uncovered.any(axis=1).sum(),
                ", ".join(repr(self.features[index].name) for index in indices),
            )
        if self.proof.ceiling and (predictions >= self.proof.ceiling).any():
            _log.warning("%s: a prediction saturates at %g", self.name, self.proof.ceiling)
        return predictions

    def build_module_spec(self, encode: bool = False, predict: bool = True) -> ModuleSpec:
        """Collect the emitters' input.

        `encode` adds the functions that take values in natural units: `encode`, `outside` and, if
        `predict` is set, `predict`.
        """
        has_predict = encode and predict
        return ModuleSpec(
            name=self.name,
            program=self.program,
            optimize=self.optimize,
            digest=self.digest,
            comment_paragraphs=[*self.notices, "", self.summary],
            classes=self.classes,
            checks=self.checks,
            constants=self.constants,
            has_encoder=encode,
            has_predict=has_predict,
            float_program=self.float_program if has_predict else None,
        )

    def generate_python(self, viper: bool = False, encode: bool = False) -> str:
        """Return the module's Python source.

        `encode` is off by default because the firmware computes the integer features itself.
        """
        return generate_python_source(self.build_module_spec(encode), viper)

    def compile_mpy(self, arch: str | None = None, encode: bool = False) -> bytes:
        """Return the `.mpy` file: viper machine code for `arch` if possible, else bytecode."""
        filename = f"{self.name}.py"
        if arch in ARCHITECTURES:
            viper_source = self.generate_python(viper=True, encode=encode)
            # Viper limits the number of local variables and the length of a jump.
            with contextlib.suppress(InputError):
                return compile_mpy(viper_source, filename, arch)
        return compile_mpy(self.generate_python(encode=encode), filename)

    def cost(
        self, optimize: str | None = None, arch: str | None = "armv6m", encode: bool = False
    ) -> Cost:
        """Estimate the resource use on a 32-bit MicroPython, by default a Raspberry Pi Pico."""
        model = self.copy_with(optimize)
        return estimate_cost(model.build_module_spec(encode), model.compile_mpy(arch, encode))

    def copy_with(
        self,
        optimize: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        constants: Mapping[str, Any] | None = None,
        meaning: str | None = None,
    ) -> "Model":
        """Return the model with each argument that is not None replacing the field of its name."""
        arguments: dict[str, Any] = {
            "optimize": optimize,
            "metadata": metadata,
            "constants": constants,
            "meaning": meaning,
        }
        changes = {name: value for name, value in arguments.items() if value is not None}
        if not changes:
            return self  # keeps the cached digest and checks
        return dataclasses.replace(self, **changes)

    def generate_files(
        self,
        optimize: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        constants: Mapping[str, Any] | None = None,
        encode: bool = True,
        predict: bool = False,
    ) -> dict[str, str | bytes]:
        """Return the contents of NAME.py, NAME.c, NAME.h and NAME.json, by file name.

        `predict` is off by default because a run's files are for the firmware, which calls `score`.
        Raise `CheckFailed` if the generated Python disagrees with the program.
        """
        model = self.copy_with(optimize, metadata, constants)
        spec = model.build_module_spec(encode, predict)
        python_source = generate_python_source(spec)
        if spec.float_program:
            columns = zip(model.features, np.transpose(model.check_rows), strict=True)
            rows = np.column_stack([feature.dequantize(column) for feature, column in columns])
            verify_float_source(spec.float_program, python_source, rows, model.error_bound)
        else:
            verify_python_source(model.program, python_source, model.check_rows)
        return {
            f"{self.name}.py": python_source,
            f"{self.name}.c": generate_c_source(spec),
            f"{self.name}.h": generate_c_header(spec),
            f"{self.name}.json": model._build_manifest().to_json(),
        }

    def save(
        self,
        folder: Path | str,
        optimize: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        constants: Mapping[str, Any] | None = None,
    ) -> None:
        """Write the files of `generate_files` to the directory `folder`, all or none."""
        model = self.copy_with(optimize, metadata, constants)
        files = model.generate_files(predict=True)
        write_output(Path(folder), f"export of {self.name}", files, simulated=model.is_simulated)

    def _describe_result(self) -> str:
        labels = [quote_for_comment(label) for label in self.classes]
        if len(labels) > 2:
            return f"the probability of class i, where the classes are {', '.join(labels)}"
        if labels:
            return f"the probability of class {labels[1]}, not {labels[0]}"
        return "a probability" if self.probability else "the prediction"

    def _build_manifest(self) -> Manifest:
        return Manifest(
            name=self.name,
            digest=self.digest,
            output="probability" if self.probability else "prediction",
            classes=self.classes,
            meaning=self.meaning,
            notes=self.notes,
            output_scale=self.output_scale,
            error_bound=self.error_bound,
            ceiling=self.proof.ceiling,
            optimize=self.optimize,
            features=[StoredFeature.from_feature(feature) for feature in self.features],
            proof=StoredProof(self.proof.rows, self.proof.probes, self.proof.largest_error),
            checks=[StoredCheck(*check) for check in self.checks],
            constants=dict(self.constants),
            metadata=dict(self.metadata),
            program=self.program.format_listing(),
            float_program=self._store_float_program(),
        )

    def _store_float_program(self) -> StoredFloatProgram | None:
        program = self.float_program
        if not program:
            return None
        integer_listing = []
        if program.integer_program:
            integer_listing = program.integer_program.format_listing()
        return StoredFloatProgram(program.format_listing(), program.result_indices, integer_listing)


def load(path: Path | str) -> Model:
    """Load a model from its manifest, NAME.json. No code from the file is executed.

    Raise `InputError` if the manifest is invalid or does not match its digest and checks.
    """
    manifest = read_manifest(Path(path))
    try:
        return _restore_model(manifest)
    except (InputError, IndexError, OverflowError, TypeError, ValueError, RecursionError) as error:
        raise make_manifest_error(path, error) from error


def compile_saved_model(manifest_path: Path, arch: str | None) -> bytes:
    """Return the `.mpy` file to flash for a saved model: viper unless that is too large."""
    model = load(manifest_path)
    mpy = model.compile_mpy(arch)
    if model.optimize == "speed" and len(mpy) > _MAX_SPEED_MODE_VIPER_BYTES:
        return model.compile_mpy(arch=None)
    return mpy


def make_identifier(text: str) -> str:
    """Convert `text` to a name that is valid for a file, a Python module and a C function."""
    ascii_text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = re.sub(r"\W+", "_", ascii_text).strip("_")
    if not name[:1].isalpha() or keyword.iskeyword(name):
        name = f"model_{name}"
    return name[:_MAX_IDENTIFIER_LENGTH].rstrip("_")


def _restore_model(manifest: Manifest) -> Model:
    features = tuple(stored.to_feature() for stored in manifest.features)
    model = Model(
        name=manifest.name,
        program=Program(features, parse_listing(manifest.program), manifest.output_scale),
        probability=manifest.output == "probability",
        proof=EquivalenceResult(
            rows=manifest.proof.rows,
            probes=manifest.proof.probes,
            largest_error=manifest.proof.largest_error,
            error_bound=manifest.error_bound,
            ceiling=manifest.ceiling,
        ),
        check_rows=tuple(check.features for check in manifest.checks),
        optimize=manifest.optimize,
        metadata=manifest.metadata,
        constants=manifest.constants,
        classes=manifest.classes,
        meaning=manifest.meaning,
        notes=manifest.notes,
        float_program=_restore_float_program(manifest.float_program, features),
    )
    if model.digest != manifest.digest:
        raise InputError(f"digest is {manifest.digest!r}, but the contents give {model.digest!r}")
    for (features_row, score), stored in zip(model.checks, manifest.checks, strict=True):
        if score != stored.score:
            raise InputError(
                f"checks has the score {stored.score} for {list(features_row)}, "
                f"but the program gives {score}"
            )
    return model


def _restore_float_program(
    stored: StoredFloatProgram | None, features: tuple[Feature, ...]
) -> FloatProgram | None:
    if stored is None:
        return None
    integer_program = None
    if stored.integer_program:
        integer_program = Program(features, parse_listing(stored.integer_program), 1)
    return FloatProgram(parse_float_listing(stored.steps), stored.results, integer_program)


def _normalize_constant(name: str, value: Any) -> Any:
    """Return `value` as an int, a str or nested tuples of them, which C and JSON can also hold."""
    if not re.fullmatch(r"[A-Z][A-Z0-9_]*", name) or _RESERVED_CONSTANT_NAMES.fullmatch(name):
        raise InputError(
            f"constant {name!r} must have an upper-case name that generated code does not reserve"
        )
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, tuple | list):
        return tuple(_normalize_constant(name, item) for item in value)
    if not isinstance(value, int | str):
        raise InputError(f"constant {name} must contain only integers and strings, not {value!r}")
    return value
