"""From a diffusion MRI scan to a brain network, without PyTorch."""
