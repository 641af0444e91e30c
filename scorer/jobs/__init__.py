"""Scores every row of a table, and writes an output that can resume."""
