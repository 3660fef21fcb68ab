"""A small stand-in for GitHub Actions, which runs a workflow's own shell steps.

Each job gets a fresh, shallow clone, the environment files and the event's payload. Expressions,
conditions, the matrix and composite actions are evaluated. The published actions (checkout,
setup-uv, cache, artifacts) are imitated with folders, and `uv` only notes its arguments.
"""

import copy
import fnmatch
import itertools
import json
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from support.github import REPOSITORY
from support.project import LLMEVAL, Done, finish, run_python, start

_TOKEN = re.compile(r"'(?:[^']|'')*'|[A-Za-z_][\w.-]*\(?|&&|\|\||[!=]=|!|\d+|[(),]")


def as_string(value):
    return json.dumps(value) if isinstance(value, bool) else "" if value is None else str(value)


class _Text(str):
    """GitHub ignores case when it compares strings, and takes "1" for 1."""

    def __eq__(self, other):
        return self.casefold() == as_string(other).casefold()

    def __ne__(self, other):
        return not self == other

    __hash__ = str.__hash__


def evaluate(expression, context):
    """GitHub's `&&` and `||` return an operand, as Python's `and` and `or` do."""

    def look_up(path):
        top, *rest = path.split(".")
        value = context[top]
        for key in rest:
            value = (value or {}).get(key)
        return _Text(value or "") if isinstance(value, str | None) else value

    def translate(token):
        if token.startswith("'"):
            return "Text({!r})".format(token[1:-1].replace("''", "'"))
        if token[0].isalpha() and not token.endswith("("):
            return f"look_up({token!r})"
        return {"&&": "and", "||": "or", "!": "not"}.get(token, token)

    assert not _TOKEN.sub("", expression).strip(), f"cannot read {expression}"
    functions = {
        "look_up": look_up,
        "Text": _Text,
        "always": lambda: True,
        "toJSON": lambda value: json.dumps(value, indent=2),
        "fromJSON": json.loads,
        "format": str.format,
        "contains": lambda items, item: item in items,
        "hashFiles": lambda pattern: (
            "hash" * any(p.is_file() for p in context["workspace"].glob(f"{pattern}/*"))
        ),
    }
    return eval(" ".join(map(translate, _TOKEN.findall(expression))), functions)


def expand(value, context):
    if isinstance(value, dict):
        return {key: expand(item, context) for key, item in value.items()}
    return re.sub(
        r"(?s)\$\{\{((?:'[^']*'|[^'])*?)\}\}",
        lambda found: as_string(evaluate(found[1], context)),
        as_string(value),
    )


def holds(condition, context, succeeded):
    condition = condition.strip().removeprefix("${{").removesuffix("}}")
    return (succeeded or "always()" in condition) and bool(evaluate(condition or "1", context))


@dataclass
class Event:
    """What GitHub keeps of an event, and uses again however late a run starts."""

    name: str
    payload: dict
    sha: str
    ref: str = "refs/heads/main"


@dataclass
class Run:
    id: int
    results: dict = field(default_factory=dict)  # of each job
    names: dict = field(default_factory=dict)  # of each job's check
    job_outputs: dict = field(default_factory=dict)
    outputs: dict = field(default_factory=dict)  # of the last action that had any
    log: str = ""
    summary: str = ""

    @property
    def commands(self):
        """The lines that the runner would act on."""
        found, token = [], None
        for line in re.split(r"\r\n|\r|\n", self.log):
            if token:
                token = None if line.strip() == f"::{token}::" else token
            elif line.startswith("::stop-commands::"):
                token = line.rpartition("::")[2]
            elif line.lstrip().startswith("::") or "##[" in line:
                found.append(line)
        assert token is None, "commands were never switched on again"
        return found

    def ends(self, result, verdict, *phrases):
        """How the required check ended."""
        assert (self.results["gate"], self.outputs.get("verdict")) == (result, verdict), self.log
        assert "Traceback" not in self.log, self.log
        Done(0, self.summary.replace("\\", "").replace("\u2060", "")).says(*phrases)
        return self


