"""Compare the transpiler with m2cgen, emlearn, TL2cgen and everywhereml.

Run `python -m benchmarks.transpiler`. It prints Markdown tables, and exits with status 1 if a
requirement is missed. Only the export times depend on the machine.
"""

import argparse
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import joblib
from sklearn.ensemble import RandomForestClassifier

from benchmarks.transpiler.cases import (
    TRAINING_ROWS,
    Case,
    generate_bundled_cases,
    generate_simulated_cases,
    simulate_rows,
)
from benchmarks.transpiler.tools import Result, measure_case
from capnoguard.data.tables.writer import format_csv

MAX_EXPORT_CPU_S = 5


class Comparison(NamedTuple):
    title: str
    language: str
    tool: str
    metric: str  # a field of `Result`
    # The required ratio of the best peer's metric to ours, for a tree model and for a linear model.
    # None means that there is no requirement.
    min_tree_ratio: float | None
    min_linear_ratio: float | None


_SIZE_BYTECODE = "capnoguard size, bytecode"
_SPEED_BYTECODE = "capnoguard speed, bytecode"
COMPARISONS = (
    Comparison("C flash, size", "C", "capnoguard size", "flash_bytes", 2, 2),
    Comparison("C instructions, speed", "C", "capnoguard speed", "instructions", 2, 2),
    Comparison(".mpy, size", "MicroPython", _SIZE_BYTECODE, "flash_bytes", 2, 0.5),
    Comparison(".mpy, speed", "MicroPython", _SPEED_BYTECODE, "flash_bytes", 0.5, 0.5),
    Comparison(
        "Bytecode instructions, speed",
        "MicroPython",
        _SPEED_BYTECODE,
        "instructions",
        1 / 1.1,
        1 / 1.1,
    ),
    Comparison(
        "Viper instructions, speed",
        "MicroPython",
        "capnoguard speed, viper",
        "instructions",
        2,
        None,
    ),
    Comparison(
        "Viper instructions, size", "MicroPython", "capnoguard size, viper", "instructions", 1, None
    ),
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="seed of the simulated rows")
    parser.add_argument("--only", default="", help="regular expression that selects cases by name")
    parser.add_argument("--jobs", type=int, default=-1, help="number of parallel processes")
    arguments = parser.parse_args()

    cases = [case for case in list_cases(arguments.seed) if re.search(arguments.only, case.name)]
    jobs = [joblib.delayed(measure_case)(case) for case in cases]
    measurements = list(zip(cases, joblib.Parallel(n_jobs=arguments.jobs)(jobs), strict=True))
    print_results(measurements)
    misses = []
    for case, results in measurements:
        misses += [f"{case.name}: {miss}" for miss in find_missed_requirements(case, results)]

    timings = [time_export(count, arguments.seed) for count in (TRAINING_ROWS, 10 * TRAINING_ROWS)]
    print_table(["Export of 100 deep trees: rows", "Splits", "Wall s", "CPU s"], timings)
    cpu_s = timings[0][-1]
    if cpu_s > MAX_EXPORT_CPU_S:
        misses.append(f"export took {cpu_s:.1f} CPU s; the limit is {MAX_EXPORT_CPU_S}")
    print("\n".join(f"MISSED {miss}" for miss in misses) or "Every requirement is met.")
    return 1 if misses else 0


def list_cases(seed: int) -> list[Case]:
    cases = list(generate_simulated_cases(seed))
    data_directory = os.environ.get("CAPNOGUARD_DATA")
    if data_directory:
        cases += generate_bundled_cases(Path(data_directory, "sedation"))
    else:
        print("CAPNOGUARD_DATA is not set, so the bundled models are skipped", file=sys.stderr)
    return cases


