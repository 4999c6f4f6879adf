"""Generated scenes of objects."""
