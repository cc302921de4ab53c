"""Benchmarks of speed, memory and quality. docs/benchmarks.md says how to run them."""
