"""Rebuild the bundled models: `generate.py SEDATION_DATASET OUTPUT_DIRECTORY`.

The other public datasets must be in the same directory as the sedation dataset.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from capnoguard.breath_model import training as breath_training
from capnoguard.codegen.runtime.export import export_runtime
from capnoguard.files import write_output
from capnoguard.models import get_model_kind
from capnoguard.runs import BREATH_RUN_KIND, MODEL_KINDS

dataset, output_directory = map(Path, sys.argv[1:])
with tempfile.TemporaryDirectory() as temporary_name:
    staging_directory = Path(temporary_name)
    write_output(
        staging_directory / BREATH_RUN_KIND,
        f"{BREATH_RUN_KIND} run",
        breath_training.build_bundled_files(dataset.parent),
    )
    for kind in MODEL_KINDS:
        write_output(
            staging_directory / kind,
            f"{kind} run",
            get_model_kind(kind).build_bundled_files(dataset),
        )
    core_runs = [staging_directory / "apnea", staging_directory / BREATH_RUN_KIND]
    export_runtime(staging_directory / "runtime", models=core_runs)
    shutil.rmtree(output_directory, ignore_errors=True)
    shutil.copytree(staging_directory, output_directory, ignore=shutil.ignore_patterns(".*"))
output_directory.chmod(0o755)
