"""What the user said in a trace, apart from the prompt that the application made of it."""

import re
from functools import cached_property
from typing import Any

from pytest_llmeval.outputs.parts import Message
from pytest_llmeval.trace_import.payloads import (
    as_turns,
    data_in,
    decoded,
    dialogue_in,
    is_prompt_beside_words,
    leaves,
    longest_text,
    returned,
    up_to_question,
    words_beside,
    words_of,
)
from pytest_llmeval.trace_import.steps import Step
from pytest_llmeval.trace_import.traces import Trace

_SEARCHED = 4  # model calls in which the earlier turns are looked for
_TEMPLATE = "ChatPromptTemplate"  # LangChain's step, by its name in every format


class Question:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._calls = trace, trace.calls
        self._dialogues: dict[str, list[Message]] = {}

    def read(self) -> Any:
        """Text, a conversation or the application's own data. None if the trace shows none.

        What the application was handed comes first, since a prompt may wrap it in a template.
        """
        prompt = next(filter(None, map(self._sent, self._calls)), [])
        prompted = words_of(prompt[-1]) if prompt else None
        for step in self._trace.outer:
            if turns := self._request(step, prompted):
                # The model's copy of the same words may have the user's images beside them, or
                # the quotes that were taken for JSON's.
                said = turns[0]["content"]
                is_same = len(turns) == 1 and prompted in (said, f'"{said}"')
                return self._with_earlier_turns(prompt[-1:] if is_same else turns)
            if not (data := self._data(step)):
                continue
            values, longest = list(leaves(data)), longest_text(data)
            if prompted is not None and prompted in values:
                # Unless another value fills the system prompt, as a language to answer in may.
                if not any(self._fills_prompt(value) for value in values if value != prompted):
                    break
                return data
            if prompted is None or (longest and longest in prompted):
                return data if values != [longest] else self._with_earlier_turns([_user(longest)])
        return self._with_earlier_turns(self._unwrapped(prompt)) if prompt else None

    def _request(self, step: Step, prompted: str | None) -> list[Message]:
        """The turns that a step was handed, if they hold what the user asks now."""
        dialogue, turns = self._dialogue(step), self._sent(step)
        if dialogue and dialogue[-1]["role"] == "user":
            said = words_of(turns[-1])
            if prompted is None:  # no model call shows whose words a `prompt` holds
                return [] if is_prompt_beside_words(step.input, said) else turns
            return [] if self._is_system_prompt(said) else turns
        if not dialogue and data_in(step.input):
            return []
        # The question is an argument beside a history, or looks like a repr or damaged JSON.
        said = words_beside(step.input)
        is_likely = bool(dialogue) and not said.isalpha()  # one word is rather a setting
        if said and (is_likely if prompted is None else _has_words(prompted, said)):
            return [*as_turns(dialogue), _user(said)]
        return turns if turns and (prompted is None or words_of(turns[-1]) in prompted) else []

    def _is_system_prompt(self, said: str) -> bool:
        """An argument named `prompt` may be either side's."""
        asked = (words_of(turn) for call in self._calls[:_SEARCHED] for turn in self._sent(call))
        return not any(said in words for words in asked) and said in self._prompt_texts

    def _data(self, step: Step) -> Any:
        """An argument with no name may be a user's id, so it counts only if the model got it."""
        data = data_in(step.input)
        if self._prompt_texts and isinstance(data, dict) and isinstance(data.get("args"), list):
            data["args"] = [
                argument
                for argument in data["args"]
                if any(_has_words(text, longest_text(argument)) for text in self._prompt_texts)
            ]
        return data

    @cached_property
    def _prompt_texts(self) -> list[str]:
        sent = (leaf for call in self._calls[:_SEARCHED] for leaf in leaves(decoded(call.input)))
        return [leaf for leaf in sent if isinstance(leaf, str)]

    def _fills_prompt(self, value: Any) -> bool:
        """Whether it is a part of a text that a model got, and not a whole one, as its name is."""
        texts = self._prompt_texts
        is_part = isinstance(value, str) and value not in texts
        return is_part and any(_has_words(text, value) for text in texts)

    def _unwrapped(self, prompt: list[Message]) -> list[Message]:
        """The user's bare words, where another step shows that the first prompt wraps them."""
        opening, prompted = self._calls[0], words_of(prompt[-1])
        before = self._trace.steps[: self._trace.steps.index(opening)]
        searches = [step for step in before if step.kind == "retrieval" and "\n" in prompted]
        for step in [*searches[:1], *self._calls[1:][-1:]]:
            said = words_of(turns[-1]) if (turns := self._sent(step)) else ""
            if said and said != prompted and said in prompted and said not in str(opening.output):
                return turns
        return prompt

    def _with_earlier_turns(self, turns: list[Message]) -> Any:
        """An application that keeps the conversation itself shows it only to the model."""
        if len(turns) > 1:
            return turns
        said = words_of(turns[0])
        for call in self._calls[:_SEARCHED]:
            if len(sent := self._sent(call)) < 2 or said not in words_of(sent[-1]):
                continue
            earlier = sent[:-1]
            # A later call may hold this trace's own exchange, and a template its documents.
            is_own = call is not self._calls[0] and any(said in words_of(t) for t in earlier)
            if not is_own and any(turn["role"] == "assistant" for turn in earlier):
                return earlier + turns
        return turns[0]["content"] if isinstance(turns[0]["content"], str) else turns

    def _dialogue(self, step: Step) -> list[Message]:
        if step.id not in self._dialogues:
            self._dialogues[step.id] = dialogue_in(step.input)
        return self._dialogues[step.id]

    def _sent(self, step: Step) -> list[Message]:
        """The turns up to the user's last message, without few-shot examples and their answers."""
        turns, kept, is_example = up_to_question(self._dialogue(step)), [], False
        for turn in turns[:-1]:
            if turn["role"] == "user":
                is_example = turn in self._examples
            if not is_example:
                kept.append(turn)
        return kept + turns[-1:]

    @cached_property
    def _examples(self) -> list[Message]:
        """The earlier turns that a prompt's template put out, and was not handed."""
        return [
            turn
            for step in self._trace.steps
            if step.name == _TEMPLATE and (given := decoded(step.input))
            for turn in up_to_question(dialogue_in(returned(step.output)))[:-1]
            if not any(words_of(turn).partition("\n")[0] in str(leaf) for leaf in leaves(given))
        ]


def _user(words: str) -> Message:
    return {"role": "user", "content": words}


def _has_words(text: str, words: str) -> bool:
    """Not as "then" has "en". A script with no spaces has no such ends."""
    if not words or words not in text:
        return False
    return " " in words or bool(re.search(rf"(?a)(?<!\w){re.escape(words)}(?!\w)", text))
