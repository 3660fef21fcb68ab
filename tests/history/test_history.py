"""The store, on SQLite and on a real PostgreSQL."""

import gzip
import json
import shutil
import sys
import time
from pathlib import Path

import msgspec
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.history import HELD_IMPORT
from support.postgres import PASSWORD, postgres
from support.project import finish, numbered, wait_until
from support.runs import TEST, baseline_of, reference_of, report_of

from pytest_llmeval.errors import InputError
from pytest_llmeval.files import to_json
from pytest_llmeval.gate.baseline import encode_baseline
from pytest_llmeval.gate.verdict import decide
from pytest_llmeval.history import archive, backup, cases, schema, search, versions
from pytest_llmeval.history.importing import add_report
from pytest_llmeval.history.local import open_history
from pytest_llmeval.runs.log import RunLog
from pytest_llmeval.runs.records import Span, Usage
from pytest_llmeval.runs.report import read_report, write_report
from pytest_llmeval.runs.verdict import Verdict

LLMEVAL = Path(sys.executable).with_name("llmeval")
AWKWARD = {"z": "Łódź 東京 \0 \\u0000 '; --", "a": [1e-300, 2**63, 1.0, None]}


@pytest.fixture(scope="module")
def new_postgres():
    with postgres() as new_database:
        yield new_database


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    return request.getfixturevalue("new_postgres")() if request.param == "postgres" else None


@pytest.fixture
def opened():
    histories = []

    def open_one(root, url=None, project=None):
        root.mkdir(exist_ok=True)
        histories.append(open_history(root, url, project)[0])
        return histories[-1]

    yield open_one
    for history in histories:
        history.database.close()


@pytest.fixture
def history(project, url, opened):
    project.env["LLMEVAL_HISTORY"] = url
    return opened(project.root, url)


def run_of(name, values=(1, 0, 1), day=1, trials=1):
    """Against a baseline in which every case passed. Odd cases are French, and slow."""
    labels = [{"lang": ["en", "fr"][n % 2]} for n in range(len(values))]
    report = report_of({"dates": [[v] * trials for v in values]}, labels)
    report.run, report.created, report.seconds = name, f"2026-01-{day:02}T00:00:00+00:00", 1.0
    for result in report.results:
        n = int(result.case[1:])
        result.scores[0].reason = "fine" if values[n] else f"Wrong DATE in 100% of {result.case}"
        span = Span(
            1, None, "fetch", "function", 0, n % 2 * 3, {"n": n, "t": result.trial}, AWKWARD
        )
        result.input, result.trace = AWKWARD, msgspec.Raw(to_json([span]))
    report.results.reverse()
    report.gate = decide(report, reference_of(baseline_of({"dates": [[1]] * len(values)})))
    return report


def stored(history, name):
    return to_json(cases.load(history, history.get(name)))


def dump(history):
    with history.database.reading() as connection:
        tables = schema.metadata.sorted_tables
        return {t.name: sorted(map(repr, connection.execute(t.select()))) for t in tables}


def test_the_migrations_make_the_schema_and_a_newer_one_is_refused(history, url, opened):
    with history.database.writing() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "llmeval_revision"})
        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, schema.metadata) == []
        kinds = {c["name"]: str(c["type"]) for c in sa.inspect(connection).get_columns("cases")}
        assert kinds["outline"] == ("JSONB" if url else "JSON")
        connection.execute(sa.text("UPDATE llmeval_revision SET version_num = '9999'"))
    with pytest.raises(InputError, match="from a newer llmeval"):
        opened(history.root, url)


