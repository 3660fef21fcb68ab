"""Source text for the projects that test how cases overlap and hang."""

BACKTRACK = '__import__("re").match("(a+)+$", "a" * 64 + "!")'
# Every case waits until `count` of them are running, in whichever processes.
MEET = """
import pathlib

def meet(case, count):
    pathlib.Path(f"{case.id}.{case.trial}.here").touch()
    until = time.monotonic() + 60
    while len(list(pathlib.Path().glob(f"*.{case.trial}.here"))) < count:
        assert time.monotonic() < until, "the cases did not overlap"
        time.sleep(0.01)
"""
# As on macOS and Windows: no fork, and a loopback port in place of an abstract socket.
NO_FORK = """
import types
from pytest_llmeval.plugin.processes import fork_safety
from pytest_llmeval.runtime import connections

fork_safety.sys = connections.sys = types.SimpleNamespace(platform="darwin")
"""
