"""Measure each module in `job.MODULES` on MicroPython, and print one line of JSON for each.

The heap is locked while scoring, unless `job.MAY_ALLOCATE` is set. Only the emulated Pico counts
instructions.
"""

import gc
import json
import sys
from array import array

import job
import micropython

try:
    from _rig import lap
except ImportError:
    lap = int


def measure_module(name):
    gc.collect()
    before = gc.mem_alloc()
    module = __import__(name)
    gc.collect()
    report = {
        "heap_bytes": gc.mem_alloc() - before,
        "results": [],
        "encoded": [],
        "predictions": [],
        "instructions": 0,
        "allocated": 0,
    }
    out = [0] * len(getattr(module, "CLASSES", ()))
    score = module.scores if out else module.score
    for row in job.VALUES:
        values = list(array("f", row))
        if job.MAY_ALLOCATE:
            gc.collect()  # collect now, so that no collection is counted below
        predict = module.predict
        lap()
        prediction = predict(values)
        report["instructions"] += lap()
        report["predictions"].append(prediction)
        if "CHECKS" in dir(module):  # the module has integer features
            report["encoded"].append(module.encode(values) + [module.outside(values)])  # noqa: RUF005
    for row in job.ROWS:
        if job.MAY_ALLOCATE:
            if report["allocated"]:
                gc.collect()  # collect now, so that no collection is counted below
            before = gc.mem_alloc()
        else:
            micropython.heap_lock()
        lap()
        result = score(row, out) if out else score(row)
        instructions = lap()
        if job.MAY_ALLOCATE:
            report["allocated"] = max(report["allocated"], gc.mem_alloc() - before)
        else:
            micropython.heap_unlock()
        report["instructions"] += instructions
        report["results"].append(list(result) if out else result)
    return report


for name in job.MODULES:
    try:
        print(json.dumps(measure_module(name)))
    except MemoryError:
        print("null")
    sys.modules.pop(name, None)
