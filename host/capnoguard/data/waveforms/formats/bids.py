"""Read the BIDS sidecars that hold the column names, units and rate of NAME.tsv.gz.

By BIDS's inheritance principle, a JSON file in the table's directory or above it applies if it has
the table's suffix, such as `physio`, and only entities that the table has, such as `task-rest`.
A key in a lower or more specific file overrides the same key in the others.
"""

import json
import math
import os
from pathlib import Path
from typing import Any

from capnoguard.data.input_files import translate_read_errors
from capnoguard.data.waveforms.source import Channel
from capnoguard.errors import InputError

_FORMAT_NAME = "BIDS sidecar"


def read_sidecar_channels(table_path: Path) -> list[Channel]:
    """Return the channels that the sidecars of `table_path` describe, or none."""
    metadata: dict[str, Any] = {}
    path_by_key: dict[str, Path] = {}
    for path in _find_sidecars(table_path):
        with translate_read_errors(path, _FORMAT_NAME):
            for key, value in json.loads(path.read_bytes()).items():
                if key in metadata and metadata[key] != value:
                    _check_overrides(path, path_by_key[key], key)
                metadata[key] = value
                path_by_key[key] = path
    if "Columns" not in metadata:
        return []

    names = metadata["Columns"]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{path_by_key['Columns']}: Columns must be a list of names")
    if "SamplingFrequency" not in metadata:
        raise InputError(f"{path_by_key['Columns']}: has Columns, but no SamplingFrequency")
    with translate_read_errors(path_by_key["SamplingFrequency"], _FORMAT_NAME):
        rate_hz = float(metadata["SamplingFrequency"])
        if not 0 < rate_hz < math.inf:
            raise ValueError(f"SamplingFrequency is {rate_hz:g}; expected a rate in Hz above 0")
    return [Channel(name.strip(), [_get_unit(metadata, name)], rate_hz) for name in names]


def _get_unit(metadata: dict[str, Any], column_name: str) -> str:
    description = metadata.get(column_name)
    return str(description.get("Units", "")) if isinstance(description, dict) else ""


def _find_sidecars(table_path: Path) -> list[Path]:
    """Return the sidecars that apply to `table_path`, the most general one first."""
    stem = table_path.name.removesuffix(".gz").removesuffix(".tsv")
    *entities, suffix = stem.split("_")
    if not table_path.name.endswith((".tsv", ".tsv.gz")) or not stem.startswith("sub-"):
        path = table_path.with_name(f"{stem}.json")
        return [path] if path.is_file() else []

    sidecars = []
    for directory in _list_dataset_directories(table_path):
        for path in sorted(directory.glob("*.json"), key=lambda path: (path.name.count("_"), path)):
            *sidecar_entities, sidecar_suffix = path.stem.split("_")
            if sidecar_suffix == suffix and set(sidecar_entities) <= set(entities):
                sidecars.append(path)
    return sidecars


def _list_dataset_directories(table_path: Path) -> list[Path]:
    """Return the directories from the dataset's root, the parent of `sub-*`, to the table's."""
    # Symbolic links are not resolved, because in a DataLad dataset they lead into .git.
    directories = list(Path(os.path.abspath(table_path)).parents)
    subject = table_path.name.partition("_")[0]
    for index, directory in enumerate(directories):
        if (directory / "dataset_description.json").exists():
            return directories[index::-1]
        if directory.name == subject:
            return directories[index + 1 :: -1]
    return directories[:1]


def _check_overrides(path: Path, earlier_path: Path, key: str) -> None:
    """Raise `InputError` unless the sidecar `path` takes precedence over `earlier_path`."""
    is_more_specific = set(earlier_path.stem.split("_")) < set(path.stem.split("_"))
    if path.parent == earlier_path.parent and not is_more_specific:
        raise InputError(f"{earlier_path} and {path} both apply, and differ in {key}; keep one")
