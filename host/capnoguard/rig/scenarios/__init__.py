"""Scenario files: loading, expectations, execution and reports."""
