"""The state file: safe on NFS, refused untouched when it cannot be trusted, honest on a full disk."""

import contextlib
import sqlite3

import pytest
from harness import compile_c


def overwrite_with_text(state):
    state.write_text("These are someone's notes.\n" * 100)


def cut_short(state):
    state.write_bytes(state.read_bytes()[: state.stat().st_size // 2])


def scramble_the_pages(state):
    content = state.read_bytes()
    state.write_bytes(content[:4096] + b"\xa5" * (len(content) - 4096))


def make_newer(state):
    with contextlib.closing(sqlite3.connect(state)) as database:
        database.execute("PRAGMA user_version = 1000")


def replace_with_another_database(state):
    state.unlink()
    with contextlib.closing(sqlite3.connect(state)) as database:
        database.execute("CREATE TABLE recipes (name TEXT)")


@pytest.mark.parametrize(
    "harm", [overwrite_with_text, cut_short, scramble_the_pages, make_newer, replace_with_another_database]
)
def test_a_damaged_or_newer_state_is_refused_untouched(cluster, harm):
    state = cluster.folder / "my state"
    server = cluster.server("--state", state)
    cluster.rdv("publish", "port", "x" * 50_000).succeeds()
    server.stop()
    harm(state)
    before = state.read_bytes()

    refused = cluster.head.run("rdv-server", "-r", "uri", "--state", state, "--listen", "127.0.0.1:0")
    refused.fails("my state", status=1)
    assert ("newer" in refused.stderr) == (harm is make_newer)
    assert state.read_bytes() == before


def test_the_state_needs_no_shared_memory(cluster):
    cluster.server("--state", "state")
    cluster.rdv("publish", "port", "value").succeeds()
    assert not list(cluster.folder.glob("*-shm"))


@pytest.mark.needs_hosts
def test_a_full_disk_gives_errors_and_no_false_acknowledgement(cluster):
    host = cluster.host()
    host.run("sh", "-c", "mkdir /tmp/small && mount -t tmpfs -o size=1m tmpfs /tmp/small").succeeds()
    flags = ("--state", "/tmp/small/state")
    server = cluster.server(*flags, host=host)
    client = compile_c("plain_client.c")
    cluster.rdv("publish", "before", "kept").succeeds()
    waiter = cluster.head.start("rdv", "lookup", "--wait", "refused")
    cluster.wait_for_calls(1)

    host.run("dd", "if=/dev/zero", "of=/tmp/small/ballast").fails("No space")
    cluster.head.run(client, "publish", "refused", 200_000).fails("STORAGE: .*(full|space)")
    cluster.rdv("lookup", "refused").fails('"refused"')
    assert cluster.rdv("lookup", "before").stdout == "kept\n"
    assert waiter.running

    host.run("rm", "/tmp/small/ballast").succeeds()
    cluster.rdv("publish", "after", "kept").succeeds()
    server.kill()
    cluster.server(*flags, host=host)
    assert {entry["name"] for entry in cluster.status()["names"]} == {"before", "after"}
    cluster.rdv("publish", "refused", "at last").succeeds()
    assert waiter.succeeds().stdout == "at last\n"
