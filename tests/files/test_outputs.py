import errno
import hashlib
import json
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count

import pytest

from capnoguard.errors import InputError
from capnoguard.files import (
    recover_interrupted_write,
    validate_output,
    write_file,
    write_output,
)


def read_files(directory):
    """Return the bytes of each file by relative path, except capnoguard's own hidden files."""
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {
        path.as_posix(): (directory / path).read_bytes()
        for path in paths
        if not path.parts[0].startswith(".")
    }


def test_write_replaces_previous_output_only(tmp_path):
    write_output(
        tmp_path,
        "run",
        {"a.txt": "one", "old/b.txt": "one", "edited.txt": "one", "kept.txt": "one"},
    )
    write_output(tmp_path, "dataset", {"other.txt": "one"})
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "edited.txt").write_text("mine")
    inode = tmp_path.stat().st_ino
    write_output(tmp_path, "run", {"a.txt": "two", "c.txt": "two"}, keep=["kept.txt"])
    assert read_files(tmp_path) == {
        **dict.fromkeys(["notes.txt", "edited.txt"], b"mine"),
        **dict.fromkeys(["other.txt", "kept.txt"], b"one"),
        **dict.fromkeys(["a.txt", "c.txt"], b"two"),
    }
    assert not (tmp_path / "old").exists() and tmp_path.stat().st_ino == inode
    assert {path.name for path in tmp_path.glob(".*")} <= {".capnoguard-made", ".capnoguard-lock"}
    assert not list(tmp_path.parent.glob(".capnoguard-*"))


@pytest.mark.parametrize("was_generated", [False, True], ids=["foreign", "edited"])
def test_write_rejects_user_file(tmp_path, was_generated):
    if was_generated:
        write_output(tmp_path, "run", {"b.txt": "ours"})
    (tmp_path / "b.txt").write_text("theirs")
    with pytest.raises(InputError, match=r"b\.txt: exists"):
        write_output(tmp_path, "run", {"a.txt": "new", "b.txt": "new"})
    assert read_files(tmp_path) == {"b.txt": b"theirs"}


def test_write_rejects_other_kind_and_simulated_over_real(tmp_path):
    write_output(tmp_path, "dataset", {"a.csv": "simulated"}, simulated=True)
    write_output(tmp_path, "dataset", {"a.csv": "real"})
    for rejected_call, cause in [
        (lambda: validate_output(tmp_path, "run", ["a.csv"]), "another kind"),
        (lambda: write_file(tmp_path / "a.csv", "recording", "new"), "another kind"),
        (lambda: write_output(tmp_path, "dataset", {"a.csv": "new"}, simulated=True), "real data"),
        (lambda: write_output(tmp_path, "dataset", {"b.csv": "new"}, simulated=True), "real data"),
    ]:
        with pytest.raises(InputError, match=cause):
            rejected_call()
    assert read_files(tmp_path) == {"a.csv": b"real"}


def test_version_1_manifest_identifies_output(tmp_path):
    run = json.dumps({"kind": "apnea", "models": ["m"], "simulated": False})
    for name, text in {
        "run.json": run,
        "report.html": "old",
        "m.py": "old",
        "viper/m.py": "old",
        "x.csv": "x",
    }.items():
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        with (path.parent / ".capnoguard-made").open("a") as manifest:
            manifest.write(f"{hashlib.sha256(text.encode()).hexdigest()}  {path.name}\n")
    for kind, simulated in [("paco2 run", False), ("evaluation", False), ("apnea run", True)]:
        with pytest.raises(InputError, match="apnea run"):
            validate_output(tmp_path, kind, ["report.html"], simulated=simulated)
    write_output(tmp_path, "apnea run", {"run.json": "new"})
    assert read_files(tmp_path).keys() == {"run.json", "x.csv", "viper/.capnoguard-made"}


def test_version_2_manifest_identifies_output(tmp_path):
    """Release 0.2.0 appended to the manifest, so it can list old digests and a truncated line."""
    (tmp_path / "a.csv").write_text("new")
    old_digest = hashlib.sha256(b"old").hexdigest()
    new_digest = hashlib.sha256(b"new").hexdigest()
    (tmp_path / ".capnoguard-made").write_text(
        f"\n{old_digest}  a.csv\tdataset\tsimulated\n{new_digest}  a.csv\tdataset\treal\n0123"
    )
    with pytest.raises(InputError, match=r"a\.csv: .* real data \(dataset\)"):
        write_output(tmp_path, "dataset", {"b.csv": "newer"}, simulated=True)
    write_output(tmp_path, "dataset", {"b.csv": "newer"})
    assert read_files(tmp_path) == {"b.csv": b"newer"}


def test_manifest_does_not_grow_on_rewrite(tmp_path):
    for version in range(5):
        write_file(tmp_path / "a.txt", "note", str(version))
    assert len((tmp_path / ".capnoguard-made").read_text().splitlines()) == 2


def test_write_keeps_files_private(tmp_path):
    files = {"states.csv": "", "report.html": "", "run.json": ""}
    write_output(tmp_path, "run", files)
    (tmp_path / "report.html").chmod(0o600)
    write_output(tmp_path, "run", files)
    (tmp_path / "default").touch()
    modes = {name: stat.S_IMODE((tmp_path / name).stat().st_mode) for name in [*files, "default"]}
    assert (modes["states.csv"], modes["report.html"], modes["run.json"]) == (
        0o600,
        0o600,
        modes["default"],
    )


