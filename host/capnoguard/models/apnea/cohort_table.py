"""The patient characteristics section of the apnea report."""

import pandas as pd

from capnoguard.data.patients import PatientRecord
from capnoguard.evaluation.report import Report
from capnoguard.models.apnea.events import Cohort

_BINARY_CHARACTERISTICS = ("female", "sleep_apnea", "asa_3_or_more")


def add_cohort_section(report: Report, cohort: Cohort) -> None:
    """Append a table of patient characteristics and a table of excluded apneas."""
    events = cohort.events
    by_patient = {patient.id: _collect_characteristics(patient) for patient in cohort.patients}
    table = pd.DataFrame(by_patient, dtype=float).T
    groups = [
        table,
        table[table.index.isin(events.patients)],
        table[table.index.isin(events.patients[events.prolonged])],
    ]
    rows: list[list[object]] = [["Patients", *(len(group) for group in groups)]]
    for name in table.columns:
        rows.append([name, *(_summarize_column(group[name]) for group in groups)])

    report.add_heading("Patients")
    report.add_table(
        ("", "All", "With an apnea of 15 s or more", "With a prolonged apnea"),
        rows,
        "Median (interquartile range) or count (percentage), and the number of patients with a "
        "known value. Each drug's total covers only the patients who received it.",
    )
    report.add_table(("Excluded apneas", "Count"), cohort.excluded.items(), f"Included: {events}.")


def _collect_characteristics(patient: PatientRecord) -> dict[str, float | None]:
    """Return the patient's details, recording time, dose count and drug totals; None if unknown."""
    values = dict(vars(patient.details))
    asa_class = values.pop("asa")
    values["recorded_minutes"] = sum(run.duration_s for run in patient.runs) / 60
    values["asa_3_or_more"] = None if asa_class is None else asa_class >= 3
    values["doses"] = None if patient.doses is None else len(patient.doses)
    for dose in patient.doses or ():
        for drug, amount in dose.amounts.items():
            values[drug] = values.get(drug, 0) + amount
    return values


def _summarize_column(values: pd.Series) -> str:
    known_values = values.dropna()
    if known_values.empty:
        return "no data"
    if values.name in _BINARY_CHARACTERISTICS:
        summary = f"{known_values.sum():g} ({known_values.mean():.0%})"
    else:
        lower_quartile, median, upper_quartile = known_values.quantile([0.25, 0.5, 0.75]).round(1)
        summary = f"{median:g} ({lower_quartile:g} to {upper_quartile:g})"
    return f"{summary} of {len(known_values)}"
