"""Load the variables of a MAT file: versions 4 to 7 with scipy, and 7.3 (HDF5) with h5py."""

import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from capnoguard.errors import InputError, import_extra

MAX_MAT_BYTES = 2048 << 20
_VERSION_5 = 1  # the major version that scipy reports for versions 5 to 7
_VERSION_HDF5 = 2
_HEADER_BYTES = 128
_TAG_BYTES = 8


def load_variables(path: Path) -> dict[str, np.ndarray]:
    """Return the numeric and text arrays, each named by its MATLAB expression, as in `a.b{2}`.

    A text array has one string for each row of characters.
    """
    from scipy.io import matlab

    file_bytes = path.stat().st_size
    if file_bytes > MAX_MAT_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_MAT_BYTES >> 20:,} MB")
    with path.open("rb") as file:
        version, _ = matlab.matfile_version(file)
        if version == _VERSION_HDF5:
            h5py = import_extra("h5py", "formats", f"{path}: reading a MAT file of version 7.3")
            with h5py.File(file, "r") as root:
                return dict(_flatten_hdf5_group(h5py, root, ""))
        if version == _VERSION_5:
            _check_element_lengths(file, file_bytes)
        with warnings.catch_warnings(action="ignore"):
            contents = matlab.loadmat(file)
    variables: dict[str, np.ndarray] = {}
    for name, value in contents.items():
        if not name.startswith("__"):
            variables.update(_flatten_array(value, name))
    return variables


def _check_element_lengths(file: BinaryIO, file_bytes: int) -> None:
    """Raise `EOFError` if the last variable of a version 5 file extends past its end."""
    file.seek(0)
    byte_order = "<" if file.read(_HEADER_BYTES).endswith(b"IM") else ">"
    offset = _HEADER_BYTES
    while offset < file_bytes:
        file.seek(offset)
        _, length = struct.unpack(f"{byte_order}II", file.read(_TAG_BYTES).ljust(_TAG_BYTES, b"\0"))
        offset += _TAG_BYTES + length
    if offset > file_bytes:
        raise EOFError(f"has {file_bytes:,} bytes, but a variable ends at byte {offset:,}")


def _flatten_array(value: Any, name: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the arrays within a value from `loadmat`, which may be a struct or a cell array."""
    if type(value) is not np.ndarray:  # a sparse matrix, a function or an object
        return
    if value.dtype.kind in "fiuU":
        yield name, value
    elif value.dtype.names:
        for number, element in enumerate(value.ravel("F"), start=1):
            prefix = name if value.size == 1 else f"{name}({number})"
            for field_name in value.dtype.names:
                yield from _flatten_array(element[field_name], f"{prefix}.{field_name}")
    elif value.dtype.kind == "O":
        for number, element in enumerate(value.ravel("F"), start=1):
            yield from _flatten_array(element, f"{name}{{{number}}}")


def _flatten_hdf5_group(h5py: Any, group: Any, prefix: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the arrays in `group` and its structs. Cell arrays and struct arrays are omitted."""
    for key in group:
        is_link = not isinstance(group.get(key, getlink=True), h5py.HardLink)
        if key.startswith("#") or is_link:
            continue
        item = group[key]
        if isinstance(item, h5py.Group):
            yield from _flatten_hdf5_group(h5py, item, f"{prefix}{key}.")
        elif item.dtype.kind in "fiu" and not item.attrs.get("MATLAB_empty"):
            values = np.atleast_2d(item[()]).T  # MATLAB stores arrays in column-major order
            if item.attrs.get("MATLAB_class") in (b"char", "char"):
                values = np.array(["".join(map(chr, row)) for row in values])
            yield prefix + key, values
