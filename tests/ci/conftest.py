import shutil

import pytest
from support.actions import Actions
from support.endpoint import Endpoint
from support.gated import APP, EVAL, POLICY
from support.github import Api
from support.project import Project, numbered


@pytest.fixture(scope="session")
def seed(tmp_path_factory):
    """A gated project on main, made once."""
    endpoint = Endpoint()
    project = Project(tmp_path_factory.mktemp("seed"), endpoint)
    project.env["CALLS"] = "/dev/null"
    project.policy(POLICY)
    project.write("app.py", APP)
    project.write("prompts/app.md", "Be right.")
    project.dataset(numbered(20))
    project.evals(EVAL, "evals/test_app.py")
    project.commit()
    project.llmeval("init", "--source=git+https://git.example/llmeval@v1").exits(0)
    project.update("evals")
    project.commit()
    endpoint.close()
    return project.root


@pytest.fixture
def api():
    server = Api()
    yield server
    server.close()


@pytest.fixture
def hub(seed, project, api, tmp_path):
    shutil.copytree(seed, project.root, dirs_exist_ok=True)
    project.git("checkout", "-q", "-b", "topic")
    hub = Actions(project, api, tmp_path / "actions")
    hub.env["CALLS"] = project.env["CALLS"] = str(tmp_path / "calls")
    return hub
