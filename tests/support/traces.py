"""Reports with made-up traces. An application is a function that adds spans to a Trace."""

import random
import uuid

import msgspec

from pytest_llmeval.files import to_json
from pytest_llmeval.runs.records import Span
from support.providers import reply
from support.runs import report_of

RULES = "You work for a shop.\nNever guess an order's status.\nBe brief."
WORDS = [f"{a}{b}{c}" for a in "bdfgklmn" for b in "aeiou" for c in "prstvz"]


def words(seed, number=6):
    return " ".join(random.Random(seed).sample(WORDS, number))


class Trace:
    def __init__(self, case):
        self.case, self.question, self.spans = case, words(case), []

    def step(self, name, kind, input=None, output=None, parent=None, **attributes):
        number = len(self.spans) + 1
        self.spans.append(Span(number, parent, name, kind, number, 0.5, input, output))
        self.spans[-1].attributes = attributes
        return number

    def ask(self, user=None, system=RULES, said="ok", model="big", parent=None, **more):
        messages = [{"role": "system", "content": system}] * bool(system)
        messages += [{"role": "user", "content": user or self.question}]
        body = {"model": model, "messages": messages, **more}
        return self.step(model, "model", body, reply("", said).body, parent, usage={})


def traced_run(application, trials, cases=12, broken=0):
    report = report_of({"m": [[case >= broken] * trials for case in range(cases)]})
    for result in report.results:
        application(trace := Trace(int(result.case[1:])))
        result.input, result.trace = trace.question, msgspec.Raw(to_json(trace.spans))
    return report


def agent(passages=(0, 1), offered=("look_up", "refund"), calls=("look_up", "refund"), **changes):
    def application(t):
        text = [f"passage {words(t.case * 10 + n, 4)}" for n in passages]
        found = [{"id": str(uuid.uuid4()), "content": p, "score": random.random()} for p in text]
        t.step("clean", "function", {"q": t.question}, changes.get("cleaned", t.question))
        if passages:
            t.step("search", "retrieval", t.question, found)
        tools = [
            {"type": "function", "function": {"name": name, "description": changes.get("about")}}
            for name in offered
        ]
        t.ask("\n".join([*text, t.question]), tools=tools, **changes.get("params", {"top_p": 1}))
        for name in calls:
            t.step(name, "tool", {changes.get("key", "id"): t.case}, changes.get("result", "sent"))
        judge = t.step("rubric", "metric")
        t.ask(system=words(str(changes)), model=str(changes), parent=judge)

    return application
