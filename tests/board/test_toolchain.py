import sys

import pytest

from capnoguard.board import rp2
from capnoguard.board.toolchain import run_tool
from capnoguard.errors import InputError


def test_archive_with_wrong_digest_is_not_cached(tmp_path, monkeypatch):
    def download_wrong_archive(directory):
        (directory / "micropython_1.25.0.orig.tar.xz").write_bytes(b"x")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(rp2, "PROGRAMS", ())
    monkeypatch.setattr(rp2, "_download_archives", download_wrong_archive)
    with pytest.raises(
        InputError, match=r"micropython_1\.25\.0.*SHA-256 is 2d7116.*expected 7b25be"
    ):
        rp2.get_micropython_source()
    assert not (tmp_path / "capnoguard" / "micropython-1.25.0").exists()


def test_run_tool_reports_exit_status_and_output(tmp_path):
    with pytest.raises(InputError, match="exit status 3:\nlast line"):
        run_tool([sys.executable, "-c", "print('last line'); raise SystemExit(3)"], tmp_path)
