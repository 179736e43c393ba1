"""Measure the firmware on MicroPython's rp2 port, with its board layer: python -m benchmarks.device

docs/device-cost.md explains the workloads. The chip is emulated and the patient is simulated, so
the results are the same on any computer.
"""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from capno.core.timing import LOOP_PERIOD_MS
from capnoguard.board.package import write_package
from capnoguard.errors import CheckFailed
from capnoguard.protocol.events import Event
from capnoguard.rig.emulators import CycleSamples, open_emulator
from capnoguard.rig.simulator import Segment, simulate
from capnoguard.rig.targets import flags
from capnoguard.rig.targets.faults import Fault
from capnoguard.rig.targets.pico.chip import StepResult
from capnoguard.rig.targets.pico.overrides import PicoOverrides
from capnoguard.rig.targets.pico.target import PicoTarget
from capnoguard.rig.targets.session import ScheduledCommand, Session, build_setup_command
from capnoguard.rig.targets.target import FirmwareConfig
from capnoguard.runs import ADVISOR_KINDS, choose_runs

PATIENT_COMMAND = "patient age_years=70 sex=male bmi=29.5 asa=3 sleep_apnea=no"
GAS_COMMAND = "gas ph=7.35 pco2_mmhg=42"
RISK_COMMAND = "risk snoring=yes egfr=80 inotropes=no biliary_stone=no same_session_endoscopy=no"
# A boot.py. When the button is pressed, it reports the free heap through a scratch register.
HEAP_PROBE = b"""
import gc, machine
def probe(_):
    gc.collect()
    machine.mem32[0x40058010] = gc.mem_free()
machine.Pin(14).irq(probe, machine.Pin.IRQ_FALLING)
"""


@dataclass(frozen=True)
class Workload:
    """Breathing, an apnea for the capnogram model, a dose, and a 35 s apnea for the full model."""

    sensor: str = "capnostat"
    rate_bpm: float = 14
    streaming: bool = False
    polled: bool = False  # four `status` commands a second, which leave garbage to collect
    frozen: bool = False
    advisors: tuple[str, ...] = ()
    screen: bool = False
    faults: tuple[Fault, ...] = ()


WORKLOADS = {
    "Capnostat": Workload(),
    "Masimo": Workload("masimo"),
    "SprintIR": Workload("sprintir"),
    "Capnostream": Workload("capnostream"),
    "120 breaths a minute": Workload(rate_bpm=120),
    "The three advisors": Workload(advisors=ADVISOR_KINDS),
    "`monitor` connected": Workload(streaming=True, polled=True),
    "The screen": Workload(screen=True),
    "The screen, with its bus stuck": Workload(screen=True, faults=(Fault("screen_stuck", 10),)),
    "The screen, the advisors and `monitor`": Workload(
        screen=True, advisors=ADVISOR_KINDS, streaming=True, polled=True
    ),
    "The screen and the advisors, in an image": Workload(
        screen=True, advisors=ADVISOR_KINDS, frozen=True
    ),
}


class Cost(NamedTuple):
    core_fraction: float
    max_cycle_ms: float  # of the cycles that do not write to flash
    free_heap_bytes: int
    max_flash_write_ms: float  # of the cycles that do
    max_collection_ms: float


class RestartLatency(NamedTuple):
    sound_s: float
    monitoring_s: float


def measure_cost(workload: Workload) -> Cost:
    """Play `workload` on the emulated Pico. Raise CheckFailed if the firmware skips any of it."""
    breathing = Segment("breathing", 30, workload.rate_bpm, noise_mmhg=0.2, variability=0.1)
    segments = [breathing, Segment("apnea", 17), breathing, Segment("apnea", 35, ripple_mmhg=2)]
    emulator = open_emulator(workload.sensor)
    co2_mmhg = simulate(segments, rate_hz=emulator.RATE_HZ).co2_mmhg
    steps: list[StepResult] = []
    with _open_target(workload) as target:

        def generate_cycles() -> Iterator[CycleSamples]:
            for samples in emulator.split_into_cycles([co2_mmhg]):
                yield samples
                steps.append(target.last_step)

        session = Session(target, emulator)
        session.start(build_setup_command(workload.sensor, "smart"))
        events = list(session.play(generate_cycles(), _build_commands(workload), workload.faults))
        free_heap_bytes = target.chip.run(2 * LOOP_PERIOD_MS, flags=flags.BUTTON).scratch_value
    _check_events(events)
    if workload.screen and not any(step.screen for step in steps):
        raise CheckFailed("the firmware sent nothing to the screen")
    return Cost(
        core_fraction=sum(step.busy_ms for step in steps) / (len(steps) * LOOP_PERIOD_MS),
        max_cycle_ms=max(step.max_cycle_ms for step in steps),
        free_heap_bytes=free_heap_bytes or 0,
        max_flash_write_ms=max(step.max_flash_write_ms for step in steps),
        max_collection_ms=max(step.max_idle_work_ms for step in steps),
    )


