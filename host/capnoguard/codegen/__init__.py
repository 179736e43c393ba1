"""Transpile fitted models to integer-only MicroPython and C.

The stages are:

1. `assemblers` converts an estimator to m2cgen's abstract syntax tree (AST).
2. `planning` chooses the 16-bit quantization of each feature.
3. `lowering` converts the AST to an integer `Program` with an error bound.
4. `equivalence` compares the program with the estimator.
5. `emitters` generates source code from the program.

The names in `__init__.pyi` are imported on first use, so that flashing and replay load neither
m2cgen nor scikit-learn. `export` is a submodule here; its function is `export.export`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
