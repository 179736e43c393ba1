"""Write a scenario's simulated patient as a file that `replay` reads."""

import gzip
from pathlib import Path

from capnoguard.data.recordings import recording_text
from capnoguard.errors import InputError
from capnoguard.files import write_file
from capnoguard.rig.emulators import initialize_emulator
from capnoguard.rig.emulators.captures import is_capture
from capnoguard.rig.scenarios.loading import Scenario
from capnoguard.rig.simulator import simulate


def write_recording(scenario: Scenario, output_path: Path, seed: int | None = None) -> None:
    """Write the waveform, without faults or commands, as .csv, .csv.gz or a .bin capture.

    `seed` replaces the scenario's.
    """
    if not scenario.patient:
        raise InputError(f"{scenario.path}: plays a recording, so there is nothing to simulate")
    suffix = output_path.suffix.lower()
    if suffix in (".edf", ".xlsx"):
        raise InputError(f"{output_path}: cannot write {suffix}; use .csv, .csv.gz or .bin")
    if seed is None:
        seed = scenario.seed
    emulator = scenario.create_emulator()
    co2_mmhg = simulate(scenario.patient, seed, emulator.RATE_HZ).co2_mmhg
    if is_capture(output_path):
        initialize_emulator(emulator, scenario.sensor)
        content = b"".join(map(emulator.send, emulator.split_into_cycles([co2_mmhg])))
    else:
        content = recording_text(co2_mmhg, emulator.RATE_HZ).encode()
    if suffix == ".gz":
        content = gzip.compress(content, compresslevel=6, mtime=0)
    write_file(output_path, "recording", content, simulated=True)
