"""Many clients at the cost of one process: the test speaks to `rdv agent` as the library does."""

import contextlib
import json
import random
import signal
import socket
from collections.abc import Iterator

from .cluster import Cluster, Json
from .process import PATIENCE

_START = """
import os, socket, sys
listener = socket.socket(socket.AF_UNIX)
listener.bind(sys.argv[1])
listener.listen(1024)
os.set_inheritable(os.dup2(listener.fileno(), 3), True)
os.execvp("rdv", ["rdv", "agent"])
"""


class Client:
    """Requests have the schema's names, and replies their form in camel case."""

    def __init__(self, connection: socket.socket, lines: Iterator[str], host: str, program: str) -> None:
        self._connection = connection
        self._lines = lines
        self._calls = 0
        lease = random.randrange(1, 1 << 50)
        self._write({"hello": {"protocol": 3}})
        self._write({"lease": lease, "open_lease": {"client": {"host": host, "pid": 1, "program": program}}})

    def send(self, **operation: object) -> None:
        self._calls += 1
        self._write({"id": self._calls, **operation})

    def reply(self) -> Json:
        """To the last call, which must succeed."""
        replies = (reply for line in self._lines for reply in json.loads(line).get("replies", []))
        reply: Json = next(reply for reply in replies if reply["calls"][0].get("id") == str(self._calls))
        assert "error" not in reply, reply
        return reply

    def call(self, **operation: object) -> Json:
        self.send(**operation)
        return self.reply()

    def _write(self, request: Json) -> None:
        self._connection.sendall(json.dumps(request).encode() + b"\n")


class Agent(contextlib.ExitStack):
    """It ends with its clients, when the context does."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        super().__init__()
        self._path = str(cluster.folder / name)
        before = {entry.pid for entry in cluster.processes("rdv")}
        cluster.head.run("/usr/bin/python3", "-c", _START, self._path).succeeds()
        (self._process,) = (entry for entry in cluster.processes("rdv") if entry.pid not in before)
        self.client("head", "test")

    def client(self, host: str, program: str) -> Client:
        connection = self.enter_context(socket.socket(socket.AF_UNIX))
        connection.connect(self._path)
        connection.settimeout(PATIENCE)
        return Client(connection, self.enter_context(connection.makefile()), host, program)

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        """Meanwhile its clients are silent to the server."""
        self._process.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.signal(signal.SIGCONT)
