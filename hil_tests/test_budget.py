"""The firmware fits its budgets on the rp2 port. benchmarks/device.py measures more workloads."""

import pytest

from benchmarks.device import Workload, measure_cost
from capnoguard.runs import ADVISOR_KINDS

pytestmark = pytest.mark.slow

# The firmware must also run on a Pico W, whose wireless stack leaves it this much less heap.
PICO_W_HEAP_DEFICIT_BYTES = 46 << 10
MIN_WORKING_HEAP_BYTES = 16 << 10  # for commands, and for loading a sensor's decoder


def test_budget_with_every_advisor(pico):
    cost = measure_cost(Workload(advisors=ADVISOR_KINDS))
    assert 0.01 < cost.core_fraction <= 0.08
    assert 1 < cost.max_cycle_ms <= 25
    assert cost.free_heap_bytes >= PICO_W_HEAP_DEFICIT_BYTES + MIN_WORKING_HEAP_BYTES
    assert 1 < cost.max_collection_ms < 38  # it must end before the next cycle is due


def test_budget_with_screen(pico):
    cost = measure_cost(Workload(screen=True))
    assert cost.core_fraction <= 0.20
    assert cost.max_cycle_ms <= 25