class Actions:
    """`project` plays the repository on GitHub, with `main` and the branch of pull request 7."""

    def __init__(self, project, api, folder):
        self.project, self.api, self.folder = project, api, folder
        self.secrets = {"OPENAI_API_KEY": project.env["OPENAI_API_KEY"]}
        self.vars = {"OPENAI_BASE_URL": project.endpoint.url}
        self.env = {}  # more for every step
        self.before_job = lambda name, matrix, run: None  # may return a result in its place
        self.left_out = {"Make the report's page"}  # steps that are slow and decide nothing
        self.name = "llmeval"  # with which the workflows' files start
        self.labels, self.fork, self.target = [], False, "main"
        self.state = "open"  # or "closed" or "merged"
        self.stale_merge = None  # a merge commit that GitHub has not made anew
        api.compare = self._compare
        self._caches, self._numbers = [], itertools.count(1)
        (folder / "bin").mkdir(parents=True)
        (folder / "bin/uv").write_text(f'#!/bin/sh\necho "$@" >> "{folder}/uv.log"\n')
        (folder / "bin/uv").chmod(0o755)

    def sha(self, ref):
        return self.project.git("rev-parse", ref).strip()

    def artifacts(self, run):
        return self.folder / f"artifacts-{run.id}"

    def _compare(self, base, head):
        counts = self.project.git("rev-list", "--left-right", "--count", f"{base}...{head}")
        behind, ahead = (count != "0" for count in counts.split())
        return [["identical", "behind"], ["ahead", "diverged"]][ahead][behind]

    def merge(self):
        """The commit that GitHub makes for a pull request."""
        tree = self.project.git("merge-tree", "--write-tree", self.target, "HEAD").strip()
        parents = ("-p", self.target, "-p", "HEAD", "-m", f"merge {next(self._numbers)}")
        return self.project.git("commit-tree", tree, *parents).strip()

    def pull_request(self, *arguments, **more):
        return self.deliver(self.happen(*arguments, **more))

    def happen(self, action="opened", label=None, base=None, event="pull_request"):
        """Change the pull request, and return the event without starting its run."""
        api, sha = self.api, self.sha("HEAD")
        if not api.pull or api.pull["head"]["sha"] != sha:
            api.pushes.append({"after": sha, "timestamp": api.now()})
        if api.pull and api.pull["base"]["ref"] != self.target:
            api.note("base_ref_changed")
        if label:
            (self.labels.append if action == "labeled" else self.labels.remove)({"name": label})
            api.note(action, label)
        owner = "stranger" if self.fork else "acme"
        repository = {"full_name": f"{owner}/shop", "owner": {"login": owner}}
        api.pull = {
            "number": 7,
            "state": "open" if self.state == "open" else "closed",
            "merged": self.state == "merged",
            "labels": self.labels,
            "head": {"sha": sha, "ref": "topic", "label": f"{owner}:topic", "repo": repository},
            "base": {"sha": self.sha(base or self.target), "ref": self.target},
        }
        payload = {"action": action, "number": 7, "pull_request": copy.deepcopy(api.pull)}
        payload |= {"label": {"name": label}} if label else {}
        if self.state == "merged":
            return Event(event, payload, self.sha(self.target), f"refs/heads/{self.target}")
        return Event(event, payload, self.stale_merge or self.merge(), "refs/pull/7/merge")

    def deliver(self, event, attempt=1):
        """Start the pull request workflow's run. A later `attempt` is a re-run."""
        run = self.run(f"{self.name}.yml", event, attempt)
        if head := event.payload.get("pull_request", {}).get("head"):
            results = set(run.results.values())
            self.api.runs.append(
                {
                    "id": run.id,
                    "workflow_id": 1,
                    "event": event.name,
                    "conclusion": results.pop() if len(results) == 1 else "failure",
                    "updated_at": self.api.now(),
                    "head_sha": head["sha"],
                    "head_branch": head["ref"],
                    "head_repository": head["repo"],
                    "pull_requests": [],  # as for a fork
                }
            )
        return run

    def displaces(self, event, earlier, attempt=1):
        """Whether this event's run takes the place of the earlier one's, if that is waiting."""
        groups = set()
        for each, number in ((event, attempt), (earlier, 1)):
            group = self._workflow(f"{self.name}.yml", each)["concurrency"]["group"]
            groups.add(expand(group, {"github": self._github(each, next(self._numbers), number)}))
        return len(groups) == 1

    def merge_group(self):
        base, head = self.sha(self.target), self.merge()
        ref = f"refs/heads/gh-readonly-queue/{self.target}/pr-7-{base}"
        group = {"base_sha": base, "head_sha": head, "head_ref": ref}
        group["base_ref"] = f"refs/heads/{self.target}"
        payload = {"action": "checks_requested", "merge_group": group}
        return self.deliver(Event("merge_group", payload, head, ref))

    def nightly(self):
        return self.run(f"{self.name}-nightly.yml", Event("schedule", {}, self.sha("main")))

    def after(self, run):
        """The workflow_run that follows a pull request's run."""
        (earlier,) = (entry for entry in self.api.runs if entry["id"] == run.id)
        payload = {"action": "completed", "workflow_run": earlier}
        event = Event("workflow_run", payload, self.sha("main"))
        return self.run(f"{self.name}-fork-comment.yml", event)

    def _workflow(self, file, event):
        return yaml.safe_load(self.project.git("show", f"{event.sha}:.github/workflows/{file}"))

    def _github(self, event, run, attempt):
        payload = event.payload | {"repository": {"default_branch": "main"}}
        github = {"event_name": event.name, "event": payload, "sha": event.sha, "ref": event.ref}
        github |= {"repository": REPOSITORY, "run_id": run, "run_attempt": str(attempt)}
        pull = payload.get("pull_request")
        return github | {"base_ref": pull["base"]["ref"] if pull else ""}

    def run(self, file, event, attempt=1):
        workflow = self._workflow(file, event)
        trigger = workflow[True][event.name]  # YAML 1.1 reads `on` as true
        if isinstance(trigger, dict):
            assert event.payload["action"] in trigger["types"] and "paths" not in trigger
        run = Run(next(self._numbers))
        self.artifacts(run).mkdir()
        self.project.git("update-ref", "refs/run", event.sha)
        forked = self.fork and event.name == "pull_request"
        github = self._github(event, run.id, attempt)
        for name, job in workflow["jobs"].items():
            needs = {
                other: {"result": run.results[other], "outputs": run.job_outputs.get(other, {})}
                for other in job.get("needs", ())
            }
            writes = job["permissions"].get("pull-requests") == "write" and not forked
            context = {
                "github": github | {"job": name, "token": "write" if writes else "read"},
                "needs": needs,
                "secrets": {} if forked else self.secrets,
                "vars": self.vars,
            }
            run.names[name] = expand(job.get("name", name), context)
            ready = all(need["result"] == "success" for need in needs.values())
            shards = job.get("strategy", {}).get("matrix", {}).get("shard", [None])
            context["strategy"] = {"job-total": len(shards)}
            results = {
                self.before_job(name, shard, run)
                or _Job(self, run, context | {"matrix": {"shard": shard}}).run(name, job)
                for shard in (shards if holds(job.get("if", ""), context, ready) else ())
            }
            order = ("failure", "cancelled", "success")
            run.results[name] = next((result for result in order if result in results), "skipped")
        return run


