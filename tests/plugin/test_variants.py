"""`variants=` on the marker, and a list of prompts in YAML."""

from support.endpoint import last_message
from support.project import numbered


def outputs(project):
    found = {}
    for result in project.report()["results"]:
        found.setdefault(result["test"].partition("::")[2], set()).add(result["output"])
    return found


def test_prompts_on_models_are_gated_each_by_its_own_baseline(project, endpoint):
    endpoint.app = lambda request: f"{request['model']} {last_message(request)}"
    project.policy("gate: {trials: 1}\nconcurrency: 2")
    project.dataset(numbered(3))
    project.write("prompts/plain.md", "{{ input }}")
    project.write("prompts/v2/kind.md", "please {{ input }}")
    project.write(
        "reply.eval.yaml",
        "{dataset: cases, prompt: [plain, v2/kind], models: [m, n], metrics: [contains]}",
    )
    project.update().says("reply by variant and model", "v2/kind@n 100.0%")
    assert outputs(project) == {
        f"reply[{name}-{model}]": {f"{model} {start}q{n}" for n in range(3)}
        for name, start in (("plain", ""), ("v2/kind", "please "))
        for model in "mn"
    }
    assert len(list(project.root.glob("baselines/*.json"))) == 4

    project.dataset(numbered(4))
    project.update().says("Only added or edited cases ran")
    assert [result["case"] for result in project.report()["results"]] == ["c3"] * 4

    project.write("prompts/v2/kind.md", "please")
    project.pytest().exits(1)
    rows = {c["test"].partition("[")[2]: c for c in project.report()["gate"]["comparisons"]}
    assert {name: (c["standing"], c["paired"]) for name, c in rows.items()} == {
        "plain-m]": ("pass", 4),
        "plain-n]": ("pass", 4),
        "v2/kind-m]": ("blocked", 4),
        "v2/kind-n]": ("blocked", 4),
    }


def test_a_variant_reaches_the_test_a_shared_fixture_and_a_stage(project, any_isolation):
    project.policy("concurrency: 2")
    project.dataset(numbered(3))
    project.evals(
        """
        STYLE = None

        @pytest.fixture(scope="module")
        def bot(variant):
            return lambda: variant["tone"]

        @pytest.mark.llmeval("cases", variants={"a": {"tone": "dry"}, "b": {"tone": "warm"}})
        def test_shared(case, bot, score):
            score(bot(), Matches("."))

        @per_trial
        def style():
            return STYLE

        @pytest.mark.llmeval("cases", variants=["short", "long"])
        def test_patched(case, variant, monkeypatch, score):
            monkeypatch.setitem(globals(), "STYLE", variant)
            score(style(), Matches("."))
        """
    )
    project.pytest().exits(0, "test_shared by variant")
    assert outputs(project) == {
        "test_shared[a]": {"dry"},
        "test_shared[b]": {"warm"},
        "test_patched[short]": {"short"},
        "test_patched[long]": {"long"},
        "style": {None},
    }
    project.llmeval("compare").exits(
        0, "a shares the highest quality", "`llmeval compare short long`", "leave out the stages"
    )


def test_variants_that_cannot_be_told_apart_are_refused(project):
    project.dataset(numbered(1))
    markers = ['"ab"', "[]", '["two\\nlines"]', "{1: 2}", '["a", "a"]']
    markers += ['["a", "a-b"], models=["b-c", "c"]']
    project.evals(
        "".join(
            f'@pytest.mark.llmeval("cases", variants={given})\ndef test_{n}(case, variant): ...\n'
            for n, given in enumerate(markers)
        )
        + '@pytest.mark.llmeval("cases", variants=["a"])\ndef test_unused(case): ...\n'
    )
    project.write("prompts/plain.md", "{{ input }}")
    project.write("a.eval.yaml", "{dataset: cases, prompt: [plain, plane], metrics: [contains]}")
    done = project.pytest()
    assert done.code and " ".join(done.out.split()).count("must be a list of names") >= 4
    done.says(
        "test_evals.py:5",
        "both be named 'a'.",
        "both be named 'a-b-c'",
        "needs a `variant` argument",
        "Did you mean 'plain'?",
    )