def test_importing_twice_changes_nothing_and_no_import_loses_a_result(history, url, opened):
    first, other, begun = (
        run_of("r", trials=2),
        run_of("r", (0, 0, 0), trials=2),
        run_of("r", trials=2),
    )
    begun.results, begun.complete, begun.seconds = begun.results[:1], False, None
    assert [add_report(history, r)[1] for r in (begun, first)] == ["added", "updated"]
    before = dump(history)
    assert [add_report(history, r)[1] for r in (first, begun)] == ["unchanged"] * 2
    assert dump(history) == before
    name, action = add_report(history, other)
    assert action == "added" and add_report(history, other) == (name, "unchanged")
    assert (stored(history, "r"), stored(history, name)) == (to_json(first), to_json(other))

    second = opened(history.root, url, "second")
    assert second.runs() == [] and add_report(second, first) == ("r", "added")
    assert len(history.runs()) == 2 and "second" in history.projects()


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    texts=st.lists(st.text(st.sampled_from("a/%_\0\\\"'\né東"), max_size=6), min_size=4, max_size=4)
)
def test_any_text_comes_back_as_it_went_in(history, texts):
    report = run_of(texts[0], (0,))
    result = report.results[0]
    result.case, result.scores[0].metric, result.scores[0].reason = texts[1:]
    result.metadata, report.branch = {texts[2]: texts[3]}, texts[3]
    report.created = f"2026-01-01T00:00:00.{time.monotonic_ns() % 1000:03}Z"
    name, _ = add_report(history, report)
    assert cases.load(history, run := history.get(name)).results == report.results
    assert cases.get_case(history, run, TEST, result.case).results == [result]
    assert cases.list_cases(history, run, cases.Filter("miss", texts[2], q=texts[3])).total == 1


def test_the_usual_questions(history):
    add_report(history, run_of("new", [n % 3 > 0 for n in range(160)], day=2))
    add_report(history, run_of("old", (1, 0, 1)))
    hits = search.find_scores(history, "date 100%", "dates", "miss", page=2)
    assert [(h.run, h.case) for h in hits.items][-2:] == [("new", "c159"), ("old", "c1")]
    assert len(hits.items) == 5 and not hits.more
    assert search.find_scores(history, "1_0").items == []
    assert len(search.find_scores(history, "c159", "test_it::dates").items) == 1
    assert search.find_scores(history, "c159", "test_other::dates").items == []
    slow = search.find_spans(history, "fetch", 2, run=history.get("old")).items
    assert [(hit.case, hit.seconds) for hit in slow] == [("c1", 3)]

    run = history.get("latest")
    found = cases.list_cases(history, run, cases.Filter("broke", "dates", TEST, "lang=fr"))
    assert {row.case for row in found.items} == {f"c{n}" for n in range(3, 160, 6)}
    assert (found.counts["all"], found.counts["broke"], found.counts["pass"]) == (80, 27, 53)
    assert cases.list_cases(history, run, cases.Filter(q="ŁÓDŹ c159")).total == 1
    pages = [cases.list_cases(history, run, cases.Filter(), page).items for page in (1, 2, 3, 4)]
    assert [row.state for page in pages for row in page] == ["broke"] * 54 + ["pass"] * 106


def test_a_search_reads_whole_texts_and_every_reason(history):
    report = run_of("long", (0,))
    result = report.results[0]
    result.output = "and so on " * 1000 + "Zebra"
    result.scores[0].reason = "because " * 1000 + "Okapi"
    result.scores[0].details = {"votes": [{"reason": "Tapir"}]}
    add_report(history, report)
    run = history.get("long")
    assert cases.list_cases(history, run, cases.Filter(q="zebra okapi tapir")).total == 1
    assert len(search.find_scores(history, "okapi tapir").items) == 1
    assert search.find_scores(history, "because " * 30 + "absent\udcff").items == []
    with pytest.raises(InputError, match="1,000 characters at most"):
        search.find_scores(history, "a " * 2000)


def test_the_verdict_against_a_base_replaces_the_runs_own(history, tmp_path):
    own, guarded = run_of("r", (1, 1)), run_of("r", (1, 1))
    guarded.gate = Verdict("blocked", ["The policy is looser."], base="main")
    add_report(history, own)
    archive.archive_before(history, "2027", str(tmp_path / "cold"))
    actions = [add_report(history, report)[1] for report in (guarded, own, guarded)]
    assert actions == ["updated", "unchanged", "unchanged"]
    assert [run.verdict for run in history.runs()] == ["blocked"]
    assert stored(history, "r") == to_json(guarded) and not list(tmp_path.rglob("*.gz"))


def test_a_file_outside_the_checkout_keeps_its_archive_beside_it(opened, tmp_path):
    url, report = f"sqlite:///{tmp_path}/all.db", run_of("r")
    first = opened(tmp_path / "first", url, "app")
    add_report(first, report)
    archive.archive_before(first, "2027", None)
    shutil.rmtree(first.root)
    assert stored(opened(tmp_path / "second", url, "app"), "r") == to_json(report)


