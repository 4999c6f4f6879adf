"""The vector baseline of the paper: one ResNet-18 with k·d outputs, trained by equation 1."""
