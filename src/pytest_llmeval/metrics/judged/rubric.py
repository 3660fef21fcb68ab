from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from pytest_llmeval.config.models import Section
from pytest_llmeval.documents import Yaml
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import as_text, read_bytes
from pytest_llmeval.metrics.base import Sample
from pytest_llmeval.metrics.judging.asking import Question
from pytest_llmeval.metrics.judging.judge import Judged, on_scale, pass_or_fail
from pytest_llmeval.metrics.judging.material import in_project, whole_case

_VERDICT = """\
Decide whether an application's output meets a rubric. Judge by the rubric alone, not by length \
or style. Give your reason in one or two sentences, then the verdict.

Rubric: {rubric}"""
_SCALE = """\
Rate an application's output by a rubric. Judge by the rubric alone, not by length or style. Give \
your reason in one or two sentences, then the score whose description fits best.

Rubric: {rubric}

{scale}"""
# No judge is sent this. Stored baselines have it in the fingerprint of every rubric.
_UNSENT = "\n\nIf you need the documents behind the output to decide, answer need_context."
_FORM = "A scale has two or more whole numbers, each with a description, as in {1: Rude, 2: Kind}."


class Anchor(Section, frozen=True):
    """One point of a scale."""

    description: str
    examples: tuple[object, ...] = ()


class Rubric(Judged, frozen=True):
    """A judge decides whether the output meets `text`.

    It sees the input, the output, and any context and expected answer.

    With `scale` it picks a point. That is a mapping, or a YAML or JSON file, with a description
    and examples for each point. The lowest scores 0 and the highest 1.
    """

    text: str
    scale: dict[Any, Any] | str | None = None

    prompt = _VERDICT + _SCALE + _UNSENT

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.text, str) or not self.text.strip():
            raise ValueError("Rubric() needs text that says what a good output does.")
        # The anchors take the place of their file's name, and so enter the fingerprint.
        if isinstance(self.scale, str | Path):
            path = in_project(self.scale)
            msgspec.structs.force_setattr(self, "scale", _in_file(read_bytes(path), path))
        elif self.scale is not None:
            msgspec.structs.force_setattr(self, "scale", _anchors(self.scale))

    def question(self, sample: Sample) -> Question:
        if not isinstance(scale := self.scale, dict):
            return pass_or_fail(_VERDICT.format(rubric=self.text), whole_case(sample))
        lines = []
        for point, anchor in scale.items():
            lines.append(f"{point}: {anchor.description}")
            lines += (f"  Example: {as_text(example)}" for example in anchor.examples)
        return on_scale(
            _SCALE.format(rubric=self.text, scale="\n".join(lines)),
            whole_case(sample),
            tuple(map(int, scale)),
            lambda point: {"anchor": scale[str(point)].description},
        )


@lru_cache(maxsize=64)
def _in_file(data: bytes, path: Path) -> dict[str, Anchor]:
    document = Yaml(data, path)
    return _anchors(document.data, document)


def _anchors(given: object, document: Yaml | None = None) -> dict[str, Anchor]:
    def refusal(problem: str, *place: str) -> InputError:
        return document.error(problem, *place) if document else InputError(problem)

    if not isinstance(given, dict) or len(given) < 2:
        raise refusal(f"this is no scale. {_FORM}")
    anchors: dict[int, Anchor] = {}
    for key, value in given.items():
        try:
            point = int(str(key))
            anchor = msgspec.convert(
                {"description": value} if isinstance(value, str) else value, Anchor
            )
        except ValueError as error:
            raise refusal(f"point {key!r} of the scale: {error}. {_FORM}", str(key)) from None
        if not anchor.description.strip() or point in anchors:
            raise refusal(f"point {key!r} needs exactly one description. {_FORM}", str(key))
        anchors[point] = anchor
    return {str(point): anchors[point] for point in sorted(anchors)}
