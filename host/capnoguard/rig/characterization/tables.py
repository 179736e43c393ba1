"""Format a characterization as tables, for the report and for the terminal."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from capnoguard.rig.characterization import accuracy, latency, thresholds
from capnoguard.rig.characterization.accuracy import AccuracyPoint
from capnoguard.rig.characterization.results import Characterization

_NO_VALUE = "none"


class Table(NamedTuple):
    title: str
    method: str
    header: list[str]
    rows: list[list[str]]


def build_tables(result: Characterization) -> list[Table]:
    """Return the tables that have any rows."""
    tables = [
        *_build_accuracy_tables(result.accuracy),
        *_build_threshold_tables(result),
        _build_latency_table(result),
        _build_signal_table(result),
        Table(
            "Not measured",
            "",
            ["Measurement", "Reason"],
            [[name, reason] for name, reason in result.not_measured.items()],
        ),
    ]
    return [table for table in tables if table.rows]


def format_markdown(tables: Sequence[Table]) -> str:
    """Return the tables as Markdown with aligned columns, without their methods."""
    lines = []
    for table in tables:
        columns = zip(table.header, *table.rows, strict=True)
        widths = [max(map(len, column)) for column in columns]
        rule = ["-" * width for width in widths]
        lines += [f"## {table.title}", ""]
        for row in (table.header, rule, *table.rows):
            cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
            lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)


def _build_accuracy_tables(points: Sequence[AccuracyPoint]) -> list[Table]:
    def build_grid(title: str, method: str, format_cell: Callable[[AccuracyPoint], str]) -> Table:
        header = ["Breaths a minute", *(f"{each} mmHg" for each in accuracy.ETCO2_LEVELS_MMHG)]
        rows_by_rate: dict[float, list[str]] = {}
        for point in points:
            row = rows_by_rate.setdefault(point.rate_bpm, [f"{point.rate_bpm:g}"])
            row.append(format_cell(point))
        return Table(title, method, header, list(rows_by_rate.values()))

    error_method = (
        "The reported minus the true value, for the breath with the largest error. The first "
        f"{accuracy.SETTLING_BREATH_COUNT} reported breaths are excluded. "
        f'"{_NO_VALUE}" means that the device reported no value after those.'
    )
    tables = [
        build_grid(
            "Breaths detected",
            "Reported and true breaths, by true rate and EtCO2. Each cell is a run from power-on, "
            f"with regular breaths for at least {accuracy.MIN_DURATION_S} s.",
            lambda point: f"{point.reported_breath_count}/{point.true_breath_count}",
        )
    ]
    if any(point.rate_error_bpm is not None for point in points):
        title = "Rate error (breaths a minute)"
        tables.append(build_grid(title, error_method, lambda x: _format_error(x.rate_error_bpm)))
    if any(point.etco2_error_mmhg is not None for point in points):
        title = "EtCO2 error (mmHg)"
        tables.append(build_grid(title, error_method, lambda x: _format_error(x.etco2_error_mmhg)))
    return tables


def _format_error(error: float | None) -> str:
    return _NO_VALUE if error is None else f"{error:+z.1f}"


def _build_threshold_tables(result: Characterization) -> list[Table]:
    def format_row(threshold: thresholds.Threshold) -> list[str]:
        passed = _NO_VALUE if threshold.passed_mmhg is None else f"{threshold.passed_mmhg:g} mmHg"
        failed = "none in the sweep"
        if threshold.failed_mmhg is not None:
            failed = f"{threshold.failed_mmhg:g} mmHg: {threshold.failure}"
        return [threshold.condition, passed, failed]

    def format_steps(amplitudes_mmhg: Sequence[float]) -> str:
        return f"The sweep is {', '.join(map(str, amplitudes_mmhg))} mmHg, until the first failure."

    breath_method = (
        f"{thresholds.SMALL_BREATH_COUNT} breaths at 12 a minute. An amplitude passes if there is "
        "no apnea alarm and, for a device that reports breaths, at most "
        f"{thresholds.MAX_MISSED_BREATH_COUNT} is missed. "
    )
    ripple_method = (
        "A regular cardiogenic oscillation during an apnea, peak to peak. An amplitude passes if "
        f"the apnea alarm is at most {thresholds.MAX_RIPPLE_DELAY_S} s later than without it, and "
        "stays active. "
    )
    return [
        Table(
            "Smallest detected breath",
            breath_method + format_steps(thresholds.BREATH_AMPLITUDES_MMHG),
            ["Condition", "Detected", "First failure"],
            [format_row(threshold) for threshold in result.smallest_breaths],
        ),
        Table(
            "Tolerated ripple",
            ripple_method + format_steps(thresholds.RIPPLE_AMPLITUDES_MMHG),
            ["Condition", "Tolerated", "First failure"],
            [format_row(threshold) for threshold in result.tolerated_ripples],
        ),
    ]


def _build_latency_table(result: Characterization) -> Table:
    rows = []
    for each in result.latencies:
        values_s = [value_s for value_s in each.trials_s if value_s is not None]
        cell = _format_range((min(values_s), max(values_s)), "s") if values_s else _NO_VALUE
        rows.append([each.alarm, each.condition, cell, f"{len(values_s)}/{len(each.trials_s)}"])
    method = (
        "From the true start of the condition, with the device's own alarm settings. For an apnea "
        "and for weak breaths, that is the end of the last normal exhalation. The trials follow "
        f"breathing at {', '.join(map(str, latency.INITIAL_RATES_BPM))} a minute, and each "
        f"condition lasts at least {latency.TIMEOUT_S} s."
    )
    header = ["Alarm", "Condition", "Latency", "Trials with the event"]
    return Table("Alarm latency", method, header, rows)


def _build_signal_table(result: Characterization) -> Table:
    rows = [
        [
            timing.priority,
            timing.quantity,
            _format_range(timing.measured, timing.unit) if timing.measured else _NO_VALUE,
            _format_range(timing.limits, timing.unit),
            "yes" if timing.is_within_limits else "NO",
        ]
        for timing in result.signals
    ]
    method = (
        "Measured at the output pins, every 50 ms. The ranges are those that device manuals and "
        "other implementations attribute to IEC 60601-1-8; they were not checked against its text. "
        "Pitch, harmonics, loudness and rise time are not measured."
    )
    header = ["Priority", "Quantity", "Measured", "Reference range", "Within it"]
    return Table("Burst and light timing", method, header, rows)


def _format_range(values: tuple[float, float], unit: str) -> str:
    minimum, maximum = values
    if maximum == math.inf:
        return f"{minimum:g} {unit} or more"
    if minimum == maximum:
        return f"{minimum:g} {unit}".strip()
    return f"{minimum:g} to {maximum:g} {unit}".strip()
