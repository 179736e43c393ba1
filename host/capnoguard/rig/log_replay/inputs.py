"""Derive a replay's firmware configuration, commands and faults from a device log."""

from collections.abc import Iterable

from capno.core.timing import LOOP_PERIOD_MS
from capno.settings import SENSOR_FIELDS
from capnoguard.errors import InputError
from capnoguard.protocol.case_log import CaseLog, LoggedCommand
from capnoguard.rig.replay_options import DeviceOptions
from capnoguard.rig.targets import is_emulated
from capnoguard.rig.targets.faults import Fault
from capnoguard.rig.targets.model_faults import MODEL_FAULTS
from capnoguard.rig.targets.session import ScheduledCommand, build_setup_command
from capnoguard.rig.targets.target import FirmwareConfig
from capnoguard.runs import ADVISOR_KINDS, choose_runs

# The device reads a command in one cycle and reports it at the end of the next. The extra half
# cycle makes the schedule insensitive to rounding.
COMMAND_LATENCY_S = 2.5 * LOOP_PERIOD_MS / 1000
_POLICY_SETTINGS = ("policy", "gate_probability", "fixed_s")
_APNEA_MODEL_FAULT = {"name": "model_fault", "priority": "low", "cause": "apnea"}


def build_firmware_config(log: CaseLog, sensor: str, options: DeviceOptions) -> FirmwareConfig:
    """Return the firmware for the replay, with the logged device's advisors and model faults."""
    for model, fault in log.model_faults.items():
        if fault not in MODEL_FAULTS:
            raise InputError(
                f"{log.path}: model_faults has {fault!a:.40} for {model!a:.40}; "
                f"expected one of {', '.join(MODEL_FAULTS)}"
            )
    advisors = list(options.advisors)
    model_faults: dict[str, str] = {}
    if is_emulated(options.target):
        advisors += _find_logged_advisors(log)
        if not options.models:
            model_faults = _get_model_faults(log)
    return FirmwareConfig.from_runs(choose_runs(options.models, advisors), sensor, model_faults)


def build_initial_command(log: CaseLog, sensor: str, policy: str | None) -> str:
    """Return the `set` command for the log's initial settings. `policy` overrides the log's."""
    _, *arguments = build_setup_command(sensor, policy or "smart").split()
    settings = dict(argument.split("=") for argument in arguments)
    for key, value in log.initial_settings.items():
        if not (policy and key in _POLICY_SETTINGS):
            settings[key] = value
    return " ".join(["set", *(f"{key}={value}" for key, value in settings.items())])


def schedule_commands(
    commands: Iterable[LoggedCommand], overrides_policy: bool = False
) -> list[ScheduledCommand]:
    """Schedule `commands` so that each takes effect at its logged time.

    Sensor settings are removed from `set`, because the recorded samples already reflect them.
    Policy settings are removed too if `overrides_policy` is true.
    """
    excluded_settings = set(SENSOR_FIELDS)
    if overrides_policy:
        excluded_settings.update(_POLICY_SETTINGS)
    scheduled = []
    for command in commands:
        name, *arguments = command.line.split()
        if name == "set":
            arguments = [each for each in arguments if each.split("=")[0] not in excluded_settings]
            if not arguments:
                continue
        line = " ".join([name, *arguments])
        scheduled.append(ScheduledCommand(command.time_s - COMMAND_LATENCY_S, line))
    return scheduled


def get_restart_faults(log: CaseLog) -> list[Fault]:
    """Return a `crash` or `power_cycle` fault for each logged restart."""
    return [Fault("crash" if is_crash else "power_cycle", at_s) for at_s, is_crash in log.restarts]


def _find_logged_advisors(log: CaseLog) -> list[str]:
    advisors = []
    for kind in ADVISOR_KINDS:
        model_prefix = kind.replace("-", "_")
        if any(name.startswith(model_prefix) for name in log.model_digests or ()):
            advisors.append(kind)
    return advisors


def _get_model_faults(log: CaseLog) -> dict[str, str]:
    """Return the faults that were injected, or one for an apnea model that had failed to load."""
    if not log.model_faults and _APNEA_MODEL_FAULT in log.initial_status.get("alarms", ()):
        return {"apnea": "missing"}
    return log.model_faults
