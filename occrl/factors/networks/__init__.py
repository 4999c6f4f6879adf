"""The autoencoder and its discriminators."""
