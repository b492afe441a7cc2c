"""Measures real server processes against the provider simulator: `python -m benchmarks`."""
