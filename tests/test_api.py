import ast
import importlib
import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import capnoguard
from capnoguard.cli import COMMANDS

FUNCTIONS = [name for name in capnoguard.__all__ if name.islower()]
# The commands whose functions are not named after them.
FUNCTIONS_BY_COMMAND = {"demo": ["run_demo"], "import": ["import_logs", "import_conway"]}
RELEASED_NAMES = """
    board.flash.flash board.package.write_package
    codegen.AveragedLogits codegen.Feature codegen.convert codegen.convert_expression
    codegen.export.export codegen.load
    data.breaths.find_breaths data.recordings.read_recording data.recordings.recording_text
    data.recordings.stream_recording
    demo.run_demo errors.CheckFailed errors.InputError runs.load_run
    importers.conway.import_conway importers.logs.import_logs
    models.apnea.cohort.simulate models.apnea.training.train models.apnea.validation.evaluate
    models.blood_gas.cohort.simulate models.blood_gas.training.train
    models.blood_gas.prediction.predict
    models.hypoxemia.cohort.simulate models.hypoxemia.training.train
    models.hypoxemia.prediction.predict
    models.paco2.cohort.simulate models.paco2.training.train models.paco2.prediction.predict
    rig.hil_report.run_scenarios rig.replay.replay rig.simulator.Segment rig.simulator.simulate
""".split()  # noqa: SIM905

# Each invalid call, and a pattern for the argument and the cause that its message must name.
INVALID_CALLS = {
    "check_sensor('absent.py')": r"absent(_emulator)?\.py: no such file",
    "evaluate('absent', 'out')": "absent: no such directory",
    "evaluate('data', 'out', model='file')": "file: not a run",
    "example('nothing')": "'nothing'.*sensor",
    "export('absent.joblib', 'out')": r"absent\.joblib: no such file",
    "export('data', 'out')": "data: not a run",
    "features('file', 'rows.csv')": "file: is a file",
    "features('data', 'file/under/rows.csv')": "file/under: Not a directory",
    "flash('absent', board='nothing')": "nothing.*pico",
    "hil('absent.toml', target='nothing')": "nothing.*micropython",
    "import_conway('out', ['file', 'file'])": "file: .*RDS",
    "import_logs(['trace.csv'], 'file')": "file: is a file, but the output needs a directory",
    "load_run('data')": "data: not a run",
    "monitor(emulate='absent.toml')": r"absent\.toml: no such file",
    "play('absent.toml', 'absent')": r"absent\.toml: no such file",
    "predict('x.csv', 'x.csv')": r"kind is 'x\.csv'.*paco2",
    "predict('apnea', 'file')": "kind is 'apnea'.*paco2",
    "predict('paco2', 'absent.csv')": r"absent\.csv: no such file",
    "predict('blood-gas', 'file', model='data')": "data: not a run",
    "replay('absent.csv')": r"absent\.csv: no such file",
    "replay('trace.csv', sensor='foo')": "foo.*capnostat",
    "replay('trace.csv', unit='foo')": "unit is 'foo'.*mmHg",
    "replay('trace.csv', target='foo')": "foo.*micropython",
    "replay('trace.csv', policy='foo')": "policy.*foo",
    "replay('trace.csv', advisors=['foo'])": "advisors.*'foo'",
    "replay('trace.csv', models=['data'])": "data: not a run",
    "replay('trace.csv', policy=20)": "policy is 20, of type int; expected str or None",
    "replay('trace.csv', rate_hz='20')": "rate_hz is '20', of type str; expected float",
    "replay('trace.csv', column=True)": "column is True",
    "replay('trace.csv', use_log='no')": "use_log is 'no'.*expected bool",
    "replay('trace.csv', typed=['5 pause'])": "typed is .*a list of ScheduledCommand",
    "replay('trace.csv', models=[1])": r"models is \[1\]",
    "replay_many('trace.csv')": r"paths is 'trace.csv', of type str; expected a list of \(str",
    "replay_many(['trace.csv'], policy=20)": "policy is 20",
    "train('apnea', 'data', 'out', max_flash='20k')": "max_flash is '20k'",
    "train('apnea', 'data', 'out', against=1)": "against is 1",
    "run_demo('file')": "file: is a file, but the output needs a directory",
    "simulate('paco2', 'out', patients=0)": r"patients.*\b0\b",
    "simulate('paco2', 'out', seed=-1)": "seed is -1",
    "simulate('absent.toml', 'out.csv')": r"absent\.toml: no such file",
    "simulate('paco2', 'x' * 300)": "x{300}.*: File name too long",
    "train('nothing', 'data', 'out')": "'nothing'.*apnea",
    "train('paco2', 'data', 'out')": r"data.*\.csv",
    "train('apnea', 'data', 'out', abstention=0.1)": "abstention.*apnea",
    "train('blood-gas', 'file', 'out', abstention=2)": r"abstention.*\b2\b",
    "write_package('out', 'nothing')": "nothing.*pico",
    "write_package('out', 'pico', models=['data'])": "data: not a run",
}


