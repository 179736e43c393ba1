"""Check that the core is in the portable subset, by translating it. `make lint` runs this."""

import sys

from capnoguard.codegen.runtime.export import load_run_models
from capnoguard.codegen.runtime.sources import generate_library
from capnoguard.codegen.runtime.translator.source import SubsetError
from capnoguard.runs import choose_runs

if __name__ == "__main__":
    try:
        generate_library(load_run_models(choose_runs()))
    except SubsetError as error:
        sys.exit(str(error))
    print("The core is in the portable subset.")