def test_concurrent_writers_lose_nothing(tmp_path):
    def write_export(number):
        write_output(tmp_path / "out", f"export {number}", {f"{number}.c": "c", f"{number}.h": "h"})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_export, range(12)))
    assert len(read_files(tmp_path / "out")) == 24
    assert len((tmp_path / "out/.capnoguard-made").read_text().splitlines()) == 24


def test_full_disk_leaves_old_output(tmp_path, monkeypatch):
    write_output(tmp_path, "run", {"a.txt": "old", "b.txt": "old"})
    has_space = iter([True, True, False])

    def fsync(_):
        if not next(has_space):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        write_output(tmp_path, "run", {"a.txt": "new", "b.txt": "new"})
    assert read_files(tmp_path) == {"a.txt": b"old", "b.txt": b"old"}


OLD_OUTPUT = {"a": b"old", "b": b"old", "sub/c": b"old"}
NEW_OUTPUT = {"a": b"new", "b": b"new", "d": b"new"}
USER_FILES = {"notes/mine": b"mine"}


def write_old_output(directory):
    write_output(directory, "run", OLD_OUTPUT)
    (directory / "notes").mkdir()
    (directory / "notes/mine").write_text("mine")


def run_until_killed(step, job):
    """Run `job` in a child that exits before file system change number `step`.

    Return False if `job` finished first.
    """
    pid = os.fork()
    if pid:
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert exit_code in (0, 9)
        return exit_code == 9
    steps = count()

    def exit_at_step(event, _):
        if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir") and next(steps) == step:
            os._exit(9)

    sys.addaudithook(exit_at_step)
    try:
        job()
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_kill_at_any_step_leaves_old_or_new_output(tmp_path):
    old = OLD_OUTPUT | USER_FILES
    new = NEW_OUTPUT | USER_FILES
    is_new_by_step = []
    for step in count():
        directory = tmp_path / str(step)
        write_old_output(directory)
        was_killed = run_until_killed(step, partial(write_output, directory, "run", NEW_OUTPUT))
        # Even before recovery, old and new files are never present together.
        files = read_files(directory).items()
        assert USER_FILES.items() <= files
        assert files <= old.items() or files <= new.items()

        recover_interrupted_write(directory)
        assert read_files(directory) in (old, new)
        is_new_by_step.append(read_files(directory) == new)
        write_output(directory, "run", NEW_OUTPUT)
        assert read_files(directory) == new
        if not was_killed:
            break
    assert is_new_by_step == sorted(is_new_by_step)
    assert is_new_by_step.count(False) > 3 and is_new_by_step.count(True) > 3


@pytest.mark.parametrize("failing_step", range(8))
def test_failed_move_restores_old_output(tmp_path, monkeypatch, failing_step):
    """The moves are: the manifest, the commit, three files out and three files in."""
    write_old_output(tmp_path)
    steps = count()
    replace = os.replace

    def replace_or_fail(source, destination):
        if next(steps) == failing_step:
            raise PermissionError(errno.EACCES, "The file is in use")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", replace_or_fail)
    with pytest.raises(PermissionError, match="in use"):
        write_output(tmp_path, "run", NEW_OUTPUT)
    recover_interrupted_write(tmp_path)
    assert read_files(tmp_path) == OLD_OUTPUT | USER_FILES
    write_output(tmp_path, "run", NEW_OUTPUT)
    assert read_files(tmp_path) == NEW_OUTPUT | USER_FILES


def test_recovery_preserves_file_edited_after_kill(tmp_path):
    write_old_output(tmp_path)
    pending_file = tmp_path / ".capnoguard-pending/new/a"
    pending_file.parent.mkdir(parents=True)
    pending_file.write_text("new")
    (tmp_path / "a").write_text("edited")
    with pytest.raises(InputError, match=r"/a: exists, .* edited"):
        recover_interrupted_write(tmp_path)
    assert (tmp_path / "a").read_text() == "edited"


# Code that limits files to 500 bytes, or kills the process at its first fsync; and the exit status.
FAILURES = {
    "full disk": ("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))", 2),
    "kill": ("import os; os.fsync = lambda _: os.kill(os.getpid(), 9)", -signal.SIGKILL),
}


@pytest.mark.slow
@pytest.mark.parametrize("job", ["train", "export"])
def test_interrupted_command_leaves_old_output(command, tmp_path, job):
    command("simulate", "apnea", "--out", "data", "--patients", 30)
    first = ["train", "apnea", "data", "--out", "out", "--repeats", "1"]
    second = [*first, "--seed", "1"]
    if job == "export":
        from capnoguard.runs import load_bundled_run

        first = ["export", str(load_bundled_run("apnea").folder), "--out", "out"]
        second = [*first, "--optimize", "speed"]
    assert command(*first)[0] == 0
    before = read_files(tmp_path / "out")
    for prelude, status in FAILURES.values():
        program = f"{prelude}\nimport sys, capnoguard.cli; sys.exit(capnoguard.cli.main())"
        # Worker processes would outlive the kill, and hold the pipes open.
        one_core = os.environ | {"LOKY_MAX_CPU_COUNT": "1"}
        arguments = [sys.executable, "-B", "-c", program, *second]
        result = subprocess.run(arguments, env=one_core, capture_output=True, text=True)
        assert result.returncode == status and "Traceback" not in result.stderr
        assert read_files(tmp_path / "out") == before
    assert command(*second)[0] == 0
    assert read_files(tmp_path / "out") != before
