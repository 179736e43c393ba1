"""The output manifest, which records the files in a directory that capnoguard wrote.

A version 2 line is `DIGEST  NAME<tab>KIND<tab>real|simulated`. It applies only while the file has
that SHA-256 digest, so an edited file counts as the user's. A version 1 line ends after the name,
and version 1 kept a separate manifest in each subdirectory.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from capnoguard.errors import InputError

MANIFEST_FILE = ".capnoguard-made"

_VERSION_1_SUBDIRECTORIES = ("viper", "native", "stock", "capnoguard", "capnoguard/build-*")
# The JSON document that identifies each kind of version 1 output: (kind, its other files).
_VERSION_1_OUTPUTS = {
    "run.json": ("run", ("report.html", "predictions.csv")),
    "evaluation.json": ("evaluation", ("report.html", "predictions.csv")),
    "dataset.json": ("apnea dataset", ("states.csv", "doses.csv", "patients.csv")),
}


class Origin(NamedTuple):
    """The kind of output that a file belongs to, and whether its data is simulated."""

    kind: str
    simulated: bool


UNKNOWN_ORIGIN = Origin(kind="", simulated=False)


def compute_file_digest(path: Path) -> str:
    """Return the file's SHA-256 digest in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class OutputManifest:
    """The manifest of `directory`, which is empty if the directory has none."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        # Keyed by file name, then by digest. A version 1 line has no origin.
        self._entries: dict[str, dict[str, Origin | None]] = {}
        for pattern in _VERSION_1_SUBDIRECTORIES:
            for path in directory.glob(f"{pattern}/{MANIFEST_FILE}"):
                self._read_entries(path)
        self._read_entries(directory / MANIFEST_FILE)

    def get_origin(self, name: str) -> Origin | None:
        """Return the origin of a file, or None if it is missing, unlisted or edited."""
        digest = self._find_current_digest(name)
        if digest is None:
            return None
        return self._entries[name][digest] or self._infer_version_1_origin(name)

    def list_names(self, kind: str) -> set[str]:
        """Return the names of the unedited files that belong to the output of `kind`."""
        names = set()
        for name, origin_by_digest in self._entries.items():
            origins = [
                origin or self._infer_version_1_origin(name)
                for origin in set(origin_by_digest.values())
            ]
            if all(origin.kind != kind for origin in origins):
                continue  # avoids hashing the files of other outputs
            current_origin = self.get_origin(name)
            if current_origin and current_origin.kind == kind:
                names.add(name)
        return names

    def encode_with(self, origin: Origin, contents: Mapping[str, bytes]) -> bytes:
        """Return the manifest's bytes with `contents` added, without changing this object.

        For each name in `contents`, the result lists the file's current digest and its new one.
        """
        entries = dict(self._entries)
        for name, content in contents.items():
            if set(name) & set("\t\r\n"):
                raise InputError(f"{name!r}: an output's name cannot contain a tab or a line break")
            entries[name] = {}
            current_digest = self._find_current_digest(name)
            if current_digest is not None:
                entries[name][current_digest] = self._entries[name][current_digest]
            entries[name][hashlib.sha256(content).hexdigest()] = origin
        lines = []
        for name, origin_by_digest in entries.items():
            for digest, file_origin in origin_by_digest.items():
                lines.append(_format_line(digest, name, file_origin))
        return os.fsencode("".join(lines))

    def _read_entries(self, path: Path) -> None:
        """Add the entries of one manifest file, except those that point outside its directory."""
        if not path.is_file():
            return
        for line in os.fsdecode(path.read_bytes()).split("\n"):
            digest_and_name, *origin_fields = line.rstrip("\r").split("\t")
            digest, _, name = digest_and_name.partition("  ")
            if not name or PurePath(name).anchor or ".." in PurePath(name).parts:
                continue
            origin = None
            if origin_fields and origin_fields[0]:
                origin = Origin(origin_fields[0], simulated=origin_fields[-1] == "simulated")
            relative_name = (path.parent / name).relative_to(self.directory).as_posix()
            self._entries.setdefault(relative_name, {})[digest] = origin

    def _find_current_digest(self, name: str) -> str | None:
        """Return the digest of the regular file `name` if the manifest lists it, or else None."""
        path = self.directory / name
        if name not in self._entries or path.is_symlink() or not path.is_file():
            return None
        digest = compute_file_digest(path)
        return digest if digest in self._entries[name] else None

    def _infer_version_1_origin(self, name: str) -> Origin:
        """Infer a file's origin from the JSON document or the C header beside it."""
        stem = PurePath(name).stem
        for document_name, (kind, other_names) in _VERSION_1_OUTPUTS.items():
            with suppress(OSError, ValueError, LookupError, TypeError):  # absent or invalid
                document = json.loads((self.directory / document_name).read_bytes())
                is_run = kind == "run"
                if name in (document_name, *other_names) or (is_run and stem in document["models"]):
                    output_kind = f"{document['kind']} run" if is_run else kind
                    return Origin(output_kind, bool(document["simulated"]))
        if f"{stem}.h" in self._entries:
            return Origin(f"export of {stem}", simulated=False)
        return UNKNOWN_ORIGIN


def _format_line(digest: str, name: str, origin: Origin | None) -> str:
    if origin is None:
        return f"{digest}  {name}\n"
    data_source = "simulated" if origin.simulated else "real"
    return f"{digest}  {name}\t{origin.kind}\t{data_source}\n"
