"""A latent diffusion model as the maths sees it. Nothing here knows of concepts."""
