"""Batched matchers for numpy arrays and torch tensors."""
