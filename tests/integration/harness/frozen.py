"""The states that earlier releases stored, as tests/compat/freeze.py recorded them.

A state names the folder of its submissions and the `rdv` that made them. Both lie in /srv, where a test's folder is
mounted, so that they are the same on every machine.
"""

import ast
import contextlib
import re
import sqlite3
import subprocess
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from .cluster import Cluster, Server
from .etcd import Etcd
from .hosts import require_hosts
from .paths import BUILD, FROZEN

FOLDER = Path("/srv")
INSTALLATION = FOLDER / "installation"
STORES = ("sqlite", "etcd")
# Where the server keeps its SQLite state when it reports its URI in the file `uri`.
STATE_FILE = "uri.state"

_HOUR_MS = 3_600_000


class FrozenServer(Server):
    # The lines in which tests/compat/observations.py describes what the release's own commands showed of this state.
    shown: set[str]
    # The value of --state with which a further server takes over.
    state: str


@contextlib.contextmanager
def mounted_as_frozen_folder(folder: Path) -> Iterator[None]:
    require_hosts()
    subprocess.run(["mount", "--bind", folder, FOLDER], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", FOLDER], check=True)


def checksum(key: bytes, value: bytes) -> int:
    """That of a row in SQLite."""
    return zlib.crc32(key + value)


def move_times(data: bytes, origin_ms: int, by_ms: int) -> bytes:
    """Moves each time within an hour of `origin_ms`, whether it is written in decimal or as protobuf's varint.

    From 2001 to 2109 a time has 13 digits, and 6 bytes as a varint, so no length changes.
    """

    def moved(number: int) -> int:
        return number + by_ms if abs(number - origin_ms) < _HOUR_MS else number

    def varint(match: re.Match[bytes]) -> bytes:
        number = moved(sum((byte & 0x7F) << 7 * place for place, byte in enumerate(match[0])))
        return bytes(number >> 7 * place & 0x7F | (0x80 if place < 5 else 0) for place in range(6))

    data = re.sub(rb"[\x80-\xff]{5}[\x01-\x7f]", varint, data)
    return re.sub(rb"(?<!\d)[1-9]\d{12}(?!\d)", lambda match: b"%d" % moved(int(match[0])), data)


@contextlib.contextmanager
def server_on_frozen_state(cluster: Cluster, release: int, store: str, *flags: object) -> Iterator[FrozenServer]:
    """A server forgets what ended long ago, so the state's times are moved as if it had been stored just now."""
    frozen = ast.literal_eval((FROZEN / str(release) / f"state.{store}.txt").read_text())
    by_ms = int(time.time() * 1000) - frozen["time_ms"]
    records = {key: move_times(value, frozen["time_ms"], by_ms) for key, value in frozen["records"].items()}
    shown = (FROZEN / str(release) / f"state.{store}.shown.txt").read_bytes()
    with mounted_as_frozen_folder(cluster.folder), contextlib.ExitStack() as stack:
        INSTALLATION.symlink_to(BUILD)
        for name, text in frozen["files"].items():
            (FOLDER / name).parent.mkdir(exist_ok=True)
            (FOLDER / name).write_text(text)
            (FOLDER / name).chmod(0o600)
        if store == "etcd":
            etcd = Etcd(cluster, 1)
            stack.callback(etcd.stop)
            for key, value in records.items():
                etcd.put(key.decode(), value)
            state = etcd.state
        else:
            state = str(cluster.folder / STATE_FILE)
            with contextlib.closing(sqlite3.connect(FOLDER / STATE_FILE)) as database, database:
                database.executescript(frozen["schema"])
                rows = [(key, checksum(key, value), value) for key, value in records.items()]
                database.executemany("INSERT INTO records VALUES (?, ?, ?)", rows)
        started = cluster.server("--state", state, *flags)
        server = FrozenServer(started, started.host, started.uri)
        server.shown = set(move_times(shown, frozen["time_ms"], by_ms).decode().splitlines())
        server.state = state
        yield server
