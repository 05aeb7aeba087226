"""GraphTreeGen's accuracy: `python -m benchmarks.gtg`."""
