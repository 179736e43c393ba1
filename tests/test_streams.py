"""The exit status and the output of the command line, when its output cannot be written."""

import os
import resource
import subprocess
import sys

import pytest

import capnoguard

LATIN_1_NAME = os.fsdecode(b"caf\xe9")
# Runs the command line with a subcommand that writes a payload and returns a given exit status.
SCRIPT = """
import sys
from capnoguard import cli

def run_command(arguments):
    {statement}
    return {exit_status}

cli._dispatch_command = run_command
sys.exit(cli.main(["demo"]))
"""
WRITE_STATEMENTS = [
    "print('x' * 20000)",
    "sys.stdout.buffer.write(b'x' * 20000)",
    "print('x' * 2000)",
]


def run_cli(statement, exit_status=0, environment=None, **options):
    script = SCRIPT.format(statement=statement, exit_status=exit_status)
    options = {"stderr": subprocess.PIPE} | options
    environment = os.environ | (environment or {})
    return subprocess.run([sys.executable, "-c", script], env=environment, timeout=120, **options)


@pytest.fixture
def closed_pipe():
    """The write end of a pipe whose reader has exited."""
    read_end, write_end = os.pipe()
    os.close(read_end)
    yield write_end
    os.close(write_end)


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("statement", WRITE_STATEMENTS)
def test_short_write_is_error(tmp_path, statement, unbuffered):
    with (tmp_path / "output").open("wb") as file:
        result = run_cli(
            statement,
            environment={"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
            stdout=file,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        )
    assert result.returncode == 2
    assert result.stderr == b"capnoguard: standard output: File too large\n"


@pytest.mark.parametrize("exit_status", [0, 1])
def test_closed_pipe_keeps_exit_status(closed_pipe, exit_status):
    result = run_cli(WRITE_STATEMENTS[0], exit_status, stdout=closed_pipe)
    assert (result.returncode, result.stderr) == (exit_status, b"")


def test_closed_error_pipe_keeps_exit_status(closed_pipe):
    result = run_cli("raise cli.InputError('invalid')", stdout=closed_pipe, stderr=closed_pipe)
    assert result.returncode == 2


def test_other_broken_pipe_is_error():
    result = run_cli("raise BrokenPipeError(32, 'Broken pipe')")
    assert result.returncode == 2
    assert b"Broken pipe" in result.stderr


def test_closed_descriptor_is_error():
    result = run_cli("print('x')", preexec_fn=lambda: os.close(1))
    assert result.returncode == 2
    assert result.stderr == b"capnoguard: standard output: Bad file descriptor\n"


def test_unencodable_character_is_escaped():
    environment = {"PYTHONIOENCODING": "cp1252"}
    result = run_cli(r"print('\u0141\xf3d')", environment=environment, stdout=subprocess.PIPE)
    assert (result.returncode, result.stdout) == (0, b"\\u0141\xf3d\n")


@pytest.mark.slow
def test_monitor_stops_at_closed_pipe(tmp_path, closed_pipe):
    arguments = [sys.executable, "-m", "capnoguard", "monitor", "--emulate", "capnostat_apnea"]
    result = subprocess.run(arguments, cwd=tmp_path, stdout=closed_pipe, timeout=120)
    assert result.returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="other systems require Unicode file names")
def test_file_name_that_is_not_utf_8(tmp_path, caplog):
    # pytest-xdist cannot send a captured log message that contains such a name.
    caplog.set_level("CRITICAL", "capnoguard")
    path = capnoguard.simulate("capnostat_apnea", tmp_path / f"{LATIN_1_NAME}.csv")
    list(capnoguard.replay(path, plot=path.with_suffix(".png")))
    assert path.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    capnoguard.import_logs(path, tmp_path / "dataset")
    assert "\ncaf\\xe9," in (tmp_path / "dataset/states.csv").read_text()
