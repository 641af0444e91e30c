"""Runs a job's engines on a Ray cluster. `cluster.ray_backend` is the way in."""
