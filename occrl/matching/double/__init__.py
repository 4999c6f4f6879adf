"""Double matching: mechanisms to pairs of slots."""
