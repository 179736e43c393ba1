"""A translator from the portable subset of Python to C99. docs/portable-subset.md defines it."""
