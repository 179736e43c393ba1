"""Format the evidence of a `hil` run: its report, and its events as JSON lines."""

import json
import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from capnoguard.rig.reports.identity import Identity, compute_short_digest
from capnoguard.rig.reports.plot_layout import PlotLayout, lay_out_plot
from capnoguard.rig.reports.rendering import render_page
from capnoguard.rig.scenarios.evaluation import Evaluation, Measurement
from capnoguard.rig.scenarios.runner import Outcome
from capnoguard.rig.spans import PRIORITY_COLORS

EVENTS_FILE = "events.jsonl"


class _CheckRow(NamedTuple):
    """One expectation, or one of its measurements, as the cells of a table."""

    expected: str
    origin: str
    limit: str
    measured: str
    margin: str
    occurrences: str
    is_met: bool


class _Section(NamedTuple):
    """What the report shows for one scenario.

    Attributes:
        source: The scenario's name or path, as it was given.
        outcome: Its outcome.
        digest: The start of its file's SHA-256 digest.
        checks: A row for each expectation or measurement.
        critical_latency: The latency with the smallest margin, if any was expected.
        plot: Its plot, or None if it was skipped.
    """

    source: str
    outcome: Outcome
    digest: str
    checks: list[_CheckRow]
    critical_latency: _CheckRow | None
    plot: PlotLayout | None


def format_evidence_report(
    identity: Identity, outcomes: Mapping[str, Outcome], errors: Mapping[str, str], passed: bool
) -> str:
    """Return report.html. `errors` has the message of each scenario that could not run."""
    sections = [_build_section(source, outcome) for source, outcome in outcomes.items()]
    executed = [section for section in sections if not section.outcome.skipped]
    executed.sort(key=lambda section: not section.outcome.failures)  # failures first
    return render_page(
        "hil.html",
        identity=identity,
        passed=passed,
        counts=Counter(outcome.status for outcome in outcomes.values()),
        partial_count=sum(
            bool(each.outcome.omissions and not each.outcome.failures) for each in executed
        ),
        executed=executed,
        skipped=[section for section in sections if section.outcome.skipped],
        errors=errors,
        events_file=EVENTS_FILE,
        priority_colors=PRIORITY_COLORS,
    )


def format_event_lines(outcomes: Mapping[str, Outcome]) -> str:
    """Return each event as a JSON line, with its `scenario` and `time_s` on the rig's clock."""
    lines = []
    for source, outcome in outcomes.items():
        for time_s, event in outcome.events:
            lines.append(json.dumps({"scenario": source, "time_s": time_s} | event) + "\n")
    return "".join(lines)


def _build_section(source: str, outcome: Outcome) -> _Section:
    digest = compute_short_digest(outcome.scenario.path)
    if outcome.skipped:
        return _Section(source, outcome, digest, [], None, None)
    checks = []
    for evaluation in outcome.evaluations:
        checks += [_format_measurement(evaluation, each) for each in evaluation.measurements]
        if not evaluation.measurements:
            checks.append(_format_untimed(evaluation))
    critical_latency = _select_critical_latency(outcome)
    return _Section(source, outcome, digest, checks, critical_latency, lay_out_plot(outcome))


def _select_critical_latency(outcome: Outcome) -> _CheckRow | None:
    """Return the latency with the smallest margin. Unless one failed, prefer a `latency_s`."""
    ranked_rows = []
    for evaluation in outcome.evaluations:
        for measurement in evaluation.measurements:
            if not measurement.origin:
                continue
            margin_s = -math.inf if measurement.margin_s is None else measurement.margin_s
            is_derived = evaluation.expectation.latency_s is None
            rank = (measurement.is_within_limits, is_derived, margin_s)
            ranked_rows.append((rank, _format_measurement(evaluation, measurement)))
    return min(ranked_rows)[1] if ranked_rows else None


def _format_measurement(evaluation: Evaluation, measurement: Measurement) -> _CheckRow:
    origin = "the first sample"
    if measurement.origin:
        origin = f"{measurement.origin}, at {measurement.origin_s:g} s"
    minimum_s, maximum_s = measurement.limits_s
    has_value = measurement.value_s is not None
    return _CheckRow(
        expected=_describe_event(evaluation),
        origin=origin,
        limit=f"{minimum_s:g} to {maximum_s:g} s",
        measured=f"{measurement.value_s:.2f} s" if has_value else "did not occur",
        margin=f"{measurement.margin_s:+z.2f} s" if has_value else "",
        occurrences=_format_count(evaluation),
        is_met=not evaluation.failure,
    )


def _format_untimed(evaluation: Evaluation) -> _CheckRow:
    earliest_s, latest_s = evaluation.expectation.between_s
    origin = "the first sample"
    if latest_s < math.inf:
        limit = f"{earliest_s:g} to {latest_s:g} s"
    elif earliest_s > 0:
        limit = f"{earliest_s:g} s or later"
    else:
        origin = ""
        limit = "any time"
    occurrences = _format_count(evaluation)
    expected = _describe_event(evaluation)
    return _CheckRow(expected, origin, limit, "", "", occurrences, not evaluation.failure)


def _format_count(evaluation: Evaluation) -> str:
    count = evaluation.expectation.count
    return f"{evaluation.match_count} (needs {'1+' if count is None else count})"


def _describe_event(evaluation: Evaluation) -> str:
    """Return a short form of the expected event, such as "apnea (priority='high')"."""
    fields = dict(evaluation.expectation.fields)
    subject = fields.pop("event")
    if subject in ("alarm", "output"):
        subject = fields.pop("name", subject)
        if not fields.pop("active"):
            subject = f"end of {subject}"
    details = ", ".join(f"{key}={value!r}" for key, value in fields.items())
    return f"{subject} ({details})" if details else subject
