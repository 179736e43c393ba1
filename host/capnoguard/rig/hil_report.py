"""Run a batch of scenarios, and write their evidence."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from capnoguard.batch import run_batch
from capnoguard.board.user_code import translate_user_errors
from capnoguard.errors import CheckFailed, InputError, translate_os_errors
from capnoguard.files import validate_output, write_output
from capnoguard.rig.adapter import Adapter, select_sensor
from capnoguard.rig.emulators import open_emulator
from capnoguard.rig.reports.hil_evidence import (
    EVENTS_FILE,
    format_event_lines,
    format_evidence_report,
)
from capnoguard.rig.reports.identity import Identity, identify_device
from capnoguard.rig.reports.rendering import REPORT_FILE
from capnoguard.rig.scenarios.junit import format_junit_xml
from capnoguard.rig.scenarios.loading import Scenario, list_bundled_scenarios, load_scenario
from capnoguard.rig.scenarios.runner import Outcome, run_scenario
from capnoguard.rig.targets import is_emulated
from capnoguard.rig.targets.pico.packaged import read_packaged_sensor
from capnoguard.runs import list_run_directories

_OUTPUT_KIND = "scenario results"
_JUNIT_FILE = "junit.xml"


@dataclass(frozen=True)
class ScenarioResults:
    """The outcome of each scenario, or the error that prevented it, by its name or path."""

    outcomes: dict[str, Outcome]
    errors: dict[str, InputError | CheckFailed]

    @property
    def passed(self) -> bool:
        """Whether at least one scenario ran, and there was no failure or error."""
        executed = [outcome for outcome in self.outcomes.values() if not outcome.skipped]
        if not executed or self.errors:
            return False
        return not any(outcome.failures for outcome in executed)


@dataclass(frozen=True)
class _Job:
    """A scenario, and its name or path as it was given, which the progress messages show."""

    source: str
    scenario: Scenario

    def __str__(self) -> str:
        return self.source


def run_scenarios(
    scenarios: str | Path | Sequence[str | Path] = (),
    target: str = "host",
    out: str | Path = "capnoguard-hil",
    *,
    console_port: str | None = None,
    models: Sequence[str | Path] = (),
    sensor: str | Path | None = None,
    adapter: str | Path | type[Adapter] | None = None,
) -> ScenarioResults:
    """Run scenarios on a target, and write report.html, events.jsonl, junit.xml and failure plots.

    Args:
        scenarios: Files, directories of them, or bundled names. By default all bundled scenarios.
        target: host, c, micropython, pico, or the serial port wired to a device's sensor input.
        out: The output directory.
        console_port: That device's console port.
        models: Run directories that replace the bundled ones.
        sensor: A sensor that replaces each scenario's.
        adapter: The adapter of a third-party device, as a class or a file.
    """
    output_directory = Path(out)
    run_directories = list_run_directories(models)
    validate_output(output_directory, _OUTPUT_KIND, [REPORT_FILE, EVENTS_FILE, _JUNIT_FILE])
    selected_sensor = select_sensor(sensor, adapter)
    if selected_sensor:
        open_emulator(selected_sensor)  # Reports an invalid sensor once, not for each scenario.
    if isinstance(scenarios, str | Path):
        scenarios = [scenarios]
    results = ScenarioResults({}, {})
    loaded: dict[str, Scenario] = {}
    default_sensor = selected_sensor or read_packaged_sensor(target)
    for source in find_scenarios(scenarios):
        try:
            with translate_os_errors(source), translate_user_errors():
                loaded[source] = load_scenario(source, default_sensor)
        except InputError as error:
            results.errors[source] = error
    advisors = sorted(set().union(*(scenario.advisors for scenario in loaded.values())))
    identity = identify_device(target, console_port, run_directories, adapter, advisors)

    options = {
        "console_port": console_port,
        "models": run_directories,
        "sensor": sensor,
        "adapter": adapter,
    }
    run_job = partial(_run_job, target, options, not scenarios)
    jobs = [_Job(source, scenario) for source, scenario in loaded.items()]
    # An adapter may use a port or a pin even when its target is `host`.
    parallel = is_emulated(target) and not adapter
    for job, result in run_batch(run_job, jobs, parallel):
        if isinstance(result, Outcome):
            results.outcomes[job.source] = result
        else:
            results.errors[job.source] = result
    write_output(output_directory, _OUTPUT_KIND, _format_report_files(identity, results))
    return results


hil = run_scenarios  # exported as `capnoguard.hil`


def find_scenarios(sources: Iterable[str | Path]) -> list[str]:
    """Expand the directories in `sources` to their .toml files.

    If `sources` is empty, return the names of the bundled scenarios.
    """
    scenarios = []
    for source in sources:
        if not Path(source).is_dir():
            scenarios.append(str(source))
            continue
        paths = sorted(Path(source).glob("*.toml"))
        if not paths:
            raise InputError(f"{source}: contains no .toml scenarios")
        scenarios += map(str, paths)
    return scenarios or [path.stem for path in list_bundled_scenarios()]


def is_for_other_sensor(
    scenario: Scenario, sensor: str | Path | None, adapter: str | Path | type[Adapter] | None
) -> bool:
    """Return whether `scenario` names a sensor that `sensor` or the adapter's would replace."""
    selected_sensor = select_sensor(sensor, adapter, scenario.explicit_sensor)
    return scenario.has_explicit_sensor and selected_sensor not in (None, scenario.sensor)


def _run_job(target: str, options: dict[str, Any], skips_other_sensors: bool, job: _Job) -> Outcome:
    scenario = job.scenario
    if skips_other_sensors and is_for_other_sensor(scenario, options["sensor"], options["adapter"]):
        return Outcome(scenario, target, skipped=f"needs the sensor {scenario.sensor}")
    return run_scenario(scenario, target, **options)


def _format_report_files(identity: Identity, results: ScenarioResults) -> dict[str, str | bytes]:
    outcomes = list(results.outcomes.values())
    messages = {source: str(error) for source, error in results.errors.items()}
    files: dict[str, str | bytes] = {
        REPORT_FILE: format_evidence_report(identity, results.outcomes, messages, results.passed),
        EVENTS_FILE: format_event_lines(results.outcomes),
        _JUNIT_FILE: format_junit_xml(outcomes, messages),
    }
    for index, outcome in enumerate(outcomes):
        if outcome.failures:
            # Importing matplotlib is slow, so it is done only after a failure.
            from capnoguard.rig.scenarios.failure_plot import draw_failure

            name = f"{outcome.scenario.name}.png"
            if name in files:
                name = f"{index}-{name}"
            files[name] = draw_failure(outcome)
    return files
