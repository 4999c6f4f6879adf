"""`hungarian` for JAX."""

from .matching.jax import hungarian

__all__ = ["hungarian"]
