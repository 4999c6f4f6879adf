"""Images in groups that share a factor."""
