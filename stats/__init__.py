"""Flush profiles of the benchmark workloads. See `python -m stats.flushes --help`."""
