"""Puts a stand-in's commands on PATH, and answers them. programs/stand_in_commands.py is their other end."""

import contextlib
import getopt
import marshal
import re
import shlex
import socket
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from ..paths import PROGRAMS
from .jobs import Variables


class Refusal(Exception):
    """Ends a command with a message on stderr and a status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class Call:
    """One run of a command."""

    name: str
    words: list[str]
    env: Variables
    folder: str
    stdin: str
    stdout: str = ""
    stderr: str = ""
    status: int = 0

    def say(self, *lines: str) -> None:
        self.stdout += "".join(f"{line}\n" for line in lines)

    def complain(self, message: str, status: int) -> None:
        self.stderr += f"{message}\n"
        self.status = status

    def directives(self, prefix: str, letters: str) -> list[tuple[str, str]]:
        """The options in the script on stdin. Those after its first command do not count."""
        comments = re.split(r"^[^#\n]", self.stdin, maxsplit=1, flags=re.MULTILINE)[0]
        lines = re.findall(rf"^{prefix} (.*)", comments, re.MULTILINE)
        return getopt.getopt(shlex.split(" ".join(lines)), letters)[0]


class CommandServer:
    """Each call has a thread of its own, since some last as long as a job."""

    def __init__(self, folder: Path, names: Iterable[str], answer: Callable[[Call], None]) -> None:
        self.folder = folder
        self._answer = answer
        folder.mkdir()
        (folder / ".command").write_text("#!/usr/bin/python3 -IS\n" + (PROGRAMS / "stand_in_commands.py").read_text())
        (folder / ".command").chmod(0o755)
        for name in names:
            self.add(name)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(folder / ".socket"))
        self._listener.listen()
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def add(self, name: str) -> None:
        (self.folder / name).symlink_to(".command")

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        # A command may be killed at any moment, with the job that runs it.
        with contextlib.suppress(EOFError, ConnectionError), connection, connection.makefile("rb") as question:
            call = Call(*marshal.load(question))
            self._answer(call)
            connection.sendall(marshal.dumps((call.stdout, call.stderr, call.status)))


def number_in(pattern: str, text: str) -> int | None:
    found = re.search(pattern, text)
    return int(found[1]) if found else None
