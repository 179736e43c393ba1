"""Convert a fitted estimator to m2cgen's AST.

m2cgen's assemblers are reused where their output is exact, and extended or replaced elsewhere. Each
assembler takes the expressions of the estimator's input columns and returns those of its outputs.
"""
