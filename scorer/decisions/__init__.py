"""Typed decisions and the guard: thin layers over lettered questions."""
