"""Benchmarks of each stage against a naive baseline. `tools/benchmark.py` runs them."""
