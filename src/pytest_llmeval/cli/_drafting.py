"""Cases that a model drafts from documents."""

import asyncio
from pathlib import Path
from typing import Any

from pytest_llmeval.cases.sampling import position
from pytest_llmeval.config.policy import load_policy
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import digest, read_text
from pytest_llmeval.metrics.judged.knowledge import SUFFIXES, documents, split
from pytest_llmeval.metrics.judging.asking import Juror, ask_judge
from pytest_llmeval.metrics.judging.replies import TEXT, Answer, fields, read_answer
from pytest_llmeval.metrics.rules.common import padded, words
from pytest_llmeval.models.gateway import Gateway
from pytest_llmeval.models.own_calls import UnusableReply
from pytest_llmeval.models.reply import BadReply
from pytest_llmeval.project import relative
from pytest_llmeval.runtime.context import judging
from pytest_llmeval.runtime.loops import model_loop

Draft = dict[str, Any] | str  # a dataset's row, or why a passage gave none
MIN_WORDS = 8  # a shorter passage is a heading, with nothing to ask about
AT_ONCE = 8
_INSTRUCTIONS = """\
Write one test case for an assistant that answers from documents. Copy one sentence that states a \
fact, word for word, from the passage as the evidence. Then write a question that a user who has \
not seen the passage might ask, and that this sentence answers. Then give the short, complete \
answer. Write in the passage's language."""
_REPLY = fields(evidence=TEXT, question=TEXT, answer=TEXT)


def passages(paths: list[Path], root: Path) -> dict[str, str]:
    """Each passage with its place, in a seeded order that spreads over all the documents."""
    found = {}
    for given in paths:
        files = [given]
        if given.is_dir():
            files = [path for path in documents(given) if path.suffix.lower() in SUFFIXES]
        for path in files:
            for line, text in split(read_text(path)):
                if len(words(text)) >= MIN_WORDS:
                    found[text] = f"{relative(path.absolute(), root)}:{line}"
    if not found:
        raise InputError(f"the documents hold no passage. Give text files: {', '.join(SUFFIXES)}.")
    return dict(sorted(found.items(), key=lambda item: position(item[0])))


def draft(root: Path, places: dict[str, str], model: str | None) -> list[Draft]:
    async def one(passage: str, turn: asyncio.Semaphore) -> Draft:
        def read(response: object) -> Answer:
            answer = read_answer(response, _REPLY)
            if not all(words(answer[part]) for part in _REPLY["properties"]):
                raise BadReply("a part of the draft is empty")
            if padded(answer["evidence"]) not in padded(passage):
                raise BadReply("its evidence is not in the passage")
            return answer

        try:
            async with turn:
                answer = await ask_judge(
                    Juror(model), _INSTRUCTIONS, {"passage": passage}, _REPLY, read
                )
        except UnusableReply as error:
            return f"{places[passage]}: {error}"
        origin = {"origin": "model-written", "model": Juror(model).name}
        return {
            "id": f"draft-{digest(passage, 8)}",
            "input": answer["question"].strip(),
            "expected": answer["answer"].strip(),
            "context": [passage],
            "metadata": origin | {"document": places[passage], "evidence": answer["evidence"]},
        }

    async def every() -> list[Draft]:
        judging.set(True)  # so that replies are cached, and a run that stopped pays for none twice
        turn = asyncio.Semaphore(AT_ONCE)
        return await asyncio.gather(*(one(passage, turn) for passage in places))

    with Gateway(root, load_policy(root).policy) as gateway:
        return [gateway.masker.record(row)[0] for row in model_loop.submit(every()).result()]
