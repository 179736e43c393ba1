"""Inject faults into a model by appending code to its generated source."""

from collections.abc import Mapping

# The model passes its test vectors (`CHECKS`) at boot, and fails only when a patient is scored.
_FAIL_AFTER_BOOT_TEMPLATE = """
_healthy_score = score
_calls = [0]
def score(features):
    if _calls[0] < len(CHECKS):
        _calls[0] += 1
        return _healthy_score(features)
    {}
"""
MODEL_FAULTS = {
    "returns_zero": _FAIL_AFTER_BOOT_TEMPLATE.format("return 0"),
    "returns_one": _FAIL_AFTER_BOOT_TEMPLATE.format("return OUTPUT_SCALE"),
    "out_of_range": _FAIL_AFTER_BOOT_TEMPLATE.format("return -1 - OUTPUT_SCALE"),
    "raises": _FAIL_AFTER_BOOT_TEMPLATE.format("raise ValueError"),
    "damaged": "\ndef score(features):\n    return -1\n",
    "missing": "\nraise ImportError\n",
}


def inject_model_faults(sources: Mapping[str, str], faults: Mapping[str, str]) -> dict[str, str]:
    """Return a copy of `sources` with the faults appended.

    Args:
        sources: MicroPython source by model name.
        faults: A key of `MODEL_FAULTS` by model name prefix, such as `{"apnea": "raises"}`.
    """
    modified_sources = dict(sources)
    for prefix, fault in faults.items():
        for name in sources:
            if name.startswith(prefix):
                modified_sources[name] += MODEL_FAULTS[fault]
    return modified_sources
