"""Simulated heads, damage and scanners: for the demo, for tests and for training."""
