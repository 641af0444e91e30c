"""A service's URL and key, as requests need them and as messages may show them."""

import re
from typing import Any

import httpx

from scorer.errors import ScorerError
from scorer.settings import DEFAULT_URL

_SHORTEST_SECRET = 8  # A shorter one may be a word of any message, and hiding it would name it.


class Endpoint:
    def __init__(self, url: str, api_key: str | None) -> None:
        self.shown = without_credentials(str(url))
        try:
            self._url = httpx.URL(str(url).strip())
        except (httpx.InvalidURL, UnicodeError):
            self._url = httpx.URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise ScorerError(f"{self.shown} is not a URL such as {DEFAULT_URL}.", status=400)
        self._key = (api_key or "").strip()  # A key that was read from a file ends in a newline.
        if not self._key.isprintable():
            raise ScorerError(
                "The API key has a line break or an invisible character in it. Copy it again.",
                code="invalid_api_key",
                status=401,
            )

    def http_options(self) -> dict[str, Any]:
        """For httpx. The URL loses its password, since httpx logs it."""
        url = self._url
        headers = {b"Content-Type": b"application/json"}
        if self._key:
            headers[b"Authorization"] = f"Bearer {self._key}".encode()
        path, mark, query = url.raw_path.partition(b"?")
        root = re.sub(rb"/v1(/score)?/*$", b"", path) or b"/"  # OpenAI's clients are given /v1.
        return {
            "base_url": url.copy_with(userinfo=b"", raw_path=root + mark + query),
            "auth": (url.username, url.password) if url.userinfo else None,
            "headers": headers,
            # A proxy from the environment could not reach this machine's loopback.
            "trust_env": url.host not in ("127.0.0.1", "::1", "localhost"),
        }

    def redacted(self, text: str) -> str:
        """For what others wrote: a gateway may quote the key that it refuses."""
        for secret in (self._key, self._url.password):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "***")
        return text


def without_credentials(url: str) -> str:
    """Drops the user, password and query. It does not parse, since a bad URL is shown too."""
    scheme = found[0] if (found := re.match(r"\s*\w+://", url)) else ""
    before_query = re.split(r"[?#]", url, maxsplit=1)[0]
    return scheme + before_query[max(len(scheme), url.rfind("@") + 1) :]
