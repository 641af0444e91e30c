"""A plain model's relevance score, worked out apart from the service, as docs/rerank.md has it."""

import math

from scorer.tasks.files import load_task

_OPENING = load_task("query-likelihood").prompt.removeprefix("{instruction}").split("{document}")[0]


def laid_out(tokenizer, query, document):
    """The context, the query, what follows it, and the tokens with which an answer may begin."""
    context = tokenizer.encode(f"{_OPENING}{document}\nQuestion:")
    asked = tokenizer.encode(f" {query}")
    own = set(tokenizer.encode(f" {document}")) - set(asked) if document else ()
    return context, asked, tokenizer.encode("\nAnswer:"), sorted(own)


def by_formula(tokenizer, query, document, logprobs, baseline, mass):
    def words(text):
        return [tokenizer.decode([token]).strip().lower() for token in tokenizer.encode(f" {text}")]

    pairs = [p for p in zip(words(query), baseline, strict=True) if any(map(str.isalnum, p[0]))]
    overlap = sum(v for word, v in pairs if word in words(document)) / sum(v for _, v in pairs)
    gain = (sum(logprobs) - sum(baseline)) / len(logprobs)
    return 1.45 * (gain + 0.3 * math.log(1 + mass / 1e-4) + 0.7 * overlap) - 6