def test_clones_share_a_project_whatever_their_folders_are_called(project, opened, tmp_path):
    url = f"sqlite:///{tmp_path}/all.db"
    project.commit()
    assert opened(project.root, url).project == "project"
    project.git("remote", "add", "origin", "git@example.invalid:team/shop.git")
    assert [opened(project.root / name, url).project for name in ("", "chat")] == [
        "shop",
        "shop/chat",
    ]


def test_a_run_of_only_some_evals_is_marked_as_partial(history):
    report, reference = run_of("some"), reference_of(baseline_of({"dates": [[1]] * 3}))
    reference.baselines["elsewhere.py::test_more"] = reference.baselines[TEST]
    report.gate = decide(report, reference, running=True)
    add_report(history, report)
    assert not history.get("some").whole


def test_a_server_gets_only_the_local_runs_that_were_made_for_it(project, new_postgres):
    team = {"LLMEVAL_HISTORY": new_postgres()}
    project.dataset(numbered(2))
    project.eval_of("score(case.input, Equals())")
    project.pytest().exits(0)
    private = project.report()["run"]
    project.pytest(**team).exits(0)
    listed = project.llmeval("history", "list", **team).exits(0, project.report()["run"])
    assert private not in listed.out
    project.llmeval("history", "import", private, **team).exits(0, f"added, as {private}")


def test_the_baseline_and_marked_versions_cannot_be_deleted(history, project):
    for day, values in enumerate([(1, 0, 1), (1, 1, 1)], 1):
        report = run_of(f"base{day}", values, day)
        report.trials, report.wrote_baseline = 1, True
        add_report(history, report)
    add_report(history, run_of("tried", day=3))
    versions.add_version(history, "v2", history.get("latest"), "Shorter.", "abc", protected=True)
    # The checkout has gone back to the first baseline.
    file = project.write(
        "baselines/it.json", encode_baseline(baseline_of({"dates": [[1], [0], [1]]}))
    )
    assert history.get("baseline").run == "base1"
    for name, run in [("baseline-base1", "base1"), ("baseline-base2", "base2"), ("v2", "tried")]:
        with pytest.raises(versions.Refused, match="cannot be deleted"):
            versions.delete_version(history, name)
        with pytest.raises(versions.Refused, match="cannot be deleted"):
            versions.delete_run(history, history.get(run))
    with pytest.raises(versions.Refused, match="already"):
        versions.add_version(history, "v2", history.get("base1"))
    file.unlink()
    assert history.get("baseline").run == "base2"
    versions.delete_run(history, history.get("base1"))
    versions.protect(history, "v2", False)
    versions.delete_version(history, "v2")
    assert [(r.run, r.versions) for r in history.runs()] == [
        ("tried", []),
        ("base2", ["baseline-base2"]),
    ]


@pytest.mark.parametrize("store", ["folder", "memory"])
def test_an_archived_trace_equals_the_original(history, tmp_path, store):
    old, new = run_of("old", trials=2), run_of("new", day=9)
    for report in (old, new):
        add_report(history, report)
    to = str(tmp_path / "cold [1]") if store == "folder" else f"memory://bucket/{tmp_path.name}"
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot be used"):
        archive.archive_before(history, "2026-01-05", str(tmp_path / "file"))
    assert [run.run for run in archive.archive_before(history, "2026-01-05", to)] == ["old"]
    assert archive.archive_before(history, "2026-01-05", to) == []

    run = history.get("old")
    with history.database.reading() as connection:
        held = sa.select(sa.func.count(schema.evidence.c.traces))
        assert connection.scalar(held) == len(new.results)
    assert stored(history, "old") == to_json(old)
    assert cases.get_case(history, run, TEST, "c1").results == old.results[2:4][::-1]
    assert len(search.find_spans(history, "fetch", run=run).items) == 6
    lines = gzip.decompress(archive.read(history.root, run.archive)).splitlines()
    assert sorted(json.loads(line)["case"] for line in lines) == ["c0", "c1", "c2"]

    archive.remove(history.root, run.archive)
    found = cases.get_case(history, run, TEST, "c1")
    assert "cannot be used" in found.lost and found.results[0].output == "output of c1"
    with pytest.raises(InputError, match="cannot be used"):
        backup.back_up(history, tmp_path / "short.gz")
    assert not (tmp_path / "short.gz").exists()


