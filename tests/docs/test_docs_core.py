"""The examples and tables of the pages on running and models hold."""

import re

from support.docs import blocks, commands, follow
from support.endpoint import verdict
from support.project import REPOSITORY, numbered
from support.providers import point_at_loopback, reply

from pytest_llmeval.config.models import CallSettings
from pytest_llmeval.models.endpoint import MAX_REPLY_BYTES
from pytest_llmeval.models.own_calls import ASKS
from pytest_llmeval.models.retries import MAX_WAIT

RUNNING, MODELS = "docs/reference/running.md", "docs/reference/models.md"


def text_of(page):
    return " ".join((REPOSITORY / page).read_text(encoding="utf-8").split())


def inline_commands(page):
    return [command.split() for command in re.findall(r"`(pytest -.+?)`", text_of(page))]


def test_the_table_of_options_is_the_one_in_use(project):
    option = r"--llmeval-[a-z-]+"
    offered = set(re.findall(rf"(?m)^  ({option})", project.pytest("--help").out))
    assert set(re.findall(option, text_of(RUNNING).partition("## ")[0])) == offered


def test_the_commands_for_running_work(project):
    project.dataset(numbered(8))
    project.eval_of("score(case.input, Equals())")
    for words in commands(RUNNING) + inline_commands(RUNNING):
        follow(project, [word.replace("4", "2") for word in words]).exits(0)
    assert len(project.report("merged.json")["results"]) == 8
    project.llmeval(
        "baseline", "update", "--llmeval-resume=1.json", "--llmeval-resume=2.json"
    ).exits(0)


def test_the_examples_of_models_run(project, endpoint):
    policy, (prompt,) = "\n".join(blocks(MODELS, "yaml")), blocks(MODELS, "markdown")
    point_at_loopback(project)
    endpoint.other = lambda path, _: reply(path, verdict())
    project.write("quality_gate.yaml", re.sub(r"https?://[^\"]+", endpoint.url, policy))
    project.write("prompts/reply.md", prompt)
    project.dataset(numbered(1))
    fields = re.findall(r"`(\w+)`", re.search(r"`str` that also has(.+?)\.", text_of(MODELS))[1])
    project.eval_of(
        f"""
        reply = await llm.aprompt("reply", shop="Acme", question=case.input)
        assert all(hasattr(reply, name) for name in {fields})
        assert llm.chat(reply, model="local").usage.cost == 0
        llm.chat(reply, model="gpt-4o")
        record_usage("other", 10, 1, cached_tokens=5, cost=0.5)
        score(reply, Equals(), Rubric("ok"))
        """
    )
    for words in inline_commands(MODELS):
        follow(project, words).exits(0)
    assert len(endpoint.requests) == 4 * 5  # only recording asked, in every trial
    app, local, other, judge = endpoint.requests[:4]
    assert app["messages"][0] == {"role": "system", "content": "You answer questions for Acme."}
    assert (app["model"], other["model"], judge["model"]) == (
        "gpt-6-luna",
        "gpt-4o",
        "claude-haiku-5-5",
    )
    assert (app["temperature"], local["model"], local["temperature"]) == (0, "smollm2", 0)
    keys = [sent.get("x-api-key") or sent["authorization"] for sent in endpoint.headers]
    assert [key.split()[-1][:3] for key in keys[:4]] == ["sk-", "non", "sk-", "ant"]


def test_the_limits_of_calls_are_those_in_use():
    text = text_of(MODELS)
    assert f"({CallSettings().retries}) more attempts, waiting at most {MAX_WAIT:g} s" in text
    assert f"over {MAX_REPLY_BYTES >> 20} MiB" in text
    assert ASKS == 3 and "Asked for twice more" in text
