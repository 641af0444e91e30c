"""Who may call: API keys, and keeping web pages away from a keyless service."""

import hashlib
import hmac
import ipaddress
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from scorer.errors import ScorerError, quoted
from scorer.settings import Settings


class Access:
    def __init__(self, settings: Settings) -> None:
        self._digests = [_digest(key.encode()) for key in _keys(settings)]
        self._origins = settings.cors_origin
        self._hosts = {_host_name(host.lower()) for host in settings.allowed_host}
        self._on_loopback = _is_loopback(settings.host)
        self.keyless = not self._digests
        if self.keyless and not (self._on_loopback or settings.no_api_key):
            raise ScorerError(
                f"With --host {settings.host} and no key, anyone who can reach this machine could "
                "use the model. Give --api-key or --api-key-file, or --no-api-key if that is meant."
            )

    def check(self, headers: Mapping[str, str]) -> bytes:
        """What tells the caller from those with other keys. It is not the key."""
        if self.keyless:
            self._check_browser(headers)
            return b""
        scheme, _, key = headers.get("authorization", "").partition(" ")
        offered = _digest(key.encode("latin-1").strip())
        matches = [hmac.compare_digest(offered, digest) for digest in self._digests]
        if scheme.lower() != "bearer" or not any(matches):
            raise ScorerError(
                "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`.",
                code="invalid_api_key",
                status=401,
            )
        return offered

    def _check_browser(self, headers: Mapping[str, str]) -> None:
        """Browsers send form posts to any address, and a page's own name can be made to resolve
        to this machine. With a key neither matters, since the page does not have it."""
        host, origin = headers.get("host", "localhost").lower(), headers.get("origin")
        if not self._answers_to(name := _host_name(host)):
            raise ScorerError(
                f"This keyless service does not answer to the name {quoted(name)}. Start it "
                "with --allowed-host or --api-key.",
                code="forbidden_host",
                status=403,
            )
        if (
            origin
            and origin.partition("://")[2].lower() != host
            and not {origin, "*"} & {*self._origins}
        ):
            raise ScorerError(
                f"Pages from {quoted(origin)} may not call this service. Allow them with "
                "--cors-origin.",
                code="forbidden_origin",
                status=403,
            )

    def _answers_to(self, name: str) -> bool:
        """Only a name can be made to resolve to this machine, so an address is safe."""
        if _is_loopback(name) or {name, "*"} & self._hosts:
            return True
        return not self._on_loopback and _address(name) is not None


def _keys(settings: Settings) -> list[str]:
    keys = [key.strip() for key in settings.api_key]
    if not all(keys):
        raise ScorerError("--api-key is empty. Give a key, or leave the flag out.")
    if settings.api_key_file is not None:
        try:
            lines = Path(settings.api_key_file).read_text(encoding="utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            # Without the path, which may be a key that was given to the wrong flag.
            cause = getattr(error, "strerror", "it has other bytes")
            raise ScorerError(f"Cannot read --api-key-file as UTF-8 text: {cause}.") from None
        # A comment must not become a key that anyone can guess.
        uncommented = (re.sub(r"(^|\s)#.*", "", line).strip() for line in lines)
        if not (from_file := list(filter(None, uncommented))):
            raise ScorerError(f"--api-key-file {settings.api_key_file} holds no key.")
        keys += from_file
    return keys


def _digest(key: bytes) -> bytes:
    """Equal lengths, so that the comparison's time tells nothing."""
    return hashlib.sha256(key).digest()


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or host
    except ValueError:
        return host


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    return address.is_loopback if (address := _address(name)) else name == "localhost"
