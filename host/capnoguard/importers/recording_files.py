"""Find the recordings among files and directories, and assign each a patient id."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from capnoguard.data.recordings import RECORDING_SUFFIXES
from capnoguard.errors import InputError
from capnoguard.files import escape_undecodable_bytes
from capnoguard.protocol.case_log import LOG_SUFFIX

_WAVEFORM_SUFFIXES = (*RECORDING_SUFFIXES, ".bin")
_IGNORED_PREFIXES = (".", "~$")  # hidden files and Excel's lock files


def find_recordings(paths: Sequence[Path], excluded_paths: Sequence[Path]) -> dict[Path, str]:
    """Return the patient id of each recording in `paths`, which are files or directories."""
    excluded = {path.resolve() for path in excluded_paths}
    recordings = [file for file in _list_files(paths) if file.resolve() not in excluded]
    return _assign_patient_ids(recordings)


def _remove_gzip_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def _get_format_suffix(path: Path) -> str:
    return _remove_gzip_suffix(path).suffix.lower()


def _get_absolute_stem(path: Path) -> Path:
    """Return the path without suffixes, which a recording and its log have in common."""
    return path.parent.resolve() / _remove_gzip_suffix(path).stem


def _list_files(paths: Sequence[Path]) -> list[Path]:
    """List each recording once. A log without a recording is included, so that it is reported."""
    file_by_resolved_path: dict[Path, Path] = {}
    for path in paths:
        for file in _list_directory(path) if path.is_dir() else [path]:
            file_by_resolved_path[file.resolve()] = file
    files = list(file_by_resolved_path.values())
    logs = {file for file in files if _get_format_suffix(file) == LOG_SUFFIX}
    recording_stems = {_get_absolute_stem(file) for file in files if file not in logs}
    paired_logs = {log for log in logs if _get_absolute_stem(log) in recording_stems}
    return [file for file in files if file not in paired_logs]


def _list_directory(directory: Path) -> list[Path]:
    files = []
    for file in sorted(directory.iterdir()):
        is_supported = _get_format_suffix(file) in (*_WAVEFORM_SUFFIXES, LOG_SUFFIX)
        if is_supported and not file.name.startswith(_IGNORED_PREFIXES):
            files.append(file)
    if not files:
        raise InputError(f"{directory}: contains no recording ({', '.join(_WAVEFORM_SUFFIXES)})")
    return files


def _assign_patient_ids(paths: Sequence[Path]) -> dict[Path, str]:
    """Use each file's stem as its id, with its relative directory if the stem is not unique."""
    stems = {path: _get_absolute_stem(path) for path in paths}
    name_counts = Counter(stem.name.casefold() for stem in stems.values())
    common_directory = os.path.commonpath([stem.parent for stem in stems.values()] or [Path()])
    path_by_id: dict[str, Path] = {}
    patient_ids = {}
    for path, stem in stems.items():
        patient_id = stem.name
        if name_counts[stem.name.casefold()] > 1:
            patient_id = stem.relative_to(common_directory).as_posix()
        first_path = path_by_id.setdefault(patient_id.casefold(), path)
        if first_path != path:
            raise InputError(
                f"{first_path} and {path} would have the same patient id {patient_id!r}; "
                "give only one of them, or rename one"
            )
        patient_ids[path] = escape_undecodable_bytes(patient_id)
    return patient_ids