def _build_commands(workload: Workload) -> list[ScheduledCommand]:
    commands = [
        ScheduledCommand(5, PATIENT_COMMAND),
        ScheduledCommand(55, "dose id=1 midazolam_mg=2 fentanyl_ug=50"),
        ScheduledCommand(60, "status"),
    ]
    if workload.streaming:
        commands.append(ScheduledCommand(0, "stream on"))
    if workload.advisors:
        commands += [ScheduledCommand(10, GAS_COMMAND), ScheduledCommand(12, RISK_COMMAND)]
    if workload.polled:
        commands += [ScheduledCommand(index / 4, "status") for index in range(440)]
    return commands


def _check_events(events: list[Event]) -> None:
    models = [event["model"] for event in events if event["event"] == "prediction"]
    if models != ["capnogram", "full"]:
        raise CheckFailed(f"expected predictions by capnogram and then full, got {models}")
    names = {event.get("name", event["event"]) for event in events}
    if "apnea" not in names or names & {"error", "dropped", "boot", "model_fault"}:
        raise CheckFailed(f"expected an apnea alarm and no error or restart, got {names}")


def measure_restart(reset_flag: int, workload: Workload) -> RestartLatency:
    """Measure the time from a reset with a patient attached to the sounder and the red light."""
    emulator = open_emulator(workload.sensor)
    co2_mmhg = simulate([Segment("breathing", 15)]).co2_mmhg
    with _open_target(workload) as target:
        session = Session(target, emulator)
        session.start(build_setup_command(workload.sensor, "smart"))
        list(session.play(emulator.split_into_cycles([co2_mmhg])))
        reset_ms = target.chip.time_ms
        changes = target.chip.run(4000, flags=reset_flag).output_changes
    latencies_s: dict[str, float] = {}
    for time_ms, name, is_on in changes:
        if is_on:
            latencies_s.setdefault(name, (time_ms - reset_ms) / 1000)
    return RestartLatency(latencies_s["sounder"], latencies_s["red"])


def _open_target(workload: Workload) -> PicoTarget:
    runs = choose_runs([], workload.advisors)
    config = FirmwareConfig.from_runs(
        runs, workload.sensor, screen=workload.screen, entry_button=workload.screen
    )
    overrides = PicoOverrides()
    if workload.frozen:
        with tempfile.TemporaryDirectory() as directory:
            image_path = Path(directory, "image.uf2")
            board_name = "pico_bedside" if workload.screen else "pico"
            write_package(image_path, board_name, advisors=workload.advisors)
            overrides = PicoOverrides.from_target_name(f"pico:{image_path}")
    return PicoTarget(config, overrides, {"boot.py": HEAP_PROBE})


def main() -> None:
    with ThreadPoolExecutor(2) as pool:
        costs = list(pool.map(measure_cost, WORKLOADS.values()))
    print("| Workload | Core | Longest cycle | Free heap |\n| --- | --- | --- | --- |")
    for name, cost in zip(WORKLOADS, costs, strict=True):
        print(
            f"| {name} | {100 * cost.core_fraction:.1f} % | {cost.max_cycle_ms:.0f} ms "
            f"| {cost.free_heap_bytes >> 10} KB |"
        )
    flash_write_ms = max(cost.max_flash_write_ms for cost in costs)
    collection_ms = max(cost.max_collection_ms for cost in costs)
    print(f"\nLongest cycle that writes to flash: {flash_write_ms:.0f} ms")
    print(f"Longest garbage collection: {collection_ms:.0f} ms\n")

    print("| Restart with a patient attached | Sounder on | Monitoring again |")
    print("| --- | --- | --- |")
    for name, reset_flag in (("Watchdog or crash", flags.CRASH), ("Power dip", flags.POWER_CYCLE)):
        latency = measure_restart(reset_flag, Workload(screen=True, advisors=ADVISOR_KINDS))
        print(f"| {name} | {latency.sound_s:.2f} s | {latency.monitoring_s:.1f} s |")


if __name__ == "__main__":
    main()
