"""Run one job on many inputs in parallel. An invalid input does not stop the others."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from capnoguard.errors import CheckFailed, InputError, import_extra, translate_os_errors

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_LogMessages = list[tuple[int, str]]  # (level, text)
_logger = logging.getLogger("capnoguard")


class _ParentState(NamedTuple):
    """The state of the calling process that a worker process does not inherit."""

    pid: int
    working_directory: str
    log_level: int


def run_batch(
    job: Callable[[_Item], _Result], items: Sequence[_Item], parallel: bool = True
) -> Iterator[tuple[_Item, _Result | InputError | CheckFailed]]:
    """Call `job` on each item, and yield (item, result or error) in the order of `items`.

    With `parallel`, use all cores. Log the progress, and the messages that each job logged.
    """
    parent = _ParentState(os.getpid(), os.getcwd(), _logger.getEffectiveLevel())
    if parallel and len(items) > 1:
        from joblib import Parallel, delayed

        tasks = (delayed(_run_job)(job, item, parent) for item in items)
        outcomes = Parallel(n_jobs=-1, return_as="generator")(tasks)
    else:
        outcomes = (_run_job(job, item, parent) for item in items)

    for number, (item, outcome) in enumerate(zip(items, outcomes, strict=True), start=1):
        result, log_messages = outcome
        if len(items) > 1:
            _logger.info("[%d/%d] %s", number, len(items), item)
        for level, text in log_messages:
            _logger.log(level, "%s", text)
        yield item, result


@contextmanager
def use_cluster(address: str | None) -> Iterator[None]:
    """Send joblib's tasks to the Dask scheduler at `address`. With None, keep them local.

    The workers need capnoguard installed, and the same files at the same paths.
    """
    if address is None:
        yield
        return
    from joblib import parallel_config

    distributed = import_extra("distributed", "cluster", "--cluster")
    try:
        client = distributed.Client(address)
    except (ValueError, OSError) as error:
        raise InputError(
            f"--cluster {address}: cannot connect to a Dask scheduler ({error})"
        ) from error
    with client, parallel_config("dask"):
        yield


class _ThreadLogCollector(logging.Handler):
    """Collects the messages of one thread, because a Dask worker runs a job in each thread."""

    def __init__(self) -> None:
        super().__init__()
        self._thread_id = threading.get_ident()
        self.messages: _LogMessages = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread_id:
            self.messages.append((record.levelno, record.getMessage()))


def _run_job(
    job: Callable[[_Item], _Result], item: _Item, parent: _ParentState
) -> tuple[_Result | InputError | CheckFailed, _LogMessages]:
    """Return the job's result or error and, in a worker process, the messages that it logged."""
    collector = _ThreadLogCollector()
    if os.getpid() != parent.pid:
        _logger.setLevel(parent.log_level)
        _logger.addHandler(collector)
    try:
        with translate_os_errors(item):
            os.chdir(parent.working_directory)  # the job's paths may be relative
            return job(item), collector.messages
    except (InputError, CheckFailed) as error:
        return error, collector.messages
    finally:
        _logger.removeHandler(collector)