def print_results(measurements: Sequence[tuple[Case, list[Result]]]) -> None:
    detail_rows = []
    ratio_rows = []
    emlearn_rows = []
    for case, results in measurements:
        for result in sorted(results, key=lambda result: result.language):
            detail_rows.append([case.name, *vars(result).values()])
        ratios = [compute_peer_ratio(results, comparison) for comparison in COMPARISONS]
        ratio_rows.append([case.name, *(format_ratio(ratio, decimals=1) for ratio in ratios)])
        emlearn_ratios = compute_emlearn_ratios(results)
        if emlearn_ratios:
            cells = [format_ratio(ratio, decimals=2) for ratio in emlearn_ratios]
            emlearn_rows.append([case.name, *cells])
    header = [
        "Model",
        "Language",
        "Tool",
        "Bytes",
        "Instructions",
        "Error",
        "Heap B",
        "Allocated B",
    ]
    print_table(header, detail_rows)
    titles = [comparison.title for comparison in COMPARISONS]
    print_table(["Against the best peer", *titles], ratio_rows)
    print_table(["Size mode against emlearn's table", "C flash", "C instructions"], emlearn_rows)


def find_missed_requirements(case: Case, results: Sequence[Result]) -> list[str]:
    misses = []
    for comparison in COMPARISONS:
        min_ratio = comparison.min_linear_ratio
        if case.model.program.forests:
            min_ratio = comparison.min_tree_ratio
        ratio = compute_peer_ratio(results, comparison)
        if min_ratio is not None and ratio is not None and ratio < min_ratio:
            misses.append(f"{comparison.title} is {ratio:.2f}x; expected {min_ratio:.2f}x")
    for result in results:
        exceeds_bound = (result.error or 0) > case.model.error_bound
        if result.is_ours and (result.allocated_bytes or exceeds_bound):
            misses.append(f"{result.tool} allocates memory or exceeds its error bound")
    return misses


def compute_peer_ratio(results: Sequence[Result], comparison: Comparison) -> float | None:
    """Return the best peer's metric divided by ours; None if either does not fit a Pico."""
    our_value = None
    peer_values = []
    for result in results:
        value = getattr(result, comparison.metric)
        if result.language != comparison.language or not value:
            continue
        if result.tool == comparison.tool:
            our_value = value
        elif not result.is_ours:
            peer_values.append(value)
    return min(peer_values) / our_value if our_value and peer_values else None


def compute_emlearn_ratios(results: Sequence[Result]) -> list[float]:
    """Return the flash and instruction ratios of emlearn's table to size mode, if measured."""
    results_by_tool = {result.tool: result for result in results}
    peer = results_by_tool.get("emlearn loadable")
    if not peer:
        return []
    ours = results_by_tool["capnoguard size"]
    return [peer.flash_bytes / ours.flash_bytes, peer.instructions / ours.instructions]


def format_ratio(ratio: float | None, decimals: int) -> str:
    """Format `ratio`, rounded down."""
    if ratio is None:
        return "does not fit"
    return f"{math.floor(ratio * 10**decimals) / 10**decimals}x"


def time_export(row_count: int, seed: int) -> tuple[int, int, float, float]:
    """Time the whole command. Return the row count, split count, wall time and CPU time."""
    rows, log_odds = simulate_rows("wide", row_count, seed)
    forest = RandomForestClassifier(100, random_state=seed).fit(rows, log_odds > 0)
    with tempfile.TemporaryDirectory() as directory:
        joblib.dump(forest, Path(directory, "forest.joblib"))
        Path(directory, "rows.csv").write_text(
            format_csv([f"x{i}" for i in range(rows.shape[1])], rows.tolist())
        )
        arguments = ["export", "forest.joblib", "--data", "rows.csv", "--out", "out"]
        command = [sys.executable, "-m", "capnoguard", *arguments]
        start_wall_s = time.perf_counter()
        start_cpu_s = get_children_cpu_s()
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
        wall_s = time.perf_counter() - start_wall_s
        cpu_s = get_children_cpu_s() - start_cpu_s
    split_count = sum(tree.tree_.node_count // 2 for tree in forest.estimators_)
    return row_count, split_count, wall_s, cpu_s


def get_children_cpu_s() -> float:
    times = os.times()
    return times.children_user + times.children_system


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in header, ["---"] * len(header), *rows:
        print(f"| {' | '.join(map(format_cell, row))} |")
    print()


def format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.2g}"
    return f"{value:,}" if isinstance(value, int) else str(value or "")


if __name__ == "__main__":
    sys.exit(main())
