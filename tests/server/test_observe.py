"""When a request is counted."""

import asyncio

from prometheus_client import REGISTRY

from scorer.server.observe import observed


def test_a_request_is_counted_once_before_its_reply_ends():
    counts = []

    async def count(_=None):
        labels = {"route": "/counted", "status": "200"}
        counts.append(REGISTRY.get_sample_value("scorer_requests_total", labels))

    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": b"a", "more_body": True})
        await send({"type": "http.response.body", "body": b"b"})

    asyncio.run(observed(app, ["/counted"])({"path": "/counted", "headers": []}, None, count))
    asyncio.run(count())
    assert counts == [None, None, 1, 1]
