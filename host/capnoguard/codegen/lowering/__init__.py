"""Lower m2cgen's AST to the integer program, and compute a bound on the error."""
