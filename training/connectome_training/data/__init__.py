"""Training examples from real and simulated scans."""
