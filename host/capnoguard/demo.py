"""Run a simulated sedation through the firmware, and compare the smart alarm with two timers."""

import math
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from capnoguard.data.recordings import recording_text
from capnoguard.errors import CheckFailed
from capnoguard.files import validate_output, write_output
from capnoguard.protocol.events import Event
from capnoguard.rig.plot import draw_capnogram
from capnoguard.rig.scenarios.loading import Scenario, load_scenario
from capnoguard.rig.scenarios.runner import run_scenario
from capnoguard.rig.simulator import simulate
from capnoguard.rig.spans import Span, get_alarm_spans
from capnoguard.rig.targets import open_target
from capnoguard.rig.targets.screen import render_screen_png
from capnoguard.rig.targets.session import Session

PLOT_FILE = "demo.png"
SCREEN_FILE = "screen.png"
RECORDING_FILE = "demo.csv"
_RATE_HZ = 100
_TIMER_POLICIES = {"15 s timer": "fixed:15", "30 s timer": "fixed:30"}
_MIN_APNEA_S = 10
_DETECTION_LAG_S = 2  # an alarm this soon after an apnea's true end still belongs to it
_SCREEN_SETTLING_S = 1  # from the start of an alarm until the screen is fully redrawn
_TRUE_APNEA_COLOR = "0.75"  # a grey level


@dataclass(frozen=True)
class Demo:
    """The result of `run_demo`."""

    interpreter: str
    events: list[Event]  # under the smart policy
    apneas: list[tuple[float, float]]  # the true (start_s, end_s) of each
    sounded_s: dict[str, list[float | None]]  # by policy: each apnea's alarm delay, if it had one


def run_demo(out: str | Path = "capnoguard-demo") -> Demo:
    """Run the demo, and write a plot, a screenshot and the recording to the directory `out`."""
    validate_output(Path(out), "demo", [PLOT_FILE, SCREEN_FILE, RECORDING_FILE], simulated=True)
    scenario = load_scenario("sedation")
    target, interpreter = _choose_target()
    smart_outcome = run_scenario(scenario, target)
    if smart_outcome.failures:
        raise CheckFailed("; ".join(smart_outcome.failures))
    outcomes = {"smart alarm": smart_outcome}
    for name, policy in _TIMER_POLICIES.items():
        outcomes[name] = run_scenario(replace(scenario, policy=policy))

    co2_mmhg, exhalations = simulate(scenario.patient, scenario.seed, _RATE_HZ)
    apneas = _find_true_apneas(exhalations)
    plot_rows: dict[str, list[Span]] = {
        "true apnea": [(start_s, end_s, _TRUE_APNEA_COLOR) for start_s, end_s in apneas]
    }
    alarm_delays_s = {}
    for name, outcome in outcomes.items():
        spans_by_alarm = get_alarm_spans(outcome.events, len(co2_mmhg) / _RATE_HZ)
        spans = spans_by_alarm.get("apnea_predicted", []) + spans_by_alarm.get("apnea", [])
        plot_rows[name] = spans
        alarm_delays_s[name] = [_measure_alarm_delay_s(spans, *apnea) for apnea in apneas]

    title = "A scripted, simulated sedation under three alarm policies"
    files: dict[str, str | bytes] = {
        PLOT_FILE: draw_capnogram(title, co2_mmhg, _RATE_HZ, smart_outcome.events, plot_rows),
        SCREEN_FILE: _capture_alarm_screen(scenario),
        RECORDING_FILE: recording_text(co2_mmhg, _RATE_HZ),
    }
    write_output(Path(out), "demo", files, simulated=True)
    events = [event for _, event in smart_outcome.events]
    return Demo(interpreter, events, apneas, alarm_delays_s)


def _choose_target() -> tuple[str, str]:
    """Return the name and a description of the target: MicroPython if it is installed."""
    if shutil.which("micropython"):
        return "micropython", "MicroPython, over a serial line"
    return "host", "CPython (no micropython on PATH)"


def _find_true_apneas(exhalations: np.ndarray) -> list[tuple[float, float]]:
    """Return the (start_s, end_s) of each apnea, given the same for each exhalation."""
    gaps = zip(exhalations[:-1, 1].tolist(), exhalations[1:, 0].tolist(), strict=True)
    return [(start_s, end_s) for start_s, end_s in gaps if end_s - start_s >= _MIN_APNEA_S]


def _measure_alarm_delay_s(alarms: list[Span], start_s: float, end_s: float) -> float | None:
    """Return the time from an apnea's start to its first alarm, or None if there was none."""
    delays_s = []
    for alarm_start_s, _, _ in alarms:
        if start_s < alarm_start_s < end_s + _DETECTION_LAG_S:
            delays_s.append(alarm_start_s - start_s)
    return min(delays_s, default=None)


def _capture_alarm_screen(scenario: Scenario) -> bytes:
    """Return a PNG of the screen in an alarm, at the shortest apnea duration that it displays."""
    scenario = replace(scenario, screen=True)
    emulator = scenario.create_emulator()
    pixels_by_apnea_s = {}
    with open_target("host", scenario.create_firmware_config()) as target:
        session = Session(target, emulator)
        scenario.start_session(session)
        cycles = scenario.generate_cycles(emulator)
        alarm_start_s = math.inf
        for event in session.play(cycles, scenario.console, seed=scenario.seed):
            if event["event"] == "alarm":
                alarm_start_s = session.time_s if event["active"] else math.inf
            is_settled = session.time_s >= alarm_start_s + _SCREEN_SETTLING_S
            if event["event"] == "screen" and event["apnea_s"] and is_settled:
                pixels_by_apnea_s[event["apnea_s"]] = session.screen.get_pixels()
    return render_screen_png(pixels_by_apnea_s[min(pixels_by_apnea_s)])
