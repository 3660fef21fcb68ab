"""A FastAPI application, served on loopback by a process of its own."""

import contextlib
import socket
import subprocess
import sys

_SERVE = """
import importlib, socket, sys, uvicorn
app = importlib.import_module(sys.argv[1]).app
listener = socket.socket(fileno=int(sys.argv[2]))
uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
"""


@contextlib.contextmanager
def served(folder, module, env):
    """Its address. It listens from the start, so a request waits until the service is up."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, number = listener.getsockname()[1], listener.fileno()
        command = [sys.executable, "-c", _SERVE, module, str(number)]
        process = subprocess.Popen(command, cwd=folder, env=env, pass_fds=[number])
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()
