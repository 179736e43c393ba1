"""Plot a failed scenario as a PNG."""

import textwrap

from capnoguard.rig.plot import draw_capnogram
from capnoguard.rig.scenarios.plot_content import select_plot_content
from capnoguard.rig.scenarios.runner import Outcome
from capnoguard.rig.scenarios.stimulus import WAVEFORM_RATE_HZ

_MAX_TITLE_FAILURES = 4
_MAX_TITLE_COLUMNS = 120


def draw_failure(outcome: Outcome) -> bytes:
    """Return the plot of `outcome` as a PNG, with its first failures in the title."""
    _, timeline, rows = select_plot_content(outcome)
    title_lines = [f"{outcome.scenario.name} on {outcome.target}"]
    for failure in outcome.failures[:_MAX_TITLE_FAILURES]:
        title_lines += textwrap.wrap(failure, _MAX_TITLE_COLUMNS)
    title = "\n".join(title_lines)
    return draw_capnogram(title, outcome.co2_mmhg, WAVEFORM_RATE_HZ, timeline, rows)
