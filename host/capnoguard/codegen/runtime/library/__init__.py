"""What the C library adds to the portable core, written in the portable subset.

These modules are translated, and never imported. Each `.pyi` file declares a module that is
rendered from `templates/` for each export.
"""
