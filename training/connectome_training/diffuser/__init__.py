"""ConnectomeDiffuser: Template Network, latent diffusion and decoder."""
