"""A live job's names after a cut that outlasts its lease."""

import subprocess

import pytest
from harness import compile_c

pytestmark = pytest.mark.needs_hosts


@pytest.mark.short_lease
def test_names_return_with_their_job_unless_another_has_one(cluster):
    program = compile_c("publish_and_stay.c")
    cluster.server("--lease", 1)
    host = cluster.host()
    job = host.start(program, "first", "second", stdin=subprocess.PIPE)
    job.wait_for("published")
    host.cut_off()
    cluster.wait_for_status(lambda status: not status["names"], "the names to go")
    cluster.rdv("publish", "second", "theirs").succeeds()
    host.reconnect()
    job.wait_for('name "second" went while .* holds it now')
    assert [cluster.rdv("lookup", name).stdout for name in ("first", "second")] == ["own\n", "theirs\n"]
    job.write("\n")
    job.succeeds()
