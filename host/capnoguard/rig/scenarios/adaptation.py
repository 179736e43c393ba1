"""Restrict a scenario to what a third-party device can do and report, and apply its tolerances."""

import dataclasses
from typing import NamedTuple

from capnoguard.errors import InputError
from capnoguard.rig.adapter import Adapter, has_hook
from capnoguard.rig.scenarios.conditions import GroundTruth
from capnoguard.rig.scenarios.expectation import Expectation
from capnoguard.rig.scenarios.loading import Scenario
from capnoguard.rig.targets.faults import DEVICE_FAULTS
from capnoguard.rig.targets.session import format_policy_settings

_ALWAYS_REPORTED_FIELDS = ("event", "t", "name", "active", "priority")
_HOOK_BY_FAULT = {"button": "set_button", "power_cycle": "cycle_power"}


class Omission(NamedTuple):
    """An expectation that was not checked, or not in full."""

    expectation: Expectation
    reason: str

    def __str__(self) -> str:
        return f"{self.expectation} ({self.reason})"


def adapt_scenario(
    scenario: Scenario, adapter: type[Adapter], truth: GroundTruth
) -> tuple[Scenario, list[Omission], str]:
    """Return the adapted scenario, its omissions, and a reason why it cannot run or "".

    Only a bundled scenario may have omissions. For a user's, raise `InputError`, because it would
    pass without checking what it states.
    """
    firmware_needs = _list_firmware_needs(scenario)
    if firmware_needs:
        return scenario, [], f"needs capnoguard's own firmware, for {', '.join(firmware_needs)}"
    missing_controls = _list_missing_controls(scenario, adapter)
    if missing_controls:
        return scenario, [], f"{adapter.__name__} lacks {'; '.join(missing_controls)}"
    checked = []
    omissions = []
    for expectation in scenario.expect:
        restricted, reason = _restrict_expectation(expectation, adapter)
        if reason:
            omissions.append(Omission(expectation, reason))
        if restricted:
            checked.append(_apply_tolerances(restricted, adapter, truth))
    if omissions and not scenario.is_bundled:
        expectation, reason = omissions[0]
        raise InputError(f"{scenario.path}: expects {expectation}, but {reason}")
    allowed = [_map_alarm_name(name, adapter) for name in scenario.allow]
    adapted_scenario = dataclasses.replace(scenario, expect=checked, allow=allowed)
    return adapted_scenario, omissions, _get_skip_reason(checked, omissions)


def build_adapter_setup(scenario: Scenario, adapter: type[Adapter]) -> str:
    """Return the `set` command for the scenario's policy and pressure, or "" if none is needed.

    A device without a pressure setting still runs at the scenario's ambient pressure.
    """
    settings = []
    if scenario.policy:
        settings.append(format_policy_settings(scenario.policy))
    if scenario.pressure_mmhg and "pressure_mmhg" in adapter.SETTINGS:
        settings.append(f"pressure_mmhg={scenario.pressure_mmhg}")
    return " ".join(["set", *settings]) if settings else ""


def _list_firmware_needs(scenario: Scenario) -> list[str]:
    """Describe each input of `scenario` that no adapter can apply."""
    needs = [key for key in ("model_faults", "advisors", "screen") if getattr(scenario, key)]
    for kind in dict.fromkeys(fault.kind for fault in scenario.fault):
        if kind in (*DEVICE_FAULTS, "console_noise") and kind not in _HOOK_BY_FAULT:
            needs.append(f"the fault {kind}")
    return needs


def _list_missing_controls(scenario: Scenario, adapter: type[Adapter]) -> list[str]:
    """Describe each hook, command and setting that `scenario` needs and the adapter lacks."""
    missing = []
    for kind, hook in _HOOK_BY_FAULT.items():
        if any(fault.kind == kind for fault in scenario.fault) and not has_hook(adapter, hook):
            missing.append(f"the method {hook}")
    names = set()
    keys: set[str] = set()
    texts = [build_adapter_setup(scenario, adapter), *(each.send for each in scenario.console)]
    for tokens in map(str.split, "\n".join(texts).lower().splitlines()):
        if len(tokens) > 1 and tokens[0] == "set":
            keys.update(argument.partition("=")[0] for argument in tokens[1:])
        elif tokens:
            names.add(tokens[0])
    for attribute, required in (("COMMANDS", names), ("SETTINGS", keys)):
        absent = sorted(required.difference(getattr(adapter, attribute)))
        if absent:
            missing.append(f"{', '.join(absent)} in {attribute}")
    return missing


def _get_skip_reason(checked: list[Expectation], omissions: list[Omission]) -> str:
    """Return a reason to skip a scenario whose purpose the `checked` expectations would miss."""
    checks_alarm = any(each.requires_alarm for each in checked)
    checks_audio = any(each.event in ("audio_pause", "output") for each in checked)
    for expectation, reason in omissions:
        if expectation.requires_alarm and not checks_alarm:
            return reason
        if expectation.event == "audio_pause" and not checks_audio:
            return reason
    if omissions and not checked:
        return omissions[0].reason
    return ""


def _map_alarm_name(name: str, adapter: type[Adapter]) -> str:
    """Map `no_breath_yet` to `apnea` for a device that does not distinguish them."""
    if name == "no_breath_yet" and name not in adapter.REPORTS:
        return "apnea"
    return name


def _restrict_expectation(
    expectation: Expectation, adapter: type[Adapter]
) -> tuple[Expectation | None, str]:
    """Return the part of `expectation` that can be checked, and why any other part cannot."""
    fields = dict(expectation.fields)
    subject = expectation.event
    if subject == "alarm" and "name" in fields:
        if expectation.requires_alarm:
            fields["name"] = _map_alarm_name(fields["name"], adapter)
        subject = fields["name"]
    reports = f"{adapter.__name__}.REPORTS"
    if subject != "alarm" and subject not in adapter.REPORTS:
        return None, f"{subject} is not in {reports}"

    reported_keys = (*_ALWAYS_REPORTED_FIELDS, *adapter.REPORTS)
    missing_keys = [key for key in fields if key not in reported_keys]
    if not missing_keys:
        return dataclasses.replace(expectation, fields=fields), ""
    reason = f"the field {', '.join(missing_keys)} is not in {reports}"
    # Without the missing fields, other events would be counted too.
    if expectation.count is not None and not expectation.requires_alarm:
        return None, reason
    for key in missing_keys:
        del fields[key]
    return dataclasses.replace(expectation, fields=fields, count=None), reason


def _apply_tolerances(
    expectation: Expectation, adapter: type[Adapter], truth: GroundTruth
) -> Expectation:
    """Widen the time limits of an expected alarm, light or sound."""
    is_single_output = expectation.event == "output" and expectation.count is None
    if not (expectation.requires_alarm or is_single_output):
        return expectation

    def widen_limits(limits_s: tuple[float, float], origin_s: float) -> tuple[float, float]:
        minimum_s = max(0, limits_s[0] - adapter.EARLY_S)
        maximum_s = max(limits_s[1] + adapter.LATE_S, adapter.SETTLE_S - origin_s)
        return minimum_s, maximum_s

    latency_s = expectation.latency_s
    if latency_s:
        latency_s = widen_limits(latency_s, truth.find_conditions(expectation)[0].start_s)
    between_s = widen_limits(expectation.between_s, 0)
    return dataclasses.replace(expectation, between_s=between_s, latency_s=latency_s)
