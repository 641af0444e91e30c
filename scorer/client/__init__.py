"""Calls a service, or starts a private one."""
