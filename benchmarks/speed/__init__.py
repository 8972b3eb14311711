"""The speed suite: `python -m benchmarks.speed`. Each module here that defines `cases(scale)` adds rows."""
