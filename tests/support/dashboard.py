"""`llmeval serve` on loopback, and a client of it."""

import contextlib
import re
import signal
import sys
from pathlib import Path

import requests

from support.project import finish, wait_until


class Server:
    def __init__(self, project, address):
        self.project, self.address = project, address
        self.home, _, self.token = address.partition("/?token=")
        self.session = requests.Session()
        self.session.trust_env = False
        self.cookie = self.ask("GET", f"/api/job?token={self.token}", False).headers["set-cookie"]
        self.base = re.search("Path=([^;]+)", self.cookie)[1]
        self.pages = self.home + self.base

    def ask(self, method, path, token=True, **settings):
        headers = {"authorization": f"Bearer {self.token}"} if token else {}
        headers |= settings.pop("headers", {})
        self.session.cookies.clear()
        return self.session.request(method, self.home + path, headers=headers, **settings)

    def get(self, path, **query):
        reply = self.ask("GET", f"/api/{path}", params=query)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def run_all(self):
        assert self.ask("POST", "/api/job").status_code == 202
        wait_until(lambda: self.get("job")["state"] == "finished")
        return self.get("job")


@contextlib.contextmanager
def serving(project, *command):
    command = command or [Path(sys.executable).with_name("llmeval")]
    process = project.start(*command, "serve", "--port", "0")
    try:
        line = process.stdout.readline()
        assert "http://127.0.0.1:" in line, line + process.stdout.read()
        yield Server(project, line.split()[-1])
    finally:
        process.send_signal(signal.SIGINT)
        done = finish(process)
    done.exits(0)
