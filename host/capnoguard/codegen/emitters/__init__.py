"""Generate source code from the integer program.

The logic is written once, against `CodeBuilder`, whose subclasses supply each language's syntax.
"""
