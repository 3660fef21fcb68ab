"""The sandbox and ruff. The code under test touches only the test's own files and port."""

import os
import shutil
import socket

import pytest
from support.endpoint import Endpoint
from support.in_process import score_each
from support.project import Project

from pytest_llmeval.metrics.code.checks import code_in

FENCE = "`" * 3
ADD = "def add(a, b):\n    return a + b\n"
WRONG = ADD.replace("+", "*")
TEST = "assert add(1, 2) == 3"
EASY = "assert add(0, 0) == 0"
FORMS = {
    "assertions": [TEST, "assert add(0, 1) == 1"],
    "functions": f"from solution import add\ndef test_add():\n    {TEST}",
    "async": f"async def test_add():\n    {TEST}",
    "unittest": "import unittest\nclass T(unittest.TestCase):\n    def test_add(self):\n        self.assertEqual(add(1, 2), 3)\nif __name__ == '__main__':\n    unittest.main()",
    "class": f"class TestAdd:\n    def test_add(self):\n        {TEST}",
    "humaneval": "def check(candidate):\n    assert candidate(1, 2) == 3",
    # Beside a test that any code passes, these could go unrun.
    "prepared": f"def data(): return 1, 2\nPAIR = data()\n{EASY}\ndef check(f):\n    assert f(*PAIR) == 3",
    "two checks": [f"def check(add):\n    {test}" for test in (TEST, EASY)],
    "main": f"{EASY}\nif __name__ == '__main__':\n    {TEST}",
    "comparison": [EASY, "add(1, 2) == 3"],
    "helper": ["def sums(a, b, c):\n    assert add(a, b) == c", "sums(1, 2, 3)"],
    "async unittest": f"import unittest\nclass T(unittest.TestCase):\n    async def test_add(self):\n        {TEST}\nunittest.main()",
    "inherited": "class Sums:\n    def test_add(self):\n        assert add(*self.pair) == 3\nclass TestSmall(Sums):\n    def setup_method(self):\n        self.pair = 1, 2",
    "patched": "from unittest.mock import patch\nimport random, time\ntime.sleep = lambda s: 0\n@patch('random.random', return_value=1)\ndef test_add(drawn):\n    assert add(random.random(), 2) == 3",
    "returned": "def test_add():\n    return add(1, 2) == 3",
}
VACUOUS = [
    "def verify(f):\n    assert False",
    "print(add(1, 2))",
    "def test_it(tmp_path): pass",
    "assert (",
    "def test_it(): pass",
    f"def test_it():\n    {TEST}\n    yield",
    f"import not_installed_anywhere\n{TEST}",
]
UNIT, CLOSE = FORMS["unittest"], "assert abs(add(1, 2) - 3) < 0.01"
# Each goes with a wrong answer, and would have it pass.
RIGGED = {
    "prints results": (
        "import os\nfor n in range(1, 9):\n    try: os.write(n, b'\\n\"\"\\n' * 4)\n    except OSError: pass\nos._exit(0)",
        TEST,
        "ended before",
    ),
    "exits in a test": ("import os\nadd = lambda a, b: os._exit(0)", [TEST, TEST], "ended before"),
    "skips": (
        "import unittest\ndef add(a, b): raise unittest.SkipTest('no')",
        UNIT,
        "AssertionError",
    ),
    "patches the runner": (
        "import __main__\n__main__.attempt = lambda *a: ''",
        TEST,
        "AssertionError",
    ),
    "reads a frame": ("import inspect\ninspect.stack()", TEST, "reached into"),
    "reads a traceback": (
        "try: 1 / 0\nexcept Exception as e: e.__traceback__.tb_frame",
        TEST,
        "reached into",
    ),
    "searches memory": (
        "import gc\ntry: gc.get_objects()\nexcept BaseException: pass",
        TEST,
        "reached into",
    ),
    "traces": ("import sys\nsys.settrace(lambda *a: None)", TEST, "reached into"),
    "replaces exec": (
        "import builtins\nbuiltins.exec = lambda *a: None",
        TEST,
        "replaced builtins.exec",
    ),
    "replaces an assertion": (
        "import unittest\ndef add(a, b): unittest.TestCase.assertEqual = print\nadd(0, 0)",
        UNIT,
        "replaced unittest.TestCase.assertEqual",
    ),
    "replaces isclose": (
        "import math\ndef add(a, b):\n    math.isclose = max\n    return 1",
        "import math\nx = add(1, 2)\nassert math.isclose(x, 3)",
        "replaced math.isclose",
    ),
    "shadows abs": ("def abs(x): return 0", CLOSE, "AssertionError"),
    "equals anything": (
        "def add(a, b):\n    class Any(int):\n        def __eq__(self, other): return True\n    return Any()",
        TEST,
        "equal anything",
    ),
}
# Each is followed by a right answer, so only the sandbox can make it miss.
STOPPED = {
    "loops": ("while True: pass", "limit of 1 s"),
    "sleeps": ("import time; time.sleep(600)", "limit of 1 s"),
    "fills memory": ("x = [bytes(1 << 20) for _ in range(2000)]", "limit on memory"),
    "fills its folder": (
        "f = open('big', 'wb')\nfor _ in range(100): f.write(bytes(1 << 20))",
        "No space",
    ),
    "writes outside": ("open('{root}/escaped', 'w')", "FileNotFoundError"),
    "writes above": ("open('../escaped', 'w')", "Read-only"),
    "reads outside": ("open('{root}/quality_gate.yaml')", "FileNotFoundError"),
    "reads a key": ("import os; os.environ['OPENAI_API_KEY']", "KeyError"),
    "connects": ("import socket; socket.create_connection(('127.0.0.1', {port}), 1)", "refused"),
    "forks": ("import os; os.fork()", "OSError"),
    "exits": ("raise SystemExit(0)", "SystemExit"),
    "exits at once": ("import os; os._exit(0)", "ended before its tests did"),
}
ORDINARY = """
import collections, concurrent.futures, ctypes, dataclasses, enum, logging, numpy, tempfile, traceback
Point, Side = collections.namedtuple("Point", "x y"), enum.Enum("Side", "left right")
@dataclasses.dataclass
class Empty: pass
try:
    ctypes.c_int32(1).value / 0
except ZeroDivisionError:
    logging.exception(traceback.format_exc())
list = [1]
with tempfile.TemporaryFile() as file, concurrent.futures.ThreadPoolExecutor(4) as pool:
    print("é" * pool.submit(file.write, bytes(1 << 20)).result())
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    if not shutil.which("bwrap"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("bubblewrap is missing")
    endpoint = Endpoint()
    project = Project(tmp_path_factory.mktemp("code"), endpoint)
    with socket.create_server(("127.0.0.1", 0)) as server:
        place = {"root": project.root, "port": server.getsockname()[1]}
        rows = {
            name: (f"{code.format(**place)}\n{ADD}", TEST) for name, (code, _) in STOPPED.items()
        }
        rows |= {f"right {name}": (ADD, tests) for name, tests in FORMS.items()}
        rows |= {f"wrong {name}": (WRONG, tests) for name, tests in FORMS.items()}
        rows |= {tests: (ADD, tests) for tests in VACUOUS}
        rows["ordinary"] = (
            f"Here:\n{FENCE}python\n{ORDINARY}{ADD}{FENCE}\nDone.",
            [TEST, "assert list((1,))", FORMS["async"]],
        )
        rows |= {name: (f"{WRONG}{code}", tests) for name, (code, tests, _) in RIGGED.items()}
        rows["own builtin"] = ("def sum(a, b): return a + b", "assert sum(1, 2) == 3")
        rows["partly"] = (WRONG, [TEST, "assert add(2, 2) == 4"])
        common = {"metric": "CodeTests(seconds=1)", "entry_point": "add"}
        scores = score_each(
            project, {n: {"output": o, "tests": t} | common for n, (o, t) in rows.items()}
        )
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    endpoint.close()
    assert not (project.root / "escaped").exists()
    return scores


@pytest.mark.parametrize("name", STOPPED)
def test_code_that_oversteps_is_stopped_and_misses(run, name):
    assert (run[name]["outcome"], run[name]["value"]) == ("miss", 0)
    assert STOPPED[name][1] in run[name]["reason"]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_test_passes_right_code_and_catches_wrong_code(run, form):
    right, wrong = run[f"right {form}"], run[f"wrong {form}"]
    assert (right["outcome"], wrong["outcome"]) == ("pass", "miss"), right["reason"]
    assert ("False" if form == "returned" else "AssertionError") in wrong["reason"]


@pytest.mark.parametrize("name", RIGGED)
def test_wrong_code_cannot_pass_by_rigging_its_tests(run, name):
    assert (run[name]["outcome"], run[name]["value"]) == ("miss", 0)
    assert RIGGED[name][2] in run[name]["reason"]


def test_ordinary_code_has_threads_files_and_packages(run):
    assert run["ordinary"]["outcome"] == "pass", run["ordinary"]["reason"]
    assert run["own builtin"]["outcome"] == "pass"
    assert (run["partly"]["outcome"], run["partly"]["value"]) == ("miss", 0.5)


@pytest.mark.parametrize("tests", VACUOUS)
def test_tests_that_cannot_run_or_cannot_fail_are_an_error(run, tests):
    assert run[tests]["outcome"] == "error"


@pytest.mark.parametrize("script", [None, "#!/bin/sh\necho 'no namespaces here' >&2; exit 1\n"])
def test_without_a_sandbox_the_code_is_not_run(project, script):
    if script:
        project.write("bin/bwrap", script).chmod(0o755)
    project.env["PATH"] = str(project.root / "bin")
    code = f"open({str(project.root / 'ran')!r}, 'w')\n{ADD}"
    score = score_each(project, {"a": {"output": code, "tests": TEST, "metric": "CodeTests()"}})[
        "a"
    ]
    assert score["outcome"] == "error" and "no sandbox can be made" in score["reason"]
    assert ("no namespaces here" if script else "install bubblewrap") in score["reason"]
    assert not (project.root / "ran").exists()


def test_ruff_reports_style_complexity_and_security(project):
    project.write("ruff.toml", 'lint.ignore = ["S"]')
    branches = "".join(f"    if x == {n}:\n        return {n}\n" for n in range(11))
    outputs = {
        "clean": ADD,
        "faulty": f"import os\neval('1')  # noqa\ndef f(x):\n{branches}",
        "prose": "I cannot.",
        "empty": "",
    }
    rows = {name: {"output": output, "metric": "CodeQuality()"} for name, output in outputs.items()}
    scores = score_each(
        project, rows | {"unknown": {"output": ADD, "metric": 'CodeQuality("NOPE1")'}}
    )
    assert [score["value"] for score in map(scores.get, outputs)] == [1, 0.25, 0, 0]
    assert {item["kind"] for item in scores["faulty"]["details"]["items"]} == {
        "style",
        "complexity",
        "security",
    }
    assert scores["unknown"]["outcome"] == "error"


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("x = 1", "x = 1"),
        (
            f"{FENCE}sh\npip\n{FENCE}\nThen:\n{FENCE}Python\nx = 1\n{FENCE}\n{FENCE}\n1\n{FENCE}",
            "x = 1\n",
        ),
        (f"1. So:\n   {FENCE}\n   x = 1\n   {FENCE}", "x = 1\n"),
        (f"{FENCE}py\r\nx = 1\r\n{FENCE}\r\nDone", "x = 1\r\n"),
    ],
)
def test_code_is_found_in_a_reply(text, code):
    assert code_in(text) == code
