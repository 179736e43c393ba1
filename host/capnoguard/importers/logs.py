"""Build an apnea dataset from recordings and device logs, by replaying them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from capno.settings import SENSORS
from capnoguard.batch import run_batch
from capnoguard.data.apnea_dataset import DATASET_FILE, UNKNOWN, format_dataset_files
from capnoguard.data.patients import DETAIL_TYPES, Dose, PatientDetails, PatientRecord
from capnoguard.errors import CheckFailed, InputError
from capnoguard.files import validate_output, write_output
from capnoguard.importers.recording_files import find_recordings
from capnoguard.importers.state_labels import label_states
from capnoguard.protocol.case_log import CaseLog, find_log, read_case_log
from capnoguard.protocol.patient_entries import PatientEntries
from capnoguard.rig.emulators import open_emulator
from capnoguard.rig.log_replay.inputs import schedule_commands
from capnoguard.rig.replay import read_recording_cycles
from capnoguard.rig.targets import check_target

_OUTPUT_KIND = "apnea dataset"
_TARGETS = ("host", "c")
_STANDBY_COMMANDS = ("standby", "end_case")
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImportResult:
    """The imported patients, an error for each unusable file, and whether `out` was written."""

    patients: list[PatientRecord]
    failures: list[InputError | CheckFailed]
    written: bool


def import_logs(
    paths: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    unit: str | None = None,
    column: str | int | None = None,
    rate_hz: float | None = None,
    gain: float | None = None,
    sensor: str | None = None,
    simulated: bool = False,
    target: str = "host",
) -> ImportResult:
    """Label each recording with the firmware's breathing states, and write an apnea dataset.

    A recording is one patient, unless its log (NAME.jsonl) starts another.

    Args:
        paths: Recordings, or directories of them.
        out: The dataset directory. If any file is unusable, an existing dataset is not replaced.
        unit: The CO2 unit, as for `replay`.
        column: The CO2 column, as for `replay`.
        rate_hz: The sample rate, as for `replay`.
        gain: A factor for the recorded values, as for `replay`.
        sensor: The sensor protocol. By default the log's, else capnostat.
        simulated: Mark the dataset as not coming from real patients.
        target: Where the firmware runs: host, or c for the compiled C library, which is faster.
    """
    if target not in _TARGETS:
        raise InputError(f"target={target!r} must be one of {', '.join(_TARGETS)}")
    output_directory = Path(out)
    file_names = list(format_dataset_files([]))
    validate_output(output_directory, _OUTPUT_KIND, file_names, simulated=simulated)
    open_emulator(sensor or SENSORS[0])  # Reports an invalid sensor once, not for each file.
    check_target(target, None, ())
    if isinstance(paths, str | Path):
        paths = [paths]
    output_paths = [output_directory / name for name in file_names]
    patient_ids = find_recordings([Path(path) for path in paths], output_paths)

    patients: list[PatientRecord] = []
    failures = []
    import_one = partial(
        _import_recording,
        sensor=sensor,
        unit=unit,
        column=column,
        rate_hz=rate_hz,
        gain=gain,
        target=target,
    )
    for path, result in run_batch(import_one, list(patient_ids)):
        if isinstance(result, Exception):
            failures.append(result)
            continue
        new_patients, is_simulated = result
        if not new_patients:
            _logger.info("%s: skipped; it contains no patient, only a device in standby", path)
            continue
        patients += [replace(each, id=patient_ids[path] + each.id) for each in new_patients]
        simulated |= is_simulated
    if not patients and not failures:
        raise InputError(f"none of the {len(patient_ids)} recordings contains a patient")

    keeps_existing_dataset = bool(failures) and (output_directory / DATASET_FILE).exists()
    written = bool(patients) and not keeps_existing_dataset
    if written:
        files = format_dataset_files(patients, simulated=simulated)
        write_output(output_directory, _OUTPUT_KIND, files, simulated=simulated)
    return ImportResult(patients, failures, written)


def _import_recording(
    path: Path,
    sensor: str | None,
    unit: str | None,
    column: str | int | None,
    rate_hz: float | None,
    gain: float | None,
    target: str,
) -> tuple[list[PatientRecord], bool]:
    """Return the patients of one recording, and whether its log marks it as simulated.

    Each id is only a suffix: "#1", "#2" and so on, or "" for a single patient.
    """
    log_path = find_log(path)
    log = read_case_log(log_path) if log_path else None
    if log is None:
        log = CaseLog(path)
    records = [_create_patient_record(entries, log.path) for entries in log.patients]
    sensor = sensor or log.sensor or SENSORS[0]
    commands = schedule_commands(command for command in log.commands if command.name != "set")
    emulator = open_emulator(sensor)
    cycles = read_recording_cycles(path, emulator, unit, column, rate_hz, gain)

    patients = []
    runs_by_patient = label_states(cycles, emulator, sensor, commands, target)
    for record, runs in zip(records, runs_by_patient, strict=False):
        if any(run.state != UNKNOWN for run in runs):
            patients.append(replace(record, runs=runs))
    # `monitor` also records the idle device before and after a case.
    if not patients and not _includes_standby(log):
        raise InputError(f"{path}: the firmware finds no breath in this recording")
    if len(patients) > 1:
        patients = [replace(patient, id=f"#{number}") for number, patient in enumerate(patients, 1)]
    return patients, log.simulated


def _includes_standby(log: CaseLog) -> bool:
    if log.initial_status.get("state") == "standby":
        return True
    return any(command.line in _STANDBY_COMMANDS for command in log.commands)


def _create_patient_record(entries: PatientEntries, log_path: Path) -> PatientRecord:
    """Return a record without id or states. Raise `InputError` for an implausible value."""
    line_number = entries.details_line_number
    try:
        details = PatientDetails.from_values(*(entries.details.get(key) for key in DETAIL_TYPES))
        doses = []
        for dose in sorted(entries.doses, key=lambda dose: dose.time_s):
            line_number = dose.line_number
            doses.append(Dose.from_amounts(dose.time_s, **dose.amounts))
    except ValueError as error:
        raise InputError(f"{log_path}, line {line_number}: {error}") from error
    return PatientRecord("", [], doses or None, details)
