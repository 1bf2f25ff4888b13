"""rdv's own processes under the limits that batch jobs have."""

import shutil

import pytest
from harness import BUILD
from harness.hosts import require_real_root

SANITIZED = "san" in BUILD.name
pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitizer reserves terabytes of addresses")


def under(limits, *command):
    return ["bash", "-c", f'ulimit {limits} && exec "$@"', "bash", *command]


def test_a_large_stack_limit_beside_a_memory_limit_does_no_harm_and_reaches_the_ranks(cluster):
    limits = "-s 2000000 -v 4000000"
    server = cluster.head.start(*under(limits, "rdv-server", "-r", cluster.uri_file, "--listen", "127.0.0.1:0"))
    job = cluster.head.run(*under(limits, "rdv", "run", "--group", "g", "--jobs", 1, "--", "sh", "-c", "ulimit -s"))
    assert job.succeeds().stdout == "2000000\n"
    cluster.rdv("stop").succeeds()
    server.succeeds()


@pytest.mark.parametrize("command", [["rdv", "status"], ["rdv-server", "--listen", "127.0.0.1:0"]])
def test_a_program_that_gets_no_thread_says_so_and_exits(cluster, command):
    require_real_root()  # The limit binds only another user.
    # Other users may not be let into the build's folder.
    shutil.copy(BUILD / "bin" / command[0], cluster.folder)
    as_stranger = ["prlimit", "--nproc=2", "setpriv", "--reuid=54321", "--regid=54321", "--clear-groups"]
    cluster.folder.chmod(0o755)
    uri = f"rdv://127.0.0.1:9/{'0' * 16}/{'0' * 32}"
    run = cluster.head.run(*as_stranger, f"./{command[0]}", *command[1:], env={"RDV_URI": uri})
    run.fails("cannot start a thread.*ulimit -u", status=1)
