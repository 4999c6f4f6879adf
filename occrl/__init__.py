"""Fast batched matchers and slot attention, and object-centric disentanglement built on them."""
