"""Fits the guard's probe to a model, on texts that it composes itself."""
