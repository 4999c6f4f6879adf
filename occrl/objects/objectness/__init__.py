"""The method of the preset `pairs`, which learns from what changes what an object is."""