def test_a_restored_backup_equals_the_original(history, url, opened, tmp_path, new_postgres):
    reports = [run_of("a", trials=2), run_of("b", (0, 0), day=9), run_of("gone", day=3)]
    for report in reports:
        add_report(history, report)
    add_report(opened(history.root, url, "second"), reports[1])
    versions.add_version(history, "v1", history.get("a"), "The first.", "abc", protected=True)
    versions.delete_run(history, history.get("gone"))
    archive.archive_before(history, "2026-01-05", str(tmp_path / "cold"))
    backup.back_up(history, file := tmp_path / "backup.jsonl.gz")
    archive.remove(history.root, history.get("a").archive)

    # Each kind of database restores the other's backup.
    copy = opened(tmp_path / "elsewhere", None if url else new_postgres(), history.project)
    (cut := tmp_path / "cut.gz").write_bytes(file.read_bytes()[:-4])
    with pytest.raises(InputError, match="cut short"):
        backup.restore(copy, cut)
    assert copy.projects() == []
    backup.restore(copy, file)
    restored = dump(copy)
    backup.restore(copy, file)
    assert dump(copy) == restored
    assert [stored(copy, name) for name in "ab"] == list(map(to_json, reports[:2]))
    backup.back_up(copy, again := tmp_path / "again.gz")
    assert gzip.decompress(again.read_bytes()) == gzip.decompress(file.read_bytes())


def test_imports_at_once_into_a_new_database_lose_nothing(project, url, opened):
    reports = [run_of(f"r{n}", [1, 0] * 150, day=n + 1) for n in range(3)]
    for report in reports:
        write_report(report, project.root / f"{report.run}.json")
    orders = [("r0.json", "r1.json"), ("r0.json", "r2.json", "r1.json")]
    started = [project.start(LLMEVAL, "history", "import", *o, LLMEVAL_HISTORY=url) for o in orders]
    out = "".join(finish(process).exits(0).out for process in started)
    assert (out.count("added"), out.count("unchanged")) == (3, 2)
    history = opened(project.root, url)
    assert [stored(history, report.run) for report in reports] == list(map(to_json, reports))


def test_a_kill_in_the_middle_of_an_import_loses_nothing(history, project):
    add_report(history, run_of("kept"))
    before, large = dump(history), run_of("large", [1, 0] * 1100, day=2)
    write_report(large, project.root / "large.json")
    process = project.start(
        sys.executable, project.write("held.py", HELD_IMPORT), "history", "import", "large.json"
    )
    try:
        wait_until((project.root / "writing").exists)
        assert [run.run for run in history.runs()] == ["kept"]  # readers do not wait
    finally:
        process.kill()
        finish(process)
    assert dump(history) == before
    assert add_report(history, large) == ("large", "added")
    assert stored(history, "large") == to_json(large)


def test_another_programs_trace_is_kept(history):
    report = run_of("foreign")
    for result in report.results:
        result.trace, result.judge_usage = msgspec.Raw(b'{"steps":1}'), Usage(calls=1)
    add_report(history, report)
    assert stored(history, "foreign") == to_json(report)


def test_killed_and_unreadable_local_runs(project):
    report, log = run_of("killed"), RunLog(project.root, "killed")
    report.complete, report.seconds = False, None
    log.write_header(report)
    log.carry_over(report.results[:1])
    project.write(".llmeval/runs/bad/run-main.json", "{")
    history, local = open_history(project.root, None)
    local.sync()
    assert [(run.cases, run.finished) for run in history.runs()] == [(1, False)]
    assert list(local.problems) == ["bad"]
    log.carry_over(report.results)
    log.write_header(run_of("killed"))
    local.sync()
    assert [(run.cases, run.finished) for run in history.runs()] == [(3, True)]
    history.database.close()


