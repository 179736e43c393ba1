"""The panel's HTTP server, and the `emulate` command. Each test uses a server of its own."""

import http.client
import json
import os
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

import capnoguard
from capnoguard.errors import CheckFailed
from capnoguard.virtual_board.board import VirtualBoard

POWER_OFF = json.dumps({"control": "power", "on": False})
JSON_TYPE = {"Content-Type": "application/json"}


def send_request(url, method, path, body=None, headers=None):
    """Return the response's status and, unless it is a stream, its text."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    try:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        is_stream = "event-stream" in response.getheader("Content-Type")
        return response.status, "" if is_stream else response.read().decode()
    finally:
        connection.close()


@pytest.fixture
def server(harness):
    with harness.serve() as server:
        yield server


def test_server_listens_on_loopback(server):
    assert server.socket.getsockname()[0] == "127.0.0.1"


def test_other_hosts_and_origins_are_rejected(harness, server):
    foreign_headers = [
        {"Host": "example.invalid"},
        {"Host": "localhost.example.invalid", "Origin": "http://localhost.example.invalid"},
        {"Origin": "http://example.invalid"},
        {"Origin": "http://127.0.0.1"},  # another port
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ]
    for headers in foreign_headers:
        assert send_request(server.url, "GET", "/", headers=headers)[0] == 403
        assert send_request(server.url, "GET", "/events", headers=headers)[0] == 403
        assert (
            send_request(server.url, "POST", "/control", POWER_OFF, JSON_TYPE | headers)[0] == 403
        )
    harness.run_for(0.1)
    assert harness.get_state()["power"]

    headers = JSON_TYPE | {"Origin": server.url}
    assert send_request(server.url, "POST", "/control", POWER_OFF, headers)[0] == 202
    harness.run_for(0.1)
    assert not harness.get_state()["power"]


def test_invalid_requests_name_their_cause(server):
    cases = [
        ("GET", "/server.py", None, {}, 404, "/events"),
        ("POST", "/control", POWER_OFF, {"Content-Type": "text/plain"}, 415, "Content-Type"),
        ("POST", "/control", None, JSON_TYPE | {"Content-Length": "5000"}, 400, "4096"),
        ("POST", "/control", "{", JSON_TYPE, 400, "truncated"),
        ("POST", "/control", "[]", JSON_TYPE, 400, "object"),
        ("POST", "/control", '{"control": "power"}', JSON_TYPE, 400, "`on`"),
    ]
    for method, path, body, headers, expected_status, cause in cases:
        status, text = send_request(server.url, method, path, body, headers)
        assert status == expected_status
        assert cause in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--target", "esp32"], "--target must be one of"),
        (["absent.toml"], "absent.toml: no such file"),
        (["masimo_apnea", "--sensor", "sprintir"], "--sensor is sprintir"),
        (["--sensor", "absent"], "absent"),
        (["--http-port", "70000"], "--http-port"),
    ],
)
def test_emulate_rejects_invalid_options(command, arguments, cause):
    exit_status, output, error = command("emulate", *arguments)
    assert (exit_status, output) == (2, "")
    assert cause in error


def test_emulate_rejects_port_in_use(command, server):
    exit_status, _, error = command("emulate", "--http-port", server.server_port)
    assert exit_status == 2
    assert f"--http-port {server.server_port} is in use" in error


def test_target_failure_reaches_caller(monkeypatch):
    def fail(board):
        raise CheckFailed("the emulated Pico stopped")

    with pytest.raises(CheckFailed, match="stopped"), capnoguard.emulate() as emulation:
        monkeypatch.setattr(VirtualBoard, "step", fail)
        emulation.wait()
    assert not os.path.lexists(emulation.console)


@pytest.mark.slow
def test_emulate_prints_json_and_runs_until_terminated():
    arguments = [sys.executable, "-m", "capnoguard", "emulate", "--json"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as process:
        try:
            addresses = json.loads(process.stdout.readline())
            assert list(addresses) == ["url", "console"]
            assert os.path.exists(addresses["console"])
            status, page = send_request(addresses["url"], "GET", "/")
            assert status == 200
            assert "<title>capnoguard" in page
        finally:
            process.terminate()
    assert process.returncode == 0
    assert not os.path.exists(os.path.dirname(addresses["console"]))
