"""The `hil` and `hil_target` pytest fixtures. Installing capnoguard registers them."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from capnoguard.rig.scenarios.loading import Scenario
    from capnoguard.rig.scenarios.runner import Outcome

_MAX_SCENARIO_NAME_LENGTH = 100


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("capnoguard")
    group.addoption(
        "--hil-target", default="host", help="host, c, micropython, pico, or a device's sensor port"
    )
    group.addoption("--hil-console", metavar="PORT", help="a device's console port")
    group.addoption(
        "--hil-model",
        metavar="RUN",
        action="append",
        default=[],
        help="a run directory that replaces the bundled model",
    )
    group.addoption(
        "--hil-sensor", metavar="NAME|FILE.py", help="a sensor that replaces each scenario's"
    )
    group.addoption("--hil-adapter", metavar="FILE.py", help="the adapter of a third-party device")


@pytest.fixture
def hil_target(request: pytest.FixtureRequest) -> str:
    """Return the target's name. Override or parametrize this fixture to select it in code."""
    return str(request.config.getoption("--hil-target"))


@pytest.fixture
def hil(
    request: pytest.FixtureRequest, hil_target: str, tmp_path: Path
) -> "Callable[..., Outcome]":
    """Return a function that runs a scenario and returns its `Outcome`, or fails the test.

    The scenario is a file, a bundled scenario's name, or a dict of scenario keys. The keyword
    arguments are those of `run_scenario`. Paths may be relative to the test file.
    """
    # pytest loads this plugin in every project, so the rig is imported only when it is used.
    from capnoguard.rig.adapter import select_sensor
    from capnoguard.rig.scenarios.loading import Scenario, load_scenario, make_scenario
    from capnoguard.rig.scenarios.runner import run_scenario
    from capnoguard.rig.targets.pico.packaged import read_packaged_sensor

    test_directory = request.path.parent

    def check_scenario(
        scenario: "str | Path | Mapping[str, Any] | Scenario",
        target: str = hil_target,
        **options: Any,
    ) -> "Outcome":
        options = _read_command_line_options(request.config) | options
        for key in ("sensor", "adapter"):
            options[key] = _resolve_file(test_directory, options[key])
        options["models"] = [
            test_directory / run if (test_directory / run).is_dir() else run
            for run in options["models"]
        ]
        sensor = select_sensor(options["sensor"], options["adapter"])
        sensor = sensor or read_packaged_sensor(target)
        if isinstance(scenario, Mapping):
            name = re.sub(r"\W+", "_", request.node.name)[:_MAX_SCENARIO_NAME_LENGTH]
            scenario = make_scenario(scenario, test_directory / name, sensor)
        elif not isinstance(scenario, Scenario):
            scenario = load_scenario(_resolve_file(test_directory, scenario), sensor)
        outcome = run_scenario(scenario, target, **options)
        if outcome.skipped:
            pytest.skip(outcome.skipped)
        if outcome.failures:
            from capnoguard.rig.scenarios.failure_plot import draw_failure

            plot_path = tmp_path / f"{outcome.scenario.name}.png"
            plot_path.write_bytes(draw_failure(outcome))
            pytest.fail("\n".join([*outcome.failures, f"plot: {plot_path}"]), pytrace=False)
        return outcome

    return check_scenario


def _read_command_line_options(config: pytest.Config) -> dict[str, Any]:
    """Return the --hil-* options as keyword arguments of `run_scenario`."""
    start_directory = config.invocation_params.dir
    return {
        "console_port": config.getoption("--hil-console"),
        "sensor": _resolve_file(start_directory, config.getoption("--hil-sensor")),
        "adapter": _resolve_file(start_directory, config.getoption("--hil-adapter")),
        "models": [start_directory / run for run in config.getoption("--hil-model")],
    }


def _resolve_file(directory: Path, value: Any) -> Any:
    """Return `directory / value` if that is a file, and otherwise `value` unchanged."""
    if isinstance(value, str | Path) and (directory / value).is_file():
        return directory / value
    return value
