"""The boot-time check of a generated model."""

from capno.compat import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import Any


def passes_checks(module: "Any") -> bool:
    """Return whether `module` gives the scores that it gave for its check vectors at export."""
    try:
        # The check vectors reach few of a forest's nodes, so its table has a checksum too.
        if sum(getattr(module, "TABLE", b"")) != getattr(module, "TABLE_SUM", 0):
            return False
        score = getattr(module, "score", None) or module.scores
        for features, expected in module.CHECKS:
            if score(features) != expected:
                return False
        return len(module.CHECKS) > 0
    except Exception:
        return False
