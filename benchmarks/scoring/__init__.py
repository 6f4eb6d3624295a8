"""The parts of benchmarks/scores.py. docs/scores.md describes the method."""
