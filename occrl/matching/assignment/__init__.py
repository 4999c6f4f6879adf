"""The assignment problem: rows to columns."""
