import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

from support.endpoint import Endpoint  # noqa: E402
from support.project import Project  # noqa: E402
from support.workers import NO_FORK  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def endpoint():
    server = Endpoint()
    yield server
    server.close()


@pytest.fixture
def project(tmp_path, endpoint):
    (root := tmp_path / "project").mkdir()
    return Project(root, endpoint)


@pytest.fixture(params=["forked", "afresh"])
def any_start(request, project):
    if request.param == "afresh":
        project.write("no_fork.py", NO_FORK)
        project.write("pytest.ini", "[pytest]\npythonpath = .\naddopts = -p no_fork")
    return request.param


@pytest.fixture(params=["process", "thread"])
def any_isolation(request, project):
    project.settings = f"isolation: {request.param}\n"
    project.policy()


def pytest_collection_modifyitems(items):
    """A test that makes a project or opens a browser starts processes, and is not quick."""
    for item in items:
        if {"project", "endpoint", "tmp_path_factory"}.isdisjoint(item.fixturenames):
            item.add_marker("quick")
