"""The user's own pairs of images."""
