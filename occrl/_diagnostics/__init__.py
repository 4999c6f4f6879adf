"""What `occrl info` and `occrl check` find out about an installation."""