class _Job:
    def __init__(self, hub, run, context):
        self.hub, self.record = hub, run
        self.home = hub.folder / f"job-{next(hub._numbers)}"
        self.workspace, temp = self.home / "work", self.home / "temp"
        self.workspace.mkdir(parents=True)
        temp.mkdir()
        self.context = context | {"runner": {"temp": str(temp)}, "workspace": self.workspace}
        github = context["github"]
        (self.home / "event.json").write_text(json.dumps(github["event"]))
        named = ("event_name", "sha", "ref", "repository", "run_id", "run_attempt")
        # A runner compiles what it installs. Without bytecode each step would take twice as long.
        unset = ("OPENAI_", "PYTHONDONTWRITEBYTECODE")
        self.env = {k: v for k, v in hub.project.env.items() if not k.startswith(unset)}
        self.env |= {f"GITHUB_{name.upper()}": str(github[name]) for name in named} | hub.env
        self.env |= {
            "GITHUB_ACTIONS": "true",
            "GITHUB_API_URL": hub.api.url,
            "GITHUB_SERVER_URL": "https://github.example",
            "GITHUB_EVENT_PATH": str(self.home / "event.json"),
            "GITHUB_WORKSPACE": str(self.workspace),
            "GITHUB_REF_NAME": github["ref"].split("/", 2)[2],
            "GITHUB_HEAD_REF": "topic" if "pull_request" in github["event"] else "",
            "RUNNER_TEMP": str(temp),
            "PATH": "/usr/bin:/bin",
        }

    def run(self, name, job):
        context = self.context | {"steps": {}}
        succeeded = self._steps(job["steps"], context, {})
        self.record.job_outputs[name] = expand(job.get("outputs", {}), context)
        return "success" if succeeded else "failure"

    def _steps(self, steps, context, inherited):
        succeeded = True
        for step in steps:
            outcome, outputs = "skipped", {}
            wanted = step.get("name") not in self.hub.left_out
            if wanted and holds(step.get("if", ""), context, succeeded):
                env = inherited | expand(step.get("env", {}), context)
                worked, outputs = self._step(step, context, env)
                outcome = "success" if worked else "failure"
                succeeded &= worked or step.get("continue-on-error", False)
            context["steps"][step.get("id")] = {"outcome": outcome, "outputs": outputs}
        return succeeded

    def _step(self, step, context, env):
        if "run" in step:
            assert "${{" not in step["run"]
            folder = self.workspace / expand(step.get("working-directory", "."), context)
            return self._shell(step["run"], folder, env)
        given = expand(step.get("with", {}), context)
        if step["uses"].startswith("./"):
            return self._composite(self.workspace / step["uses"], given, env)
        name = re.sub(r"\W", "_", step["uses"].partition("@")[0].partition("/")[2])
        return getattr(self, f"_{name}")(given) is not False, {}

    def _shell(self, script, folder, env):
        files = {name: self.home / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
        for path in files.values():
            path.write_text("")
        env = self.env | env | {name: str(path) for name, path in files.items()}
        if re.fullmatch(r"llmeval [^\n;&|<>]*", script) and not self.hub.project.fresh:
            words = _bash(rf"printf '%s\0' {script}", folder, env).out.split("\0")
            done = run_python([LLMEVAL, *words[1:-1]], folder, env)
        else:
            done = _bash(script, folder, env)
        self.record.log += done.out
        self.record.summary += files["GITHUB_STEP_SUMMARY"].read_text(encoding="utf-8")
        lines = files["GITHUB_OUTPUT"].read_text().splitlines()
        return done.code == 0, dict(line.split("=", 1) for line in lines)

    def _composite(self, folder, given, env):
        action = yaml.safe_load((folder / "action.yml").read_text())
        assert given.keys() <= action["inputs"].keys()
        defaults = {name: spec["default"] for name, spec in action["inputs"].items()}
        context = self.context | {
            "inputs": expand(defaults, self.context) | given,
            "github": self.context["github"] | {"action_path": str(folder)},
            "steps": {},
        }
        worked = self._steps(action["runs"]["steps"], context, env)
        outputs = {name: expand(spec["value"], context) for name, spec in action["outputs"].items()}
        self.record.outputs |= {name: value for name, value in outputs.items() if value}
        return worked, outputs

    def _checkout(self, given):
        depth = int(given.get("fetch-depth", 1))
        fetch = ["fetch", "-q", *[f"--depth={depth}"] * bool(depth), self.hub.project.root.as_uri()]
        for arguments in (["init", "-q"], [*fetch, "refs/run"], ["checkout", "-q", "FETCH_HEAD"]):
            subprocess.run(["git", *arguments], cwd=self.workspace, check=True, capture_output=True)

    def _setup_uv(self, given):
        assert given["activate-environment"] == "true"
        self.env["PATH"] = f"{self.hub.folder}/bin:{Path(sys.executable).parent}:/usr/bin:/bin"

    def _cache_save(self, given):
        """A cache cannot be changed, and belongs to its ref."""
        ref, path = self.context["github"]["ref"], self.workspace / given["path"]
        if path.exists() and not any(
            entry[:2] == (ref, given["key"]) for entry in self.hub._caches
        ):
            _copy(path, kept := self.hub.folder / f"cache-{next(self.hub._numbers)}")
            self.hub._caches.append((ref, given["key"], given["path"], kept))

    def _cache_restore(self, given):
        for scope in (self.context["github"]["ref"], "refs/heads/main"):
            for ref, key, path, kept in reversed(self.hub._caches):
                if (ref, path) == (scope, given["path"]) and key.startswith(given["restore-keys"]):
                    return _copy(kept, self.workspace / path)
        return None

    def _upload_artifact(self, given):
        pattern = self.workspace / given["path"]
        hidden = "/." in str(pattern.relative_to(self.home))
        for path in pattern.parent.glob(pattern.name):
            if not hidden or given.get("include-hidden-files") == "true":
                _copy(path, self.hub.artifacts(self.record) / given["name"] / path.name)

    def _download_artifact(self, given):
        store = self.hub.folder / f"artifacts-{given.get('run-id', self.record.id)}"
        assert "run-id" not in given or given["github-token"]
        wanted = given.get("name") or given["pattern"]
        found = [path for path in store.iterdir() if fnmatch.fnmatch(path.name, wanted)]
        assert "name" in given or given["merge-multiple"] == "true"
        for path in found:
            _copy(path, Path(given["path"]))
        return bool(found) or "pattern" in given


def _bash(script, folder, env):
    return finish(
        start(["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script], folder, env)
    )


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        shutil.copyfile(source, target)
