"""ConnectomeDiffuser's shipped recipe, on people left out of its training."""
