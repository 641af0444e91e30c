"""Answers a score request, applying its task if it has one."""
