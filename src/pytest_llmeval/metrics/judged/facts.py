from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from pytest_llmeval.errors import InputError
from pytest_llmeval.metrics.base import Sample, Score, never_blocks
from pytest_llmeval.metrics.judged.itemized import (
    CLAIMS,
    STATUS,
    STATUSES,
    Item,
    Strict,
    checked_claim,
    share,
)
from pytest_llmeval.metrics.judged.knowledge import Folder, Passage
from pytest_llmeval.metrics.judging.asking import Question, ask_judge
from pytest_llmeval.metrics.judging.judge import EMPTY
from pytest_llmeval.metrics.judging.material import asked, in_project, numbered, passage_text, texts
from pytest_llmeval.metrics.judging.replies import TEXT, Answer, fields, list_of, read_answer
from pytest_llmeval.models.reply import BadReply
from pytest_llmeval.runtime.loops import user_loop
from pytest_llmeval.runtime.threads import helpers
from pytest_llmeval.tracing.spans import span

_EXTRACT = CLAIMS.format("output") + " Keep its names and numbers as they are, right or wrong."
_COMPARE = (
    "Check each numbered claim against the knowledge. For each, in order, quote the knowledge word "
    f"for word, compare the two in one sentence, and give a verdict. {STATUSES.format('knowledge')}"
)


class FactCheck(Strict, frozen=True):
    """The share of the output's claims that `knowledge` supports.

    `knowledge` is a folder of text documents, or a function, plain or async, from a claim to a
    list of passages. The best `passages` are kept for each claim, which comes out as supported,
    contradicted or unverified, with its evidence. It takes two requests.
    """

    knowledge: str | Callable[[str], object]
    passages: int = 3

    requests = 2
    prompt = _EXTRACT + _COMPARE

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.knowledge, str | Path):
            msgspec.structs.force_setattr(self, "knowledge", Folder(in_project(self.knowledge)))
        elif not callable(self.knowledge) and not isinstance(self.knowledge, Folder):
            raise ValueError("knowledge is a folder, or a function from a claim to passages.")
        if self.passages < 1:
            raise ValueError(f"passages={self.passages!r} must be 1 or more.")

    @never_blocks
    async def question(self, sample: Sample) -> Question | Score:
        import asyncio

        if not sample.text.strip():
            return EMPTY
        claims = await self._claims(sample)
        retrieved = await asyncio.gather(*map(self._retrieve, claims))
        known = list(dict.fromkeys(passage for found in retrieved for passage in found))

        def item(claim: str, own: list[Passage], verdict: Answer) -> Item:
            sources = {passage.text: passage.source for passage in reversed([*own, *known])}
            checked = checked_claim(claim, verdict, [passage.text for passage in [*own, *known]])
            if text := checked.get("passage", own[0].text if own else None):
                checked |= {"passage": text, "source": sources[text]}
            return checked

        def grade(answer: Answer) -> Score:
            return share(list(map(item, claims, retrieved, answer["verdicts"])), "claims supported")

        material = {"knowledge": "\n\n".join(p.text for p in known), "claims": numbered(claims)}
        verdicts = list_of(fields(quote=TEXT, reason=TEXT, verdict=STATUS), len(claims))
        return Question(_COMPARE, material, {"verdicts": verdicts}, grade)

    async def _claims(self, sample: Sample) -> list[str]:
        schema = fields(claims=list_of(TEXT))

        def read(response: object) -> list[str]:
            if not (claims := texts(read_answer(response, schema)["claims"])):
                raise BadReply("the judge listed no claims")
            return claims

        material = asked(sample) | {"output": sample.text}
        return await ask_judge(self.jurors()[0], _EXTRACT, material, schema, read)

    async def _retrieve(self, claim: str) -> list[Passage]:
        import asyncio

        with span("retrieve", input=claim) as step:
            # A search may block, and model calls share this loop.
            found = await asyncio.wrap_future(helpers.submit(lambda: self._search(claim)))
            step.output = [passage._asdict() for passage in found]
            return found

    def _search(self, claim: str) -> list[Passage]:
        knowledge: Any = self.knowledge
        if isinstance(knowledge, Folder):
            if isinstance(index := knowledge.index(), InputError):
                raise index
            return index.search(claim, self.passages)
        found = user_loop.call(lambda: knowledge(claim))
        if isinstance(found, str | Mapping) or not isinstance(found, Iterable):
            found = [found]
        listed = (Passage(passage_text(entry), _source(entry)) for entry in found)
        return [passage for passage in listed if passage.text.strip()][: self.passages]

    def identity(self) -> object:
        knowledge: object = self.knowledge
        held = isinstance(knowledge, Folder) and getattr(knowledge.index(), "fingerprint", None)
        return [super().identity(), held]


def _source(entry: object) -> str | None:
    about = entry if isinstance(entry, Mapping) else getattr(entry, "metadata", None)
    return str(about["source"]) if isinstance(about, Mapping) and "source" in about else None