def run_python(script, **environment):
    """Run `script` in a new interpreter, and return its standard output."""
    arguments = [sys.executable, "-c", script]
    return subprocess.check_output(arguments, env=os.environ | environment, text=True)


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """A directory with the valid files that `INVALID_CALLS` name."""
    directory = tmp_path_factory.mktemp("inputs")
    (directory / "file").write_text("a,b\n1,2\n")
    rows = [f"{index / 20},0\n" for index in range(100)]
    (directory / "trace.csv").write_text("time_s,co2_mmhg\n" + "".join(rows))
    capnoguard.simulate("apnea", directory / "data", patients=3)
    return directory


@pytest.mark.parametrize("command", COMMANDS)
def test_command_has_public_function(command):
    expected_names = FUNCTIONS_BY_COMMAND.get(command, [command.replace("-", "_")])
    assert set(expected_names) <= set(FUNCTIONS)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_public_function_is_typed_and_documented(name):
    function = getattr(capnoguard, name)
    signature = inspect.signature(function)
    assert function.__doc__
    assert signature.return_annotation not in (signature.empty, None, str)
    for parameter in signature.parameters.values():
        assert parameter.annotation is not signature.empty
        # A path parameter must also accept str.
        assert not re.search(r"(?<!str \| )pathlib\.[\w.]*Path", str(parameter)), parameter
    assert f"`{name}(" in (Path(__file__).parents[1] / "docs/python.md").read_text()


def test_stub_matches_runtime_names():
    stub = Path(capnoguard.__file__).with_suffix(".pyi")
    declared = {}
    for node in ast.parse(stub.read_text()).body:
        if isinstance(node, ast.ImportFrom):
            module = importlib.import_module(f"capnoguard.{node.module}")
            # Type checkers treat only `name as name` as exported.
            declared |= {alias.asname: getattr(module, alias.name) for alias in node.names}
    actual = {name: inspect.unwrap(getattr(capnoguard, name)) for name in capnoguard.__all__}
    assert declared == actual
    assert stub.with_name("py.typed").is_file()


def test_package_import_is_lazy():
    module_names = run_python("import sys, capnoguard; print(*sys.modules)").split()
    assert [name for name in module_names if name.startswith(("capno", "numpy"))] == ["capnoguard"]


@pytest.mark.slow
def test_eager_import_keeps_error_boundary():
    script = "import capnoguard; print(hasattr(capnoguard.load_run, '__wrapped__'))"
    assert run_python(script, EAGER_IMPORT="1").strip() == "True"


@pytest.mark.parametrize("name", RELEASED_NAMES)
def test_released_name_is_importable(name):
    module, _, attribute = f"capnoguard.{name}".rpartition(".")
    assert callable(getattr(importlib.import_module(module), attribute))


@pytest.mark.parametrize("call", INVALID_CALLS)
def test_bad_input_raises_input_error(call, input_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(input_directory, tmp_path / "inputs"))
    with pytest.raises(capnoguard.InputError, match=INVALID_CALLS[call]):
        result = eval(f"capnoguard.{call}")
        if inspect.isgenerator(result):
            list(result)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_parameter_rejects_wrong_type(name):
    function = getattr(capnoguard, name)
    parameters = inspect.signature(function).parameters
    named = {key: each for key, each in parameters.items() if each.kind != each.VAR_KEYWORD}
    required = {key: "absent" for key, each in named.items() if each.default is each.empty}
    if name == "replay_many":
        required["paths"] = []
    for key in named:
        with pytest.raises(capnoguard.InputError, match=f"^{key} is 1j, of type complex; expected"):
            function(**required | {key: 1j})


def test_equivalent_types_are_accepted(input_directory):
    class RecordingPath:
        def __fspath__(self):
            return str(input_directory / "trace.csv")

    options = {"rate_hz": np.int64(20), "column": np.int8(2), "use_log": np.False_}
    expected_events = list(capnoguard.replay(input_directory / "trace.csv"))
    assert list(capnoguard.replay(RecordingPath(), **options)) == expected_events
    results = capnoguard.replay_many(input_directory.glob("trace.*"))
    assert [events for _, events in results] == [expected_events]


def test_command_reports_os_error(command):
    status, _, errors = command("simulate", "paco2", "--out", "x" * 300)
    assert status == 2
    assert re.fullmatch(r"capnoguard: x{300}.*: File name too long\n", errors)
