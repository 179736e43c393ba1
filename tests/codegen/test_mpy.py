import subprocess
import sys

import mpy_cross
import pytest

from capnoguard.codegen.mpy import compile_mpy
from capnoguard.errors import InputError


def test_compiler_warning_is_an_error(monkeypatch):
    def run_compiler_with_warning(*arguments, **options):
        script = (
            f"open({arguments[-2]!r}, 'w').write('M'); print('ERROR: xtensa bccz out of range')"
        )
        return subprocess.Popen([sys.executable, "-c", script], **options)

    monkeypatch.setattr(mpy_cross, "run", run_compiler_with_warning)
    with pytest.raises(InputError, match=r"m\.py: .*bccz out of range"):
        compile_mpy("", "m.py", "xtensawin")
