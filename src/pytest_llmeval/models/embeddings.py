"""Texts to vectors, through the same limiter, cache and accounts as any model call."""

import math
from collections.abc import Sequence
from typing import Any

from pytest_llmeval.config.models import ModelSettings
from pytest_llmeval.files import excerpt
from pytest_llmeval.models.gateway import active
from pytest_llmeval.models.reply import BadReply
from pytest_llmeval.project import POLICY
from pytest_llmeval.runtime.loops import model_loop

Vector = list[float]


def embedding_model(name: str | None = None) -> ModelSettings:
    """The policy's `models.embedding`, or the model that `name` picks."""
    gateway = active()
    # Unlike a judge, it cannot default to the application's model, which gives no vectors.
    if name is None and "embedding" not in gateway.settings.models:
        gateway.stop(
            f"no embedding model is set. Add `models: {{embedding: {{name: MODEL}}}}` to {POLICY}."
        )
    return gateway.model("embedding", name)


async def embed(texts: Sequence[str], model: str | None = None) -> list[Vector]:
    """A vector of length 1 for each text, so that a dot product is a cosine."""
    import asyncio

    from pytest_llmeval.models.providers import PROVIDERS

    chosen = embedding_model(model)
    size = PROVIDERS[chosen.provider].batch(chosen)
    batches = (list(texts[at : at + size]) for at in range(0, len(texts), size))
    done = await asyncio.gather(*(model_loop.run(_batch(chosen, batch)) for batch in batches))
    return [vector for batch in done for vector in batch]


def cosine(first: Vector, second: Vector) -> float:
    """Of two vectors from `embed`."""
    return sum(a * b for a, b in zip(first, second, strict=True))


async def _batch(model: ModelSettings, texts: list[str]) -> list[Vector]:
    from pytest_llmeval.models.own_calls import Request, call

    body = {"model": model.name, "input": texts, **model.params}
    request = Request(model, body, lambda reply, _: _vectors(reply, len(texts)), "embeddings")
    vectors, _ = await call(active(), request)
    return vectors


def _vectors(reply: Any, count: int) -> list[Vector]:
    try:
        rows = sorted(reply["data"], key=lambda row: row.get("index") or 0)
        vectors = [row["embedding"] for row in rows]
        lengths = [math.hypot(*vector) for vector in vectors]
    except (LookupError, TypeError, AttributeError):
        raise BadReply(f"the reply holds no embeddings: {excerpt(reply)}") from None
    if len(vectors) != count:
        raise BadReply(f"the reply holds {len(vectors)} embeddings for {count} texts")
    if len(set(map(len, vectors))) > 1 or not all(0 < size < math.inf for size in lengths):
        raise BadReply("the reply's embeddings are empty, not finite or of different sizes")
    return [[x / size for x in vector] for vector, size in zip(vectors, lengths, strict=True)]
