"""What changed, from the baseline's update to each place where a verdict is shown."""

import json

from support.endpoint import last_message
from support.project import Project, numbered
from support.providers import NO_KEYS, point_at_loopback, reply

SECRET = "sk-live-0123456789abcdefghijklmn"
APPLICATION = f"""
import datetime, uuid
from opentelemetry import trace

RULE = os.environ.get("RULE", "Never guess.")

@traceable
def answer(llm, case):
    found = [{{"id": os.environ.get("FOUND", "d") + case.id}}]
    about = {{"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": json.dumps(found)}}
    trace.get_tracer("shop").start_span("search", attributes=about).end()
    today = datetime.date(2027, 1, int(os.environ.get("DAY", 1)))
    system = f"You help a shop. Its key is {SECRET}\\n{{RULE}}\\nToday: {{today}} ({{uuid.uuid4()}})"
    return llm.chat([{{"role": "system", "content": system}}, {{"role": "user", "content": case.input}}])
"""
BODY = 'score(answer(llm, case), Equals(), Rubric(os.environ.get("RUBRIC", "It is polite.")))'
CHANGED = {"RULE": "Always <b>guess</b>.", "DAY": 2}
FOUND = "4 of 4 broken cases send a changed prompt in `answer`; 2 of 2 others."


def guessing(request):
    wrong = "Always" in str(request) and last_message(request) < "q4"
    return "wrong" if wrong else last_message(request)


def baselines(project):
    return {path.name: path.read_text() for path in (project.root / "baselines").iterdir()}


def test_a_fresh_clone_names_the_changed_line_however_it_runs_and_wherever_it_is_shown(
    project, endpoint, tmp_path_factory
):
    endpoint.app = guessing
    project.policy("gate: {trials: 2}\nci: {replay: unchanged}")
    project.dataset(numbered(6))
    project.eval_of(BODY, before=APPLICATION)
    project.update("--llmeval-record")
    [text] = baselines(project).values()
    assert text.count("Never guess.") == 1 and "Its key is [masked]" in text
    assert SECRET not in text and "polite" not in text
    project.update(DAY=2).says("Unchanged: baselines/")
    project.commit()

    clone = Project(tmp_path_factory.mktemp("clone"), endpoint)
    (clone.root / "quality_gate.yaml").unlink()
    project.git("clone", "-q", ".", clone.root)
    clone.pytest("--llmeval-base=main", "--llmeval-replay-unchanged", "-n", "2", **CHANGED).exits(
        1, f"What changed in test_it {FOUND} - Never guess. + Always <b>guess</b>. Quality gate"
    )
    recorded = clone.report()["gate"]["diagnoses"]
    for shard in (1, 2):
        options = f"--llmeval-shard={shard}/2", f"--llmeval-report={shard}.json"
        clone.pytest(*options, "--llmeval-trials=2", **CHANGED).exits(0)
    merged = clone.llmeval("gate", "1.json", "2.json", "--format=json", "--output=all.json")
    assert json.loads(merged.out)["diagnoses"] == recorded
    clone.llmeval("gate", "all.json", "--format=markdown").exits(
        1,
        f"**What changed in test_it** - {FOUND} ```diff - Never guess. + Always <b>guess</b>. ```",
    )
    clone.llmeval("report", "all.json", "--html=page.html").exits(0)
    page = (clone.root / "page.html").read_text()
    assert "<del>Never guess.</del><ins>Always &lt;b&gt;guess&lt;/b&gt;.</ins>" in page
    clone.pytest(**CHANGED, FOUND="x").exits(
        1,
        "4 of 4 broken cases get other passages from `search`; 2 of 2 others. - dc0 + xc0",
        f"Then: {FOUND}",
    )


def test_branches_that_add_and_edit_cases_merge_and_hold_the_prompt_once(project, endpoint):
    endpoint.app = guessing
    project.policy("gate: {trials: 2}")
    project.dataset(rows := numbered(8))
    project.eval_of("score(answer(llm, case), Equals())", before=APPLICATION)
    project.update()
    project.commit()
    for branch, at in ("a", 1), ("b", 5):
        project.git("checkout", "-q", "-b", branch, "main")
        edited = rows[at] | {"input": f"q{at}!", "expected": f"q{at}!"}
        added = {"id": branch, "input": f"q0{branch}", "expected": f"q0{branch}"}
        project.dataset([*rows[:at], edited, added, *rows[at + 1 :]])
        project.update().says("Only added or edited cases ran")
        project.commit()
    project.git("merge", "-q", "--no-edit", "a")
    assert "".join(baselines(project).values()).count("Never guess.") == 1
    project.pytest(**CHANGED).exits(
        1, "6 of 6 broken cases send a changed prompt in `answer`; 4 of 4 others. - Never guess."
    )
    assert len(project.report()["gate"]["diagnoses"][0]["differences"]) == 1


def test_a_replay_does_not_differ_from_the_live_call_in_its_providers_form(project, endpoint):
    point_at_loopback(project)
    endpoint.any = lambda path, request: reply(path, "fine")
    project.policy("models: {app: {provider: google, name: gemini-2.5-flash}}\ngate: {trials: 1}")
    project.dataset(numbered(3))
    body = """
    asked = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": case.input}]
    said = llm.chat(asked, max_tokens=9, tools=[{"type": "function", "function": {"name": "f"}}])
    score(said + os.environ.get("TAIL", ""), Equals("fine"))
    """
    project.eval_of(body)
    project.update("--llmeval-record")
    project.pytest("--llmeval-replay", TAIL="!", **NO_KEYS).exits(
        1,
        "What changed in test_it No difference beyond noise was seen in the traced calls of 3 of 3",
    )
