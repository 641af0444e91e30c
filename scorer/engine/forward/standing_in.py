"""Puts our methods in the place of a module's own, for a while."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

StandIn = tuple[object, str, Callable[..., Any]]  # A module, the name of its method, and ours.


@contextmanager
def standing_in(methods: list[StandIn]) -> Iterator[None]:
    """An instance attribute hides the class's method. vLLM sets some itself, which must return."""
    own_methods = [vars(module).get(name) for module, name, _ in methods]
    for module, name, method in methods:
        vars(module)[name] = method
    try:
        yield
    finally:
        for (module, name, _), own in zip(methods, own_methods, strict=True):
            if own is None:
                del vars(module)[name]
            else:
                vars(module)[name] = own
