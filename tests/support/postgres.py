"""A real PostgreSQL server of the tests' own, on loopback."""

import contextlib
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from support.browser import program

PASSWORD = "hunter2-of-the-tests"


@contextlib.contextmanager
def postgres():
    """Yields a function that makes an empty database and returns its URL."""
    import psycopg

    folders = [*map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"))), os.environ["PATH"]]
    tools = Path(program("initdb", path=os.pathsep.join(folders))).parent
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server, numbers = f"postgresql://tests:{PASSWORD}@127.0.0.1:{port}", itertools.count()

    def new_database():
        name = f"history{next(numbers)}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    with tempfile.TemporaryDirectory() as folder:

        def run(tool, *arguments):
            command = [tools / tool, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        run(
            "initdb",
            "-N",
            "-E",
            "UTF8",
            "--no-locale",
            "-U",
            "tests",
            "-A",
            "password",
            "--pwfile",
            "password",
        )
        options = f"-h 127.0.0.1 -p {port} -k '' -F"
        run("pg_ctl", "-l", "log", "-o", options, "-w", "start")
        try:
            yield new_database
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
