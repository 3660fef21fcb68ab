"""Connections between the processes of one run. Messages are pickled."""

import hmac
import os
import pickle
import socket
import sys
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

_Socket = socket.SocketType  # the type itself: tests may have replaced `socket.socket`
CLOSED = (EOFError, OSError)  # what a channel raises once its other end has gone


class Address(NamedTuple):
    place: str | int  # the name of an abstract socket on Linux, and elsewhere a loopback port
    token: str  # what a client says first: nothing is unpickled from one that does not know it


class Channel:
    def __init__(self, connected: socket.SocketType) -> None:
        connected.setblocking(True)
        if connected.family == socket.AF_INET:
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection: Connection[Any, Any] = Connection(connected.detach())

    def send(self, message: object) -> None:
        self.connection.send_bytes(pickle.dumps(message))

    def receive(self) -> Any:
        return pickle.loads(self.connection.recv_bytes())

    def fileno(self) -> int:
        return self.connection.fileno()

    def close(self) -> None:
        self.connection.close()


class Listener:
    def __init__(self) -> None:
        if sys.platform == "linux":  # it leaves no file behind when the run is killed
            place: Any = f"\0llmeval-{os.urandom(12).hex()}"
            self.socket = socket.create_server(place, family=socket.AF_UNIX, backlog=4096)
        else:
            self.socket = socket.create_server(("127.0.0.1", 0), backlog=4096)
            place = self.socket.getsockname()[1]
        self.address = Address(place, os.urandom(16).hex())

    def accept(self, timeout: float | None = None) -> Channel:
        """It is not to be read until it is `admitted`."""
        self.socket.settimeout(timeout)
        return Channel(self.socket.accept()[0])

    def admitted(self, channel: Channel) -> bool:
        token = self.address.token.encode()
        try:
            return hmac.compare_digest(channel.connection.recv_bytes(len(token)), token)
        except CLOSED:
            return False


def connect(address: Address) -> Channel:
    place = address.place
    made = _Socket(socket.AF_INET if isinstance(place, int) else socket.AF_UNIX)
    try:
        made.connect(("127.0.0.1", place) if isinstance(place, int) else place)
        channel = Channel(made)
    finally:
        made.close()
    channel.connection.send_bytes(address.token.encode())
    return channel
