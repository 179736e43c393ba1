"""The text that `train apnea` and `evaluate` print."""

from capnoguard.evaluation.estimates import Interval
from capnoguard.evaluation.report import format_number
from capnoguard.models.apnea.events import format_exclusion
from capnoguard.models.apnea.predictions import ModelMetrics
from capnoguard.models.apnea.results import EvaluationResults

_MIN_LABEL_WIDTH = 20
_ROW_FORMAT = "{:>7}{:>9}{:>10}{:>7}{:>10}{:>9}{:>9}{:>9}"
_HEADER = _ROW_FORMAT.format(
    "apneas", "patients", "prolonged", "AUROC", "warning_s", "nuisance", "smoothed", "unwarned"
)
_LEGEND = (
    "warning_s: mean time from the alarm to the 30 s mark, for prolonged apneas (30 s or more).",
    "nuisance: fraction of apneas of 15 to 29 s that raise an alarm.",
    "smoothed: nuisance with each duration spread over +/-2.5 s.",
    "unwarned: fraction of prolonged apneas with no alarm before 30 s.",
)


def format_summary(results: EvaluationResults) -> list[str]:
    """Return the lines of the metrics table, the notices and the acceptance test results."""
    lines = [*_format_table(results), *_LEGEND, results.method]
    for reason, count in results.cohort.excluded.items():
        if count:
            lines.append(format_exclusion(reason, count))
    lines += results.notices
    lines += reversed(results.acceptance_statements)  # the requested test is printed last
    return lines


def _format_table(results: EvaluationResults) -> list[str]:
    """Return a header and a row for each model, the timer and, if there are several, each site."""
    rows = dict(results.metrics.models)
    timer = results.timer_predictions
    rows[timer.model_name] = timer.compute_metrics(results.bootstrap)
    if len(results.metrics.sites) > 1:
        for site, metrics in results.metrics.sites.items():
            rows[f"site {site}"] = metrics

    label_width = max(_MIN_LABEL_WIDTH, *(len(label) for label in rows))
    lines = ["model".ljust(label_width) + _HEADER]
    for label, metrics in rows.items():
        lines.append(label.ljust(label_width) + _format_row(metrics))
    return lines


def _format_row(metrics: ModelMetrics) -> str:
    return _ROW_FORMAT.format(
        metrics.apneas,
        metrics.patients,
        metrics.prolonged,
        _format_metric(metrics.auroc, decimals=3),
        _format_metric(metrics.warning_s, decimals=1),
        _format_metric(metrics.nuisance, decimals=2),
        _format_metric(metrics.smoothed_nuisance, decimals=2),
        _format_metric(metrics.unwarned, decimals=2),
    )


def _format_metric(metric: Interval, decimals: int) -> str:
    return "n/a" if metric.value is None else format_number(metric.value, decimals)