def test_from_the_command_line(project, endpoint):
    project.policy("gate: {trials: 2}")
    project.dataset(numbered(3))
    project.eval_of("score(llm.chat(case.input), Equals())")
    project.update()
    endpoint.app = lambda request: "no"
    project.pytest().exits(1)
    run = project.report()["run"]

    def history(*arguments):
        return project.llmeval("history", *arguments)

    history("tag", "v2", "-m", "Says no.").exits(0, f"v2 is the run {run}")
    history("import", ".llmeval/report.json").exits(0, "unchanged")
    history("delete", "baseline").exits(2, "is the baseline, so it cannot be deleted")
    history("archive", "--older-than", "0").exits(0, "of 2 runs")
    project.llmeval("compare", "baseline", "v2").exits(0, "v2 0.0% -100.0", "worse")
    project.llmeval("report", "--html", "r.html", "v2", "--against", "baseline").exits(0)
    assert "<del>q1</del>" in (project.root / "r.html").read_text()
    history("search", "--metric", "test_it::equals", "--outcome", "miss", "q2").exits(
        0, f"{run} c2 0 test_it::equals miss"
    )
    history("export", "v2", "again.json").exits(0)
    again, first = (read_report(project.root / n) for n in ("again.json", ".llmeval/report.json"))
    assert again.gate == first.gate and sorted(map(to_json, again.results)) == sorted(
        map(to_json, first.results)
    )
    history("backup", ".llmeval/history.db").exits(2, "is the history itself")
    history("export", "v2", ".llmeval/history.db").exits(2, "is the history itself")
    history("search", "--metric", "equal").exits(2, "Did you mean 'equals'?")
    project.llmeval("report", "--html", "r.html", "--project", "defalt").exits(2, "Did you mean")
    history("delete", run[-8:]).exits(2, f"stands for the run {run}")
    history("delete", run).exits(0)
    listed = history("list").exits(0, "baseline 3 100.0%")
    assert run not in listed.out  # though its log is still there


def test_a_bad_url_never_shows_its_password(project, new_postgres):
    wrong = new_postgres().replace("/history", "/absent")
    for url, message in [
        (wrong, "does not exist"),
        (f"mysql://a:{PASSWORD}@127.0.0.1/b", "is neither"),
    ]:
        done = project.llmeval("history", "list", LLMEVAL_HISTORY=url).exits(2, message)
        assert PASSWORD not in done.out


def test_without_the_extra_the_rest_works_and_serve_says_what_to_install(project):
    hidden = ["alembic", "fastapi", "fsspec", "sqlalchemy", "starlette", "uvicorn", "psycopg"]
    project.write(
        "bare/sitecustomize.py", f"import sys; sys.modules.update(dict.fromkeys({hidden}))"
    )
    project.env["PYTHONPATH"] = project.root / "bare"
    project.dataset(numbered(2))
    project.eval_of("score(case.input, Equals())")
    project.pytest().exits(0)
    project.llmeval("gate").exits(0)
    project.llmeval("report", "--html", "r.html").exits(0)
    project.llmeval("compare", "latest", ".llmeval/report.json").exits(0, "level")
    for command in (["serve"], ["history", "list"]):
        project.llmeval(*command).exits(2, 'pip install "PATH_TO_LLMEVAL[dashboard]"')


def test_a_history_of_the_first_release_gains_its_unfinished_trials(history, url, opened):
    report = run_of("r", trials=2)
    report.trials = 2
    for result, status in zip(report.results, ["failed", "error", "skipped"], strict=False):
        result.status, result.error = status, f"It was {status}\0"
    add_report(history, report)

    def state(history):
        found = search.find_scores(history).items
        return sorted(map(to_json, found)), history.runs(), history.summary(history.get("r"))

    now = state(history)
    with history.database.writing() as connection:
        assert connection.execute(sa.text("DELETE FROM scores WHERE metric = ''")).rowcount == 3
        summary = connection.scalar(sa.select(schema.headers.c.summary))
        del summary["trials"], summary["figures"]["quality"]
        connection.execute(schema.headers.update().values(summary=summary))
        connection.execute(sa.text("UPDATE runs SET quality = 0"))
        connection.execute(sa.text("UPDATE llmeval_revision SET version_num = '0001'"))
    assert state(opened(history.root, url)) == now
    assert stored(history, "r") == to_json(report)
    assert [hit.case for hit in search.find_scores(history, "was", "", "failed").items] == ["c2"]
