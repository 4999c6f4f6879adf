"""The method of the paper: slot attention, a reconstruction loss and the latent loss."""
