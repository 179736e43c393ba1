"""Plot an equation as a nomogram: one scale per predictor, whose points add up to a risk."""

from matplotlib.figure import Figure
from scipy.special import logit

from capnoguard.evaluation.plots import COLOURS, create_figure
from capnoguard.models.hypoxemia.equation import MAX_PREDICTOR_POINTS, Equation

_AXIS_LENGTH = MAX_PREDICTOR_POINTS
_RISK_TICKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)


def plot_nomogram(equation: Equation, high_risk_threshold: float) -> Figure:
    """Plot `equation`, shading the totals whose probability reaches `high_risk_threshold`."""
    figure, (axes,) = create_figure(height_in=5.5)
    figure.set_figwidth(9.6)
    scales = _build_scales(equation)
    for row, ticks in enumerate(scales.values()):
        axes.plot(list(ticks.values()), [row] * len(ticks), "k|-", linewidth=1)
        for label, position in ticks.items():
            axes.text(position, row - 0.2, label, ha="center", fontsize=8)
    # The shading covers the last two scales: total points and risk.
    row_count = len(scales)
    shaded_range = [_compute_risk_position(equation, high_risk_threshold), _AXIS_LENGTH]
    axes.fill_between(shaded_range, row_count - 2.5, row_count - 0.7, color=COLOURS[1], alpha=0.15)
    axes.set(
        yticks=range(row_count), yticklabels=list(scales), xticks=[], ylim=(row_count - 0.5, -0.8)
    )
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.grid(False)
    return figure


def _build_scales(equation: Equation) -> dict[str, dict[str, float]]:
    """Return the position of each tick, by scale name and tick label."""
    point_ticks = range(0, MAX_PREDICTOR_POINTS + 1, 10)
    scales = {"Points": {str(points): float(points) for points in point_ticks}}
    for name, points_by_level in equation.build_point_table().items():
        if name == "asa":
            scales[name] = {str(level): points for level, points in points_by_level.items()}
        else:
            scales[name] = {"no": points_by_level[0], "yes": points_by_level[1]}

    max_total = _compute_max_total_points(equation)
    total_ticks = {}
    for points in range(0, max_total + 1, 50):
        total_ticks[str(points)] = points * _AXIS_LENGTH / max_total
    total_ticks[""] = _AXIS_LENGTH  # extends the line to the maximum
    scales["Total points"] = total_ticks

    scales["Risk"] = {}
    for risk in _RISK_TICKS:
        position = _compute_risk_position(equation, risk)
        if 0 <= position <= _AXIS_LENGTH:
            scales["Risk"][f"{risk:g}"] = position
    return scales


def _compute_max_total_points(equation: Equation) -> int:
    return sum(max(points.values()) for points in equation.build_point_table().values())


def _compute_risk_position(equation: Equation, risk: float) -> float:
    """Return the position of the probability `risk` on the total points scale."""
    total_points = (logit(risk) - equation.min_logit) / equation.logit_per_point
    return total_points * _AXIS_LENGTH / _compute_max_total_points(equation)
