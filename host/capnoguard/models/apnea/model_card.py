"""The sections of the apnea report that describe the integer models."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from capno.scoring.apnea_model import ADULT_AGE_YEARS
from capno.scoring.drugs import STUDY_DRUGS
from capnoguard.evaluation.report import Report
from capnoguard.models.apnea import charts
from capnoguard.models.apnea.events import FEATURE_NAMES, Events
from capnoguard.models.apnea.fitted import PretrainedModel

_USE_AND_LIMITATIONS = (
    "Intended use: to choose when, between 15 and 25 s of apnea, a medium-priority alarm sounds "
    "during procedural sedation. No model can delay or cancel the alarm at 30 s, or show that an "
    "apnea is harmless. This is not a medical device.",
    "Staff who see the capnogram may intervene and end an apnea early, and manually annotated "
    "durations differ from those of a breath detector. Both affect what the models learn.",
    "The inputs and hyperparameters of the default models were selected on the published study, "
    "so their metrics on that study are optimistic.",
)


class _Importance(NamedTuple):
    model_name: str
    input_name: str
    probability_change: float
    delay_change_s: float


def add_importance_section(
    report: Report, models: Sequence[PretrainedModel], events: Events
) -> None:
    """Append the permutation importance of each input of each model."""
    rng = np.random.default_rng(0)
    rows = []
    for pretrained in models:
        rows += _compute_importances(pretrained, events, rng)
    rows.sort(key=lambda row: (row.model_name, row.probability_change), reverse=True)
    report.add_heading("Input importance")
    report.add_table(
        ("Model", "Input", "Change in probability", "Change in delay (s)"),
        rows,
        "Permutation importance: the mean absolute change in the output when one input is "
        "shuffled among the apneas. It shows which inputs the model uses, not whether they "
        "improve its accuracy.",
    )


def add_model_card(report: Report, models: Sequence[PretrainedModel], events: Events) -> None:
    """Append each model's supported patients, memory cost and delay table, and the limitations."""
    report.add_heading("Model card")
    report.add_table(
        ("Model", "Ages (years)", "Drugs", "Flash (bytes)", "Heap (bytes)", "Maximum error"),
        [_format_model_row(pretrained) for pretrained in models],
        "Memory use is the transpiler's estimate, and was not measured on a board. The error is "
        "the difference in probability between the integer model and the floating-point model.",
    )
    tables_ms = {pretrained.name: pretrained.model.constants["DELAYS_MS"] for pretrained in models}
    report.add_figure(
        charts.plot_delays_and_durations(tables_ms, events.duration_s),
        "Left: the alarm delay of each policy. Right: the distribution of apnea durations.",
    )
    report.add_bullets(_USE_AND_LIMITATIONS)


def _compute_importances(
    pretrained: PretrainedModel, events: Events, rng: np.random.Generator
) -> list[_Importance]:
    original = pretrained.predict_events(events)
    if len(original.events) == 0:
        return []
    importances = []
    for name in pretrained.inputs:
        encoded_features = original.events.encoded_features.copy()
        rng.shuffle(encoded_features[:, FEATURE_NAMES.index(name)])
        shuffled_events = replace(original.events, encoded_features=encoded_features)
        shuffled = pretrained.predict_events(shuffled_events)
        probability_change = np.abs(shuffled.probabilities - original.probabilities).mean()
        delay_change_s = np.abs(shuffled.delays_s - original.delays_s).mean()
        importances.append(
            _Importance(pretrained.name, name, probability_change.round(3), delay_change_s.round(3))
        )
    return importances


def _format_model_row(pretrained: PretrainedModel) -> list[object]:
    model = pretrained.model
    min_age_years, max_age_years = model.constants.get("AGE_YEARS", ADULT_AGE_YEARS)
    if pretrained.name == "capnogram":
        drugs = "any"
    else:
        drugs = ", ".join(model.constants.get("DRUGS", STUDY_DRUGS))
    cost = model.cost()
    return [
        pretrained.name,
        f"{min_age_years} to {max_age_years}",
        drugs,
        cost.flash_bytes,
        cost.heap_bytes,
        f"{model.error_bound:.0e}",
    ]
