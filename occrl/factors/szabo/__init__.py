"""The method of the paper: equation 8, and our additions to it."""
