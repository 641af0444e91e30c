"""The Python client. It needs neither vLLM nor torch."""

from typing import Any

import httpx
import msgspec

from scorer.api import Score
from scorer.errors import ErrorReply, ScorerError, Unavailable
from scorer.settings import DEFAULT_URL


class Client:
    def __init__(self, url: str = DEFAULT_URL, *, api_key: str | None = None) -> None:
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._url = url
        self._http = httpx.Client(base_url=url, headers=headers, timeout=600)

    def score(self, **fields: Any) -> Score:
        try:
            response = self._http.post("/v1/score", content=msgspec.json.encode(fields))
            if response.is_success:
                return msgspec.json.decode(response.content, type=Score)
            error = msgspec.json.decode(response.content, type=ErrorReply).error
        except (httpx.TransportError, msgspec.DecodeError) as failure:
            raise Unavailable(
                f"No scorer answers at {self._url}. Start one with `scorer serve`, or pass --model "
                "to load a model for this command."
            ) from failure
        raise ScorerError(
            error.message, param=error.param, code=error.code, status=response.status_code
        )

    def close(self) -> None:
        self._http.close()
