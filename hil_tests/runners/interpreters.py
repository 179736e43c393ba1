"""Run compiled models on unix MicroPython, or on an emulated Pico that counts instructions."""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from capnoguard.codegen.mpy import compile_mpy
from capnoguard.rig.targets.pico.program import run_program


@dataclass(frozen=True)
class Measurement:
    heap_bytes: int  # in use after import
    results: list
    encoded: list  # for each row of values, its features followed by its `outside` count
    predictions: list  # for each row of values
    instructions: int  # over all rows, for `predict` on the values and `score` on the integers
    allocated: int  # the maximum bytes allocated by one call of `score`


def run_on_pico(modules, integers, values=(), may_allocate=False):
    """Return a `Measurement` for each `.mpy`, or None if it raised `MemoryError`.

    Unless `may_allocate` is set, any allocation while scoring raises that error.
    """
    return _parse_reports(
        run_program(_build_job_files(modules, integers, values, may_allocate), timeout_s=600)
    )


def run_on_unix(micropython, modules, integers, values=()):
    with tempfile.TemporaryDirectory() as directory:
        for name, content in _build_job_files(modules, integers, values, False).items():
            Path(directory, name).write_bytes(content)
        return _parse_reports(
            subprocess.check_output(
                [micropython, "-X", "heapsize=8M", "main.py"], cwd=directory, text=True
            )
        )


def _build_job_files(modules, integers, values, may_allocate):
    names = [f"model{index}" for index in range(len(modules))]
    job = {
        "MODULES": names,
        "ROWS": tuple(map(tuple, integers.tolist())),
        "VALUES": tuple(np.asarray(row, "<f4").tobytes() for row in values),
        "MAY_ALLOCATE": may_allocate,
    }
    return {
        "main.py": Path(__file__).with_name("measure_module.py").read_bytes(),
        "job.mpy": compile_mpy(
            "".join(f"{name} = {value!r}\n" for name, value in job.items()), "job.py"
        ),
        **{f"{name}.mpy": module for name, module in zip(names, modules, strict=True)},
    }


def _parse_reports(output):
    reports = [json.loads(line) for line in output.splitlines()]
    return [Measurement(**report) if report else None for report in reports]
