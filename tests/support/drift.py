"""How far a server's logprobs lie from the reference's, token by token."""

import numpy as np


def scored_gaps(reference, context, entry):
    """For one candidate of a score's reply."""
    logprobs = [token["logprob"] for token in entry["tokens"]]
    return list(np.subtract(logprobs, reference.token_logprobs(context, _ids(entry))))


def vllm_gaps(server, reference, context, entry):
    """For the same tokens in vLLM's own layers, which an echo runs if it goes on to generate."""
    ids = _ids(entry)
    body = {"prompt": context + ids, "max_tokens": 2, "echo": True, "logprobs": 0}
    response = server.http.post("/v1/completions", json=body)
    assert response.status_code == 200, response.text
    assert 'path;desc="generate"' in response.headers["server-timing"]
    echoed = response.json()["choices"][0]["logprobs"]["token_logprobs"][len(context) :]
    return list(np.subtract(echoed[: len(ids)], reference.token_logprobs(context, ids)))


def _ids(entry):
    return [token["id"] for token in entry["tokens"]]
