from pathlib import Path

import pytest
from matplotlib.image import imread

from capnoguard.rig.targets.screen import read_pixels


@pytest.mark.slow
@pytest.mark.parametrize("interpreter", ["MicroPython", "CPython"])
def test_demo_reports_interpreter_and_alarms(command, tool, monkeypatch, interpreter):
    if interpreter == "MicroPython":
        tool("micropython")
    else:
        monkeypatch.setenv("PATH", "")
    status, output, _ = command("demo")
    assert status == 0 and f"ran on {interpreter}" in output
    assert output.count("ALARM apnea (high)") == 3
    assert "30 s timer quiet quiet 30 30 30" in " ".join(output.split())
    assert Path("capnoguard-demo/demo.png").read_bytes().startswith(b"\x89PNG")
    screen = read_pixels(imread("capnoguard-demo/screen.png")[16:-16:4, 16:-16:4, 0] > 0.5)
    assert (screen["headline"], screen["etco2_mmhg"]) == ("EARLY APNEA", None)
    assert screen["apnea_s"] >= 15 and f"{screen['risk_percent']}% risk" in output
