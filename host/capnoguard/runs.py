"""Runs: directories of exported models, each described by a `run.json`.

`capnoguard train` writes a run. The bundled models are the runs under `generated/`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from capnoguard.errors import InputError
from capnoguard.files import recover_interrupted_write
from capnoguard.paths import GENERATED_DIR
from capnoguard.versioned_json import format_document, read_document

RUN_FILE = "run.json"
ADVISOR_KINDS = ("paco2", "blood-gas", "hypoxemia")
MODEL_KINDS = ("apnea", *ADVISOR_KINDS)
BREATH_RUN_KIND = "breaths"  # the breath classifier, which every firmware build includes
BUNDLED_RUN_NAMES = ("published", "shipped")  # either one selects the bundled run in an option
_FORMAT = "capnoguard-run"
_VERSION = 1
_ModuleName = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z_][A-Za-z0-9_]*\Z")]
_Record = TypeVar("_Record")


@dataclass(frozen=True)
class Run:
    """A run's directory, `folder`, and the contents of its `run.json`."""

    folder: Path
    kind: str
    models: tuple[_ModuleName, ...]  # each has NAME.py, NAME.c, NAME.h and NAME.json in `folder`
    simulated: bool
    details: Mapping[str, Any]

    @property
    def has_failed_acceptance_test(self) -> bool:
        """Whether training included an acceptance test, and the run failed it."""
        comparison = self.details.get("against") or {}
        return not comparison.get("passed", True)

    @property
    def acceptance_warning(self) -> str | None:
        """The warning to show on installation, if the run did not beat its baseline or a timer."""
        for key in ("against", "against_timer"):
            comparison = self.details.get(key)
            if isinstance(comparison, dict) and not comparison.get("passed"):
                return f"{self.folder}: {comparison.get('statement')}"
        return None

    def parse_details(self, record_type: type[_Record], key: str | None = None) -> _Record:
        """Convert `details`, or `details[key]`, to `record_type`, ignoring any other fields.

        Raise `InputError` if a field is missing or has the wrong type.
        """
        stored = self.details if key is None else self.details.get(key)
        return _convert_record(stored, record_type, self.folder / RUN_FILE)

    def get_manifest_path(self, model_name: str) -> Path:
        """Return the path of the manifest of the model `model_name`."""
        return self.folder / f"{model_name}.json"

    def read_device_sources(self) -> dict[str, str]:
        """Return the MicroPython source of each model, by module name."""
        return {name: (self.folder / f"{name}.py").read_text("utf-8") for name in self.models}


def format_run_json(
    kind: str, models: Sequence[str], simulated: bool, details: Mapping[str, Any]
) -> str:
    """Return the contents of `run.json`."""
    body = {"kind": kind, "models": list(models), "simulated": simulated, "details": details}
    return format_document(_FORMAT, _VERSION, body)


def load_run(folder: str | Path, kind: str | None = None) -> Run:
    """Load the run in the directory `folder`.

    Raise `InputError` if it is missing or corrupt, or if `kind` is given and does not match.
    """
    directory = Path(folder)
    recover_interrupted_write(directory)
    path = directory / RUN_FILE
    if not path.is_file():
        raise InputError(f"{directory}: not a run (no {RUN_FILE}); `capnoguard train` writes one")
    document = read_document(path, _FORMAT, _VERSION)
    run = _convert_record(document | {"folder": directory}, Run, path)
    known_kinds = (*MODEL_KINDS, BREATH_RUN_KIND)
    if run.kind not in known_kinds:
        raise InputError(
            f"{path}: corrupt (kind is {run.kind!r}; expected one of {', '.join(known_kinds)})"
        )
    if kind is not None and run.kind != kind:
        raise InputError(f"{directory}: is a run of kind {run.kind}; expected kind {kind}")
    return run


def load_bundled_run(kind: str) -> Run:
    """Load the run of `kind` that is distributed with capnoguard."""
    return load_run(GENERATED_DIR / kind, kind)


def load_named_run(source: str | Path, kind: str) -> Run:
    """Load the bundled run if `source` is in `BUNDLED_RUN_NAMES`, or else that directory's."""
    if source in BUNDLED_RUN_NAMES:
        return load_bundled_run(kind)
    return load_run(source, kind)


def list_run_directories(models: str | Path | Sequence[str | Path]) -> list[Path]:
    """Convert a `models` argument, which is one directory or several, to a list of paths."""
    if isinstance(models, str | Path):
        return [Path(models)]
    return [Path(directory) for directory in models]


def choose_runs(directories: Sequence[str | Path] = (), advisors: Sequence[str] = ()) -> list[Run]:
    """Load the runs for a firmware build: those in `directories`, then bundled defaults.

    A bundled run is added for apnea, breaths and each of `advisors`, unless one was given.
    """
    run_by_kind: dict[str, Run] = {}
    for directory in list_run_directories(directories):
        run = load_run(directory)
        if run.kind in run_by_kind:
            raise InputError(
                f"{run.folder}: a second {run.kind} model, after {run_by_kind[run.kind].folder}; "
                "give at most one run of each kind"
            )
        run_by_kind[run.kind] = run
    for kind in ("apnea", BREATH_RUN_KIND, *advisors):
        if kind not in run_by_kind:
            run_by_kind[kind] = load_bundled_run(kind)
    return list(run_by_kind.values())


def _convert_record(stored: object, record_type: type[_Record], path: Path) -> _Record:
    try:
        return msgspec.convert(stored, record_type)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: corrupt ({error})") from error
