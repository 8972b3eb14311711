"""Fuzzers for what metricfit parses. Run one with `python -m fuzz.NAME --seconds 600`."""
