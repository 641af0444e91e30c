"""Labelled rows: what their gold values mean, and a first task for them."""
