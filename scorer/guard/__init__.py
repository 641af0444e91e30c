"""Finds prompt injections in a text, and keeps them from an agent."""
