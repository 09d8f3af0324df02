"""The sample suite of docs/results.md. `tools/suite.py` runs it."""
