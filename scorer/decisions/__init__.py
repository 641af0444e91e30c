"""Typed decisions: thin layers over lettered questions."""
