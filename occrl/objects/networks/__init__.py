"""The networks of the object-centric method and of its baseline."""
