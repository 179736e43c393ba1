"""Conformance checks: sensor decoders and the safety invariant."""
