"""The baseline of Mathieu et al. (2016): a swapping VAE, and a discriminator given the label."""
