"""The events that end a log replay: caveats, differences and a summary."""

from collections.abc import Iterator

from capnoguard.protocol.case_log import CaseLog
from capnoguard.protocol.events import OFF, Event
from capnoguard.rig.log_replay.comparison import TOLERANCE_S, AlarmComparison, RecordingGap


def generate_report(
    log: CaseLog, comparison: AlarmComparison, model_digests: Event, end_s: float
) -> Iterator[Event]:
    """Yield any `caveat` events, any `difference` events, and one `compared` event.

    `model_digests` are those of the replay's models, and `end_s` is the replay's duration.
    """
    differences = comparison.find_differences(end_s)
    caveats = [_describe_gap(log, gap) for gap in comparison.gaps]
    caveats += _describe_model_changes(log, model_digests)
    if differences and not log.initial_settings:
        caveats.append(
            "the log does not record the device's initial settings and models; "
            "give them with --send and --model"
        )
    if differences and log.reconnection_times_s:
        caveats.append(
            "the recording lacks samples and events from a disconnection, "
            f"which first ended at {log.reconnection_times_s[0]:.0f} s"
        )
    if _starts_mid_case(log.initial_status):
        caveats.append(
            "the recording began in mid-case, and the replay starts without the earlier "
            "breaths, apnea time and alarms, so its alarms may be later or missing"
        )
    for text in caveats:
        yield {"t": 0.0, "event": "caveat", "text": text}
    yield from differences

    logged_alarms = [change for change in log.alarms if change.priority != OFF]
    compared_count = sum(comparison.is_comparable(each.name, each.time_s) for each in logged_alarms)
    yield {
        "t": end_s,
        "event": "compared",
        "log": str(log.path),
        "build": log.initial_status.get("build"),
        "alarms": len(logged_alarms),
        "not_replayed": len(logged_alarms) - compared_count,
        "gaps": len(comparison.gaps),
        "differences": len(differences),
    }


def _describe_gap(log: CaseLog, gap: RecordingGap) -> str:
    """Describe a recording gap, and list the alarms that the log has in it."""
    end = "the end" if gap.end_s == float("inf") else f"the next breath at {gap.end_s:.0f} s"
    logged_alarms = [
        f"{change.name} ({change.priority}) at {change.time_s:.2f} s"
        for change in log.alarms
        if change.priority != OFF and gap.contains(change.time_s)
    ]
    return (
        f"the waveform has a gap at {gap.start_s:.0f} s, so the case is not replayed from there "
        f"to {end}. The replay's alarms in that interval may be wrong, and are "
        f"not compared. Logged alarms in it: {', '.join(logged_alarms) or 'none'}"
    )


def _describe_model_changes(log: CaseLog, model_digests: Event) -> Iterator[str]:
    for name, logged_digest in (log.model_digests or {}).items():
        digest = model_digests.get(name)
        if logged_digest and logged_digest != digest:
            yield (
                f"the device's {name} was {logged_digest}, "
                f"and the replay's is {digest or 'absent'}; see --model"
            )


def _starts_mid_case(status: Event) -> bool:
    """Return whether the initial `status` has patient state that a fresh device lacks."""
    if not status or status.get("state") == "standby":
        return False
    has_running_timer = status.get("apnea_s", 0) - status["t"] > TOLERANCE_S
    has_restarted = any(alarm.get("name") == "restart" for alarm in status.get("alarms", ()))
    is_monitoring = status.get("state") == "monitoring"
    return bool(status.get("mid_case")) or is_monitoring or has_running_timer or has_restarted
