"""Compile an exported model's C and run it on the host, an emulated Cortex-M or a simulated AVR.

Each runner takes rows of floats and as many rows of integers. It returns their `Outputs`.
"""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hil_tests.runners import cortex_m

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"]
_RUNNER_DIRECTORY = Path(__file__).parent


class Outputs(NamedTuple):
    predictions: np.ndarray  # for the floats, with one column per result
    integers: list  # per row: the encoded floats, their `outside` count, and the integers' scores


def run_on_host(compiler, directory, model, values, integers):
    """Run on the host, trapping undefined behaviour. g++ compiles the files as C++."""
    standard = "-std=c++11" if compiler.endswith("++") else "-std=c99"
    sanitizer_flags = ["-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
    command = [
        compiler,
        standard,
        *STRICT,
        *sanitizer_flags,
        *_get_model_flags(directory, model),
        f"{model.name}.c",
        _RUNNER_DIRECTORY / "host_main.c",
    ]
    subprocess.run([*command, "-o", "host"], cwd=directory, check=True)
    input_bytes = _pack_records(values, integers).tobytes()
    process = subprocess.run(
        [directory / "host"], input=input_bytes, capture_output=True, check=True
    )
    return _split_words(model, np.frombuffer(process.stdout, np.int32).reshape(len(values), -1))


def run_on_cortex_m(cpu, directory, model, values, integers):
    """Run on `cpu`. No library is linked, so any use of floats, division or the heap fails."""
    source = f'#include "{directory / model.name}.c"\n#include "{_RUNNER_DIRECTORY / "entry.h"}"\n'
    flags = [*STRICT, "-ffreestanding", "-nostdlib", *_get_model_flags(directory, model)]
    width = len(model.features) + 1 + 2 * len(model.program.results)
    words = cortex_m.run_entry(
        source,
        _pack_records(values, integers),
        np.int32,
        width,
        flags,
        cpu,
        count_instructions=False,
    ).results
    return _split_words(model, words)


def run_on_avr(chip, directory, model, values, integers):
    """Run on `chip`. Return the outputs, and the size of the static RAM in bytes."""
    (directory / "records.txt").write_text(
        ",".join(map(str, _pack_records(values, integers).tobytes()))
    )
    command = [
        "avr-gcc",
        "-Os",
        f"-mmcu={chip}",
        *STRICT,
        "-I.",
        *_get_model_flags(directory, model),
        f"{model.name}.c",
    ]
    subprocess.run(
        [*command, _RUNNER_DIRECTORY / "avr_main.c", "-o", "avr.elf"], cwd=directory, check=True
    )
    _, data_bytes, bss_bytes = subprocess.check_output(
        ["avr-size", "avr.elf"], cwd=directory, text=True
    ).split()[6:9]
    simulator_command = ["simavr", "-m", chip, "-f", "16000000", "avr.elf"]
    process = subprocess.run(
        simulator_command, cwd=directory, capture_output=True, text=True, check=True, timeout=120
    )
    words = np.array(
        [int(word, 16) for word in re.findall(r"=([0-9a-f]+)", process.stdout + process.stderr)],
        np.uint32,
    )
    outputs = _split_words(model, words.view(np.int32).reshape(len(values), -1))
    return outputs, int(data_bytes) + int(bss_bytes)


def _split_words(model, words):
    result_count = len(model.program.results)
    return Outputs(
        words[:, :result_count].copy().view(np.float32), words[:, result_count:].tolist()
    )


def _pack_records(values, integers):
    """Return an array with the layout of `struct record` in entry.h."""
    count = values.shape[1]
    records = np.zeros(
        len(values), [("values", "<f4", count), ("features", "<i2", count + count % 2)]
    )
    records["values"] = values
    records["features"][:, :count] = integers
    return records


def _get_model_flags(directory, model):
    counts = [
        f"-DFEATURE_COUNT={len(model.features)}",
        f"-DRESULT_COUNT={len(model.program.results)}",
    ]
    return [
        "-include",
        str(directory / f"{model.name}.h"),
        f"-DMODEL(function)={model.name}_##function",
        *counts,
    ]
