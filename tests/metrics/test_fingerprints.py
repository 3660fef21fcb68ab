"""Whatever changes how a metric scores changes its fingerprint, and nothing else does."""

import shutil

import pytest
from support.endpoint import Endpoint
from support.project import Project, numbered

HELPERS = """
    from pytest_llmeval import LLM, Rubric, per_trial

    KIND = Rubric("Is kind.")

    def graded(text):
        return bool(LLM().chat(text))

    @per_trial
    def stage():
        return LLM().chat("the application")
"""
METRICS = """
    import re, typing
    import helpers
    from helpers import KIND, graded, stage

    def helper(sample): return graded(sample.text)
    def module(sample): return helpers.graded(sample.text)
    async def imported(sample): return await KIND.measure(sample)
    async def built(sample): return await Rubric("Is kind.").measure(sample)
    def staged(sample): return bool(stage())
    def sliced(sample): return bool(sample.text[:1])

    class Asks(Metric, frozen=True):
        def measure(self, sample): return bool(LLM().chat(sample.text))

    class Constant(Metric, frozen=True):
        LIMIT: typing.ClassVar = [77]
        def measure(self, sample): return len(sample.text) < self.LIMIT[0]

    class Static(Metric, frozen=True):
        @staticmethod
        def limit(): return 77
        def measure(self, sample): return len(sample.text) < self.limit()

    class Cached(Metric, frozen=True):
        seen: typing.ClassVar = {}
        def measure(self, sample): return self.seen.setdefault(os.urandom(4).hex(), True)
"""
BODY = """
    stage()
    if not case.id:
        unset = 1
    def fixture(sample): return bool(llm.chat(sample.text))
    def unassigned(sample): return bool(sample.text or unset)
    score(case.input, helper, module, imported, built, staged, sliced, fixture, unassigned)
    score(case.input, Asks(), Constant(), Static(), Cached(), Matches(re.compile("q|" * 200 + "77")))
    score([], ToolCalls(), expected_tools=["search_77"])
"""


@pytest.fixture(scope="module")
def changed(tmp_path_factory):
    """The metrics whose fingerprints differ after another judge is chosen, and after an edit."""
    endpoint = Endpoint()
    project = Project(tmp_path_factory.mktemp("fingerprints"), endpoint)
    project.dataset(numbered(1))
    project.write("helpers.py", HELPERS)

    def run(model, edit=lambda text: text):
        project.policy(f"models: {{app: {model}}}")  # which judges too
        project.eval_of(edit(BODY), before=edit(METRICS))
        done = project.pytest()
        scores = [s for result in project.report()["results"] for s in result["scores"]]
        assert scores and all(score["outcome"] != "error" for score in scores), done.out
        return {(score["metric"], score["fingerprint"]) for score in scores}

    first = run("a")
    later = run("b"), run("a", lambda text: text.replace("77", "78").replace("[:1]", "[1:]"))
    endpoint.close()
    return [{name for name, _ in prints - first} for prints in later]


def test_a_users_metric_that_asks_the_judge_changes_with_it(changed):
    assert changed[0] == {"helper", "module", "imported", "built", "fixture", "asks"}


def test_an_edit_is_seen_wherever_the_bar_is_kept(changed):
    assert changed[1] == {"sliced", "constant", "static", "matches", "tool_calls"}


ELSEWHERE = """
    from pathlib import Path

    class Grader:
        def __init__(self, limit):
            self.limit, self.calls, self.cache, self.log = limit, 0, {}, []
            self.api_key, self.base_url = os.environ["OPENAI_API_KEY"], os.environ["OPENAI_BASE_URL"]
        def __call__(self, sample): return self.check(sample)
        def check(self, sample):
            self.calls += 1
            self.remember(sample.text)
            return len(sample.text) < self.limit
        def remember(self, text):
            self.cache[text] = True
            self.log.append(text)
        def set_limit(self, limit):
            self.limit = limit

    class Listed(Metric, frozen=True):
        words: Path
        seen: set = set()
        def measure(self, sample): return not self.seen.add(sample.text)

    def factory(folder, api_key, seen):
        def made(sample, memo={}): return memo.setdefault(sample.text, not seen.append(api_key + folder))
        return made

    GRADER, HERE = Grader(77), Path(__file__).parent
    ALL = GRADER, GRADER.check, Listed(HERE / "words.txt"), factory(str(HERE), GRADER.api_key, [])
"""


def test_a_metrics_caches_keys_and_folder_do_not_block_on_another_machine(
    project, tmp_path_factory
):
    project.policy("gate: {trials: 1}")
    project.dataset(numbered(3))
    project.eval_of("score(case.input + os.environ['REPLY'], *ALL)", before=ELSEWHERE)
    project.update(REPLY="a")
    copy = tmp_path_factory.mktemp("elsewhere") / "clone"
    project.root = shutil.copytree(project.root, copy, ignore=shutil.ignore_patterns("__pycache__"))
    other = {"OPENAI_API_KEY": "sk-other-0123456789", "OPENAI_BASE_URL": project.endpoint.url + "/"}
    project.pytest(REPLY="b", **other).exits(0)
    edited = ELSEWHERE.replace("77", "78").replace("words.txt", "fewer.txt")
    project.eval_of("score(case.input, *ALL)", before=edited)
    project.pytest().exits(1, "check was changed", "listed was changed")
