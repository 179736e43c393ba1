"""Time each command and its Python function on a small and a large simulated input.

python benchmarks/commands.py [--seed N] [JOB...]
"""

import argparse
import contextlib
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np

import capnoguard
from capnoguard.rig.scenarios.loading import list_bundled_scenarios

CAPNOGUARD = [sys.executable, "-m", "capnoguard"]
# NeuroKit2 only detects breaths. rsp_process is its usual call, and rsp_peaks its fastest.
PEER_SCRIPT = (
    "import pandas, neurokit2; co2 = pandas.read_csv('case.csv').co2_mmhg; "
    "neurokit2.{}, sampling_rate=100)"
)
PEERS = {
    "NeuroKit2 rsp_process": PEER_SCRIPT.format("rsp_process(co2"),
    "NeuroKit2 rsp_peaks": PEER_SCRIPT.format("rsp_peaks(co2 - co2.mean()"),
}
# A child inherits its parent's peak memory, so a small launcher process starts it.
LAUNCHER = """import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, time.perf_counter() - start, used.ru_maxrss / 1024)"""
OUTPUT_DIRECTORY = Path("out")
MAX_RUN_COUNT = 3
REPEAT_BELOW_CPU_S = 2


@dataclass
class Job:
    """A command and the equivalent function call. Their input is in the current directory."""

    arguments: list[Any]
    function: Callable[[], object] | None = None
    peers: dict[str, str] = field(default_factory=dict)  # Python source, by name


