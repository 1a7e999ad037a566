"""Measures the figures in docs/performance.md. `make bench` runs all modules, and each prints Markdown tables."""
