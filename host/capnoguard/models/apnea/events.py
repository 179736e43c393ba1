"""Extract one row per apnea from datasets, with features computed by the device's code."""

import hashlib
import logging
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from capno.core.prediction.features import MISSING_FEATURE
from capno.core.prediction.history import MIN_SCORED_APNEA_S, PROLONGED_APNEA_S
from capno.scoring.feature_table import FEATURE_NAMES, FEATURE_SCALES
from capnoguard.data.apnea_dataset import APNEA, UNKNOWN, read_apnea_dataset
from capnoguard.data.patients import PatientRecord, StateRun
from capnoguard.data.tables.writer import format_csv
from capnoguard.errors import InputError
from capnoguard.files import write_file
from capnoguard.models.apnea.device_features import measure_apneas
from capnoguard.models.driver import Datasets, parse_dataset_paths

MAX_EVENTS = 40_000
# The reasons for excluding an apnea, as the report and the summary print them.
TOO_SHORT = f"Shorter than {MIN_SCORED_APNEA_S} s, so the device does not score it"
CENSORED = f"Shorter than {PROLONGED_APNEA_S} s and next to missing data, so the outcome is unknown"

_PATIENT_DIGEST_LENGTH = 12  # hexadecimal digits

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Events:
    """Apneas of 15 s or more with a known outcome. Each array has one row per apnea."""

    indices: np.ndarray  # row numbers in `Cohort.events`
    patients: np.ndarray  # patient IDs
    start_s: np.ndarray
    duration_s: np.ndarray
    encoded_features: np.ndarray  # the device's scaled integers, in the order of FEATURE_NAMES

    def __len__(self) -> int:
        return len(self.patients)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def __str__(self) -> str:
        prolonged_count = self.prolonged.sum()
        return f"{len(self)} apneas in {self.patient_count} patients, {prolonged_count} prolonged"

    @property
    def prolonged(self) -> np.ndarray:
        """The outcomes: True for an apnea of 30 s or more."""
        return self.duration_s >= PROLONGED_APNEA_S

    @property
    def patient_count(self) -> int:
        return len(set(self.patients))

    def get_patient_mask(self, patient_ids: Collection[str]) -> np.ndarray:
        """Return a boolean mask of the events that belong to `patient_ids`."""
        return np.array([patient_id in patient_ids for patient_id in self.patients], dtype=bool)

    def get_encoded_features(self, names: Sequence[str]) -> np.ndarray:
        """Return the named features as the device's integers, with shape [event, name]."""
        return self.encoded_features[:, [FEATURE_NAMES.index(name) for name in names]]

    def get_feature_values(self, names: Sequence[str]) -> np.ndarray:
        """Return the named features in physical units, with shape [event, name]; NaN if missing."""
        encoded = self.get_encoded_features(names)
        scales = [FEATURE_SCALES[name] for name in names]
        return np.where(encoded == MISSING_FEATURE, np.nan, encoded / scales)

    def select_complete(self, names: Sequence[str]) -> Self:
        """Return the events in which none of the named features is missing."""
        is_present = self.get_encoded_features(names) != MISSING_FEATURE
        return self[is_present.all(axis=1)]


@dataclass(frozen=True)
class Cohort:
    """The patients of one or more datasets, and their apneas."""

    patients: Sequence[PatientRecord]
    events: Events
    excluded: Counter[str]  # number of apneas that are not in `events`, by reason
    monitored_hours: float
    sites: Mapping[Path, set[str]]  # patient IDs by dataset directory
    digest: str = ""  # SHA-256 of the datasets
    simulated: bool = False

    @cached_property
    def patient_digests(self) -> dict[str, str]:
        """A hash of the state sequence of each patient who has an event, by patient ID.

        The hash identifies a patient across datasets and runs, even under another ID.
        """
        scored_ids = set(self.events.patients)
        digests = {}
        for patient in self.patients:
            if patient.id in scored_ids:
                states = str([(run.duration_s, run.state) for run in patient.runs])
                digests[patient.id] = _hash_text(states)[:_PATIENT_DIGEST_LENGTH]
        return digests

    def format_site_paths(self) -> str:
        """Return the dataset directories, comma-separated, as the prefix of an error message."""
        return ", ".join(str(directory) for directory in self.sites)


