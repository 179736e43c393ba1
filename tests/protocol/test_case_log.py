import json

import pytest

from capnoguard.errors import InputError
from capnoguard.protocol.case_log import read_case_log


def write_log(directory, *events):
    path = directory / "case.jsonl"
    path.write_text("".join(json.dumps({"t": 1} | event) + "\n" for event in events))
    return path


def test_reported_dose_is_not_also_inferred(tmp_path):
    path = write_log(
        tmp_path,
        {"t": 3, "event": "dose", "id": 1, "midazolam_mg": 2},
        {"t": 3, "event": "command", "line": "dose id=1 midazolam_mg=2"},
        {"t": 4, "event": "command", "line": "save"},
        {"t": 9, "event": "dose", "id": 2, "fentanyl_ug": 25, "ago_s": 4},
    )
    log = read_case_log(path)
    assert log.commands == [
        (3, "dose id=1 midazolam_mg=2"),
        (9, "dose id=2 ago_s=4 fentanyl_ug=25"),
    ]
    assert [dose.time_s for dose in log.patients[0].doses] == [3, 5]


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ({"event": "command", "line": "pause\nstandby"}, "pause.*not a console command"),
        ({"event": "dose", "midazolam_mg": [1]}, r"midazolam_mg.*\[1\]"),
        ({"event": "withdrawn"}, "needs the id"),
        ({"event": "status", "alarms": 3}, "alarms.*3"),
        ({"event": "status", "apnea_s": "long"}, "apnea_s.*'long'"),
        ({"event": "alarm", "name": "sensor_fault", "priority": "low", "cause": "a b"}, "cause="),
        ({"event": "alarm", "name": "\x1b[2J", "priority": "high"}, r"name='\\x1b"),
        ({"event": "alarm", "name": "apnea", "priority": "top"}, "priority='top'"),
        ({"event": "earlier_alarm", "name": "apnea", "priority": "high"}, "ago_s.*None"),
        ({"event": "Dose."}, r"'dose\.'"),
        ({"event": "breath", "t": 1e12}, r"t=1e\+12"),
    ],
)
def test_invalid_event_reports_line(tmp_path, event, cause):
    with pytest.raises(InputError, match=rf"case\.jsonl, line 1: .*{cause}"):
        read_case_log(write_log(tmp_path, event))
