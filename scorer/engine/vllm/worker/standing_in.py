"""Puts our methods in the place of a module's own, for a while."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

StandIn = tuple[Any, str, Callable[..., Any]]  # A module, the name of its method, and ours.


@contextmanager
def standing_in(methods: list[StandIn]) -> Iterator[None]:
    """An instance attribute hides the class's method, and leaves no trace once it is deleted."""
    for module, name, method in methods:
        module.__dict__[name] = method
    try:
        yield
    finally:
        for module, name, _ in methods:
            del module.__dict__[name]
