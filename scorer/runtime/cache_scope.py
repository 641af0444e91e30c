"""Whose caches a request may use. A cache hit would tell one client what another has sent."""

import hmac
import secrets
from contextvars import ContextVar

_SECRET = secrets.token_bytes(32)  # A salt may leave the process, and must not help to guess a key.
_key: ContextVar[bytes] = ContextVar("key", default=b"")
_salt: ContextVar[str] = ContextVar("salt", default="")


def scope_by_key(digest: bytes) -> None:
    _key.set(digest)


def scope_by_salt(field: object) -> None:
    """`field` is a request's `cache_salt`, checked or not."""
    _salt.set(field if isinstance(field, str) else "")


def cache_salt() -> str:
    """The same only for the same key and the same `cache_salt`. Empty with neither."""
    key, salt = _key.get(), _salt.get()
    if not key and not salt:
        return ""
    return hmac.digest(_SECRET, f"{key.hex()} {salt}".encode(), "sha256").hex()[:32]
