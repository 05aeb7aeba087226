"""Training: from scans and matrices to PyTorch checkpoints."""
