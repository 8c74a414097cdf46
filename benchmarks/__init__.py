"""Timings of the interfaces that users call. See docs/benchmarks.md."""