def write_scenario(minutes: int, seed: int) -> Path:
    """Write a scenario with one apnea in every two minutes."""
    rng = np.random.default_rng(seed)
    segments = []
    for apnea_s in rng.integers(5, 50, minutes // 2):
        rate_bpm = rng.integers(8, 25)
        segments += [
            f'{{ kind = "breathing", duration_s = {120 - apnea_s}, rate_bpm = {rate_bpm} }}',
            f'{{ kind = "apnea", duration_s = {apnea_s}, ripple_mmhg = 2 }}',
        ]
    Path("case.toml").write_text(f"seed = {seed}\npatient = [{','.join(segments)}]\n")
    return Path("case.toml")


def write_recording(minutes: int, seed: int, name: str = "case.csv") -> Path:
    return capnoguard.simulate(write_scenario(minutes, seed), name)


def write_dataset(kind: str, patients: int, seed: int) -> Path:
    return capnoguard.simulate(kind, "data", seed=seed, patients=patients)


def create_replay_job(options: dict[str, str], minutes: int, seed: int) -> Job:
    path = write_recording(minutes, seed)
    arguments = [f"--{key}={value}" for key, value in options.items()]
    return Job(
        ["replay", path, "--json", *arguments],
        lambda: list(capnoguard.replay(path, **options)),
        PEERS if options in ({}, {"target": "c"}) else {},
    )


def create_monitor_export_job(minutes: int, seed: int) -> Job:
    """Create a job that replays UTF-16 text, with 20 samples per whole-second timestamp."""
    co2_mmhg = np.loadtxt(write_recording(minutes, seed), delimiter=",", skiprows=1, usecols=1)[::5]
    rows = (
        f"{index // 72000}:{index // 1200 % 60:02}:{index // 20 % 60:02}\t{value}\n"
        for index, value in enumerate(co2_mmhg)
    )
    Path("export.csv").write_text("Time\tCO2 (mmHg)\n" + "".join(rows), "utf-16")
    return Job(["replay", "export.csv"], lambda: list(capnoguard.replay("export.csv")))


def create_simulate_job(minutes: int, seed: int) -> Job:
    path = write_scenario(minutes, seed)
    out = OUTPUT_DIRECTORY / "case.csv"
    return Job(["simulate", path, "--out", out], lambda: capnoguard.simulate(path, out))


def create_import_job(files: int, seed: int) -> Job:
    paths = [write_recording(30, seed + number, f"{number}.csv") for number in range(files)]
    return Job(
        ["import", "logs", *paths, "--out", OUTPUT_DIRECTORY],
        lambda: capnoguard.import_logs(paths, OUTPUT_DIRECTORY),
    )


def create_train_job(kind: str, patients: int, seed: int) -> Job:
    data = write_dataset(kind, patients, seed)
    return Job(
        ["train", kind, data, "--out", OUTPUT_DIRECTORY],
        lambda: capnoguard.train(kind, data, OUTPUT_DIRECTORY),
    )


def create_apnea_job(command: str, out: str, patients: int, seed: int) -> Job:
    data = write_dataset("apnea", patients, seed)
    return Job([command, data, "--out", out], lambda: getattr(capnoguard, command)(data, out))


def create_predict_job(kind: str, patients: int, seed: int) -> Job:
    (table,) = write_dataset(kind, patients, seed).glob("*.csv")
    return Job(["predict", kind, table], lambda: capnoguard.predict(kind, table).csv())


def create_export_job(trees: int, seed: int) -> Job:
    from sklearn.ensemble import RandomForestClassifier

    rng = np.random.default_rng(seed)
    rows = rng.integers(0, 5000, (384, 18))
    labels = rows[:, :3].sum(axis=1) + rng.normal(0, 5000, 384) > 7500
    forest = Path("forest.joblib")
    table = Path("rows.csv")
    joblib.dump(RandomForestClassifier(trees, random_state=seed).fit(rows, labels), forest)
    np.savetxt(
        table, rows, "%d", ",", header=",".join(f"x{column}" for column in range(18)), comments=""
    )
    return Job(
        ["export", forest, "--data", table, "--out", OUTPUT_DIRECTORY],
        lambda: capnoguard.export(forest, OUTPUT_DIRECTORY, data=table),
    )


def create_hil_job(count: int, _: int) -> Job:
    names = [path.stem for path in list_bundled_scenarios()][:count]
    return Job(
        ["hil", *names, "--out", OUTPUT_DIRECTORY],
        lambda: capnoguard.hil(names, "host", OUTPUT_DIRECTORY),
    )


def create_check_sensor_job(cases: int, _: int) -> Job:
    return Job(
        ["check-sensor", "masimo", "--cases", cases],
        lambda: capnoguard.check_sensor("masimo", cases=cases),
    )


def create_package_job(*_: int) -> Job:
    return Job(
        ["flash", "--board", "pico", "--out", OUTPUT_DIRECTORY],
        lambda: capnoguard.write_package(OUTPUT_DIRECTORY, "pico"),
    )


# Each job's builder, the unit of its size, and its sizes.
JOBS: dict[str, tuple[Callable[[int, int], Job], str, tuple[int, ...]]] = {
    "--help": (lambda *_: Job(["--help"]), "", (0,)),
    "demo": (
        lambda *_: Job(
            ["demo", "--out", OUTPUT_DIRECTORY], lambda: capnoguard.run_demo(OUTPUT_DIRECTORY)
        ),
        "",
        (0,),
    ),
    "flash --out": (create_package_job, "", (0,)),
    "replay": (partial(create_replay_job, {}), "min", (2, 600)),
    "replay --target c": (partial(create_replay_job, {"target": "c"}), "min", (2, 600)),
    "replay of a monitor's export": (create_monitor_export_job, "min", (2, 120)),
    "replay --plot": (partial(create_replay_job, {"plot": "case.png"}), "min", (2, 120)),
    "replay --target micropython": (
        partial(create_replay_job, {"target": "micropython"}),
        "min",
        (2, 20),
    ),
    "replay --target pico": (partial(create_replay_job, {"target": "pico"}), "min", (2,)),
    "simulate": (create_simulate_job, "min", (2, 600)),
    "import logs": (create_import_job, "files of 30 min", (1, 10)),
    "hil": (create_hil_job, "scenarios", (1, 50)),
    "check-sensor": (create_check_sensor_job, "patients", (10, 200)),
    "features": (partial(create_apnea_job, "features", "rows.csv"), "patients", (30, 1000)),
    "evaluate": (partial(create_apnea_job, "evaluate", "out"), "patients", (30, 1000)),
    "export": (create_export_job, "deep trees", (10, 300)),
    "train apnea": (partial(create_train_job, "apnea"), "patients", (30, 300)),
    "train paco2": (partial(create_train_job, "paco2"), "patients", (100, 2000)),
    "train blood-gas": (partial(create_train_job, "blood-gas"), "patients", (100, 1000)),
    "train hypoxemia": (partial(create_train_job, "hypoxemia"), "patients", (1500, 6000)),
    "predict paco2": (partial(create_predict_job, "paco2"), "patients", (10, 20_000)),
    "predict blood-gas": (partial(create_predict_job, "blood-gas"), "patients", (10, 4000)),
    "predict hypoxemia": (partial(create_predict_job, "hypoxemia"), "patients", (10, 60_000)),
}


def measure_process(arguments: list[Any]) -> tuple[float, ...]:
    """Return the CPU seconds, elapsed seconds and peak MB of the best run. Repeat quick runs."""
    costs: list[tuple[float, ...]] = []
    while len(costs) < MAX_RUN_COUNT and sum(cost[0] for cost in costs) < REPEAT_BELOW_CPU_S:
        result = subprocess.run(
            [sys.executable, "-c", LAUNCHER, *map(str, arguments)], capture_output=True, text=True
        )
        if result.returncode:
            sys.exit(result.stderr)
        costs.append(tuple(map(float, result.stdout.split())))
    return min(costs)


def measure_function_cpu_s(function: Callable[[], object], imported: bool) -> float:
    """Return the CPU seconds of one call. Unless `imported`, make a warm-up call first."""
    with joblib.parallel_config("sequential"):  # a running worker's CPU time cannot be read
        if not imported:
            function()
        before = os.times()
        function()
        return sum(os.times()[:4]) - sum(before[:4])


def measure_job(name: str, seed: int) -> Iterator[str]:
    """Yield a Markdown table row for each input size of a job, and for each of its peers."""
    create_job, unit, sizes = JOBS[name]
    for size in sizes:
        input_label = f"{size:,} {unit}" if size else ""
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            job = create_job(size, seed)
            programs = [(f"`{name}`", [*CAPNOGUARD, *job.arguments], job.function)]
            for peer, code in job.peers.items():
                programs.append((peer, [sys.executable, "-c", code], partial(exec, code, {})))
            for label, arguments, function in programs:
                cpu_s, elapsed_s, peak_mb = measure_process(arguments)
                function_cell = ""
                if function:
                    function_cell = (
                        f"{measure_function_cpu_s(function, imported=size != sizes[0]):.2f}"
                    )
                yield (
                    f"| {label} | {input_label} | {cpu_s:.2f} | {elapsed_s:.2f} | {peak_mb:.0f} "
                    f"| {function_cell} |"
                )


def find_jobs(prefix: str) -> list[str]:
    """Return the job named `prefix`, or else all the jobs whose names start with it."""
    if prefix in JOBS:
        return [prefix]
    return [name for name in JOBS if name.startswith(prefix)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "jobs", nargs="*", metavar="JOB", help=f"one of these, or a prefix: {', '.join(JOBS)}"
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.disable()
    print("| Job | Input | Command, CPU s | Elapsed s | Peak MB | Function, CPU s |")
    print("| --- | --- | --: | --: | --: | --: |")
    for job in arguments.jobs or JOBS:
        for name in find_jobs(job):
            for row in measure_job(name, arguments.seed):
                print(row, flush=True)


if __name__ == "__main__":
    main()
