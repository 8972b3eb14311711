from importlib.util import find_spec

# The examples in these docstrings need an optional extra.
collect_ignore = [] if find_spec("torch") else ["src/metricfit/torch"]
