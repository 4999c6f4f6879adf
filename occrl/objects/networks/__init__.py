"""The parts that the networks of several methods share."""
