"""Runs a task. `compile.py` makes it a predictor, and `dispatch.py` brings it requests."""
