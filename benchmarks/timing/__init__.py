"""The parts of benchmarks/speed.py. docs/speed.md describes what each table measures."""