def read_cohort(dataset: Datasets) -> Cohort:
    """Read one or more apnea datasets, and extract their events.

    With several datasets, patient IDs get the directory name as a prefix, as in `ward/p1`. Raise
    `InputError` if a dataset or a patient occurs twice, or there are over `MAX_EVENTS` apneas.
    """
    directories = parse_dataset_paths(dataset)
    patients: list[PatientRecord] = []
    sites: dict[Path, set[str]] = {}
    digests = []
    simulated = False
    apnea_count = 0
    for directory, prefix in zip(directories, _choose_id_prefixes(directories), strict=True):
        if directory in sites:
            raise InputError(f"{directory}: the dataset is given twice")
        site = read_apnea_dataset(directory)
        for patient in site.patients:
            patients.append(replace(patient, id=prefix + patient.id))
            apnea_count += sum(is_scored_apnea(run) for run in patient.runs)
        if apnea_count > MAX_EVENTS:
            raise InputError(
                f"{directory}: {apnea_count:,} apneas of {MIN_SCORED_APNEA_S} s or more; "
                f"the limit is {MAX_EVENTS:,} for all datasets together"
            )
        sites[directory] = {prefix + patient.id for patient in site.patients}
        digests.append(site.digest)
        simulated |= site.simulated

    patients.sort(key=lambda patient: patient.id)
    digest = digests[0] if len(digests) == 1 else _hash_text("".join(sorted(digests)))
    cohort = replace(find_events(patients), sites=sites, digest=digest, simulated=simulated)
    _reject_duplicate_patients(cohort)
    return cohort


def is_scored_apnea(run: StateRun) -> bool:
    """Return whether `run` is an apnea that is long enough for the device to score."""
    return run.state == APNEA and run.duration_s >= MIN_SCORED_APNEA_S


def find_events(patients: Sequence[PatientRecord]) -> Cohort:
    """Compute the features of every apnea of `patients`, and return a cohort without sites."""
    patient_ids = []
    rows = []
    excluded = Counter({TOO_SHORT: 0, CENSORED: 0})
    monitored_s = 0
    for patient in patients:
        monitored_s += sum(run.duration_s for run in patient.runs if run.state != UNKNOWN)
        for run, is_censored, encoded_features in measure_apneas(patient):
            if run.duration_s < MIN_SCORED_APNEA_S:
                excluded[TOO_SHORT] += 1
            elif is_censored:
                excluded[CENSORED] += 1
            else:
                patient_ids.append(patient.id)
                rows.append([run.start_s, run.duration_s, *encoded_features])
    table = np.array(rows, dtype=np.int64).reshape(len(rows), 2 + len(FEATURE_NAMES))
    events = Events(
        indices=np.arange(len(rows)),
        patients=np.array(patient_ids, dtype=str),
        start_s=table[:, 0],
        duration_s=table[:, 1],
        encoded_features=table[:, 2:],
    )
    return Cohort(patients, events, excluded, monitored_hours=monitored_s / 3600, sites={})


def format_exclusion(reason: str, count: int) -> str:
    """Return the message for `count` apneas that were excluded for `reason`."""
    return f"Excluded apneas: {count}. {reason}."


def write_features(dataset: Datasets, out: str | Path) -> Events:
    """Write a CSV file to `out` with one row per apnea that training would use.

    The columns are `patient`, `start_s`, `duration_s` and every feature that the device computes.
    A missing feature is an empty cell. Return the apneas that were written.
    """
    cohort = read_cohort(dataset)
    events = cohort.events
    if cohort.excluded[CENSORED]:
        _logger.warning(format_exclusion(CENSORED, cohort.excluded[CENSORED]))
    feature_values = events.get_feature_values(FEATURE_NAMES)
    numeric_rows = np.column_stack([events.start_s, events.duration_s, feature_values]).tolist()
    rows = (
        [patient_id, *map(_format_cell, values)]
        for patient_id, values in zip(events.patients, numeric_rows, strict=True)
    )
    text = format_csv(["patient", "start_s", "duration_s", *FEATURE_NAMES], rows)
    write_file(Path(out), "table of features", text, simulated=cohort.simulated)
    return events


features = write_features  # exported as `capnoguard.features`


def _format_cell(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.10g}"


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _choose_id_prefixes(directories: Sequence[Path]) -> list[str]:
    """Return each dataset's patient ID prefix: its name, or its path if the name is not unique."""
    if len(directories) == 1:
        return [""]
    names = [directory.resolve().name for directory in directories]
    prefixes = []
    for directory, name in zip(directories, names, strict=True):
        label = name if names.count(name) == 1 else directory.as_posix()
        prefixes.append(f"{label}/")
    return prefixes


def _reject_duplicate_patients(cohort: Cohort) -> None:
    """Raise `InputError` if patients in different datasets have the same state sequence."""
    first_id_by_digest: dict[str, str] = {}
    for site_ids in cohort.sites.values():
        for patient_id in sorted(site_ids & cohort.patient_digests.keys()):
            digest = cohort.patient_digests[patient_id]
            first_id = first_id_by_digest.setdefault(digest, patient_id)
            if first_id not in site_ids:
                raise InputError(
                    f"patients {first_id} and {patient_id} have identical states; "
                    "each patient must be in only one dataset"
                )
