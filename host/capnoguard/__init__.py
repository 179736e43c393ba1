"""Train, transpile, flash and test a smart apnea alarm.

Each command is also a function of this package. The functions accept paths as `str` or `Path`,
and return typed results. Invalid input raises `InputError`; a failed check raises `CheckFailed`.

`__init__.pyi` lists the public names. Each is imported on first use.
"""

import importlib
from typing import Any

import lazy_loader

__version__ = "0.2.0"

_import_public_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# With EAGER_IMPORT set, lazy_loader binds every name now, which would bypass `__getattr__`.
for _name in __all__:
    globals().pop(_name, None)


def __getattr__(name: str) -> Any:
    """Import the public object `name`. Wrap a function in the API's error boundary."""
    value = _import_public_name(name)
    if not isinstance(value, type):
        api = importlib.import_module(f"{__name__}.api")
        value = api.add_error_boundary(value)
    globals()[name] = value
    return value
