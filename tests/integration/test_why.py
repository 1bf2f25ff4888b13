"""rdv why and the host-hours, without a scheduler. test_why_slurm.py has those with one."""

import json
import re

import pytest
from harness import wait_until
from harness.launch import start_group, start_hold, start_job, start_step

# Rank 1 finds the error, and rank 3 is the first to exit.
BAD_INPUT = r"""
echo "relative error: 1.5e-7"
case $RDV_RANK in
1) printf 'ERROR: no such \033[2Jmesh\377\n  in line 7\n'; touch said ;;
3) until [ -e said ]; do sleep 0.02; done; seq 100000; exit 3 ;;
esac
exec sleep 1000
"""


def why(cluster):
    return cluster.rdv("why", "g").succeeds().stdout


def why_json(cluster):
    return json.loads(cluster.rdv("why", "g", "--json").succeeds().take_stdout())


def test_another_ranks_error_is_named_first_after_the_server_was_killed(cluster):
    server = cluster.server()
    first, second = hosts = cluster.hosts(2)
    jobs = start_group(hosts, "sh", "-c", BAD_INPUT, ranks=[2])
    for job in jobs:
        job.fails("`rdv why g` says more", 3)
    assert "`rdv why g` says more" in cluster.rdv("status").succeeds().stdout
    cluster.rdv("publish", "stored", "x").succeeds()
    server.kill()
    cluster.server()

    text = why(cluster)
    lines = text.splitlines()
    assert re.match(rf"Group g: failed \S+ ago: rank 1 on {first.name} printed: ERROR: no such .*mesh", lines[0])
    assert lines[1] == f"  then rank 3 on {second.name} exited with status 3"
    assert f"Last lines of rank 3 on {second.name}:\n  | 99981\n" in text and "  | 100000\n" in text
    assert "  |   in line 7\n" in text and "\x1b" not in text
    found = why_json(cluster)
    assert (found["kind"], found["cause"]["rank"]) == ("printed_error", 3)
    assert [error["rank"] for error in found["errors"]] == [1]
    assert [file["path"] for file in found["files"]][::2] == [str(job.stdout_path) for job in jobs]


def test_the_server_of_submit_comes_back_to_answer(cluster):
    cluster.env["RDV_URI"] = None
    submit = ["submit", "--group", "g", "--jobs", 1, "--wait", "--submit-command", "sh {script} >out 2>&1 &"]
    cluster.rdv(*submit, "--", "sh", "-c", "echo Error: no mesh; exit 4").fails("`rdv why g`", 4)
    wait_until(lambda: not cluster.processes("rdv"), "the job to end")
    (server,) = cluster.processes("rdv-server")
    server.signal(15)  # As when it is idle.
    wait_until(lambda: not server.running, "the server to exit")
    assert "printed: Error: no mesh" in why(cluster).splitlines()[0]
    cluster.rdv("stop").succeeds()


def test_a_gathering_is_explained_while_it_lasts_and_after_all_have_given_up(cluster):
    server = cluster.server()
    job = start_job(cluster.head, "true", jobs=3, flags=["--time-left", "1h"], env={"RDV_INDEX": 0})
    cluster.wait_for_jobs("g", 1)
    text = why(cluster)
    assert "1 of 3 jobs; 2 missing: index 1-2" in text and "can wait for another 59m" in text
    start_job(cluster.head, "true", jobs=3, flags=["--timeout", 0.5], env={"RDV_INDEX": 2}).fails("timed out")
    job.stop()
    cluster.rdv("publish", "stored", "x").succeeds()
    server.kill()
    cluster.server()
    assert "2 jobs gave up waiting, when at most 2 of 3 were there; 1 missing: index 1" in why(cluster)
    found = why_json(cluster)
    assert found["state"] == "abandoned" and found["waiting_host_ms"] > 800
    start_job(cluster.head, "true").succeeds()
    assert (why_json(cluster)["state"], why_json(cluster)["kind"]) == ("finished", None)


def test_the_only_group_needs_no_name(cluster):
    cluster.server()
    cluster.rdv("why").fails("name the GROUP: the server knows 0 groups", 2)
    start_job(cluster.head, "false", group="first").wait()
    assert "first" in cluster.rdv("why").succeeds().stdout
    start_job(cluster.head, "false", group="second").wait()
    cluster.rdv("why").fails("the server knows 2 groups", 2)


def test_a_held_group_explains_its_last_failed_step(cluster):
    cluster.server()
    job = start_hold(cluster.head, slots=2)
    raises = ["/usr/bin/python3", "-c", "int('x')"]
    start_step(cluster.head, "-n", 2, *raises).fails("`rdv why g --step 1` says more", 1)
    start_step(cluster.head, "true").succeeds()
    assert re.search(r"step 1 failed \S+ ago: rank \d on \S+ printed: ValueError: invalid literal", why(cluster))
    cluster.rdv("release", "g").succeeds()
    job.succeeds()


def test_status_and_timing_give_the_host_hours(cluster):
    cluster.server()
    first = start_job(cluster.head, "sleep", 0.2, jobs=2)
    cluster.wait_for_jobs("g", 1)
    start_job(cluster.head, "sleep", 0.2, jobs=2).succeeds()
    first.succeeds()
    group = cluster.group("g")
    timing = json.loads(cluster.rdv("timing", "g", "--json").succeeds().stdout)
    held = sum(job["left_ms"] - job["arrived_ms"] for job in group["members"])
    assert timing["waiting_host_ms"] + timing["running_host_ms"] == held
    assert group["running_host_ms"] >= 400
    assert group["waiting_host_ms"] >= sum(job["seated_ms"] - job["arrived_ms"] for job in group["members"]) > 0
    for command in ("status", "timing"):
        assert re.search(r"host-hours: 0\.\d+ waiting, 0\.\d+ running", cluster.rdv(command, "g").succeeds().stdout)


@pytest.mark.parametrize(("name", "complaint", "status"), [("oecan", 'no group "oecan"', 1), ("", "not empty", 2)])
def test_a_bad_name_is_an_error(cluster, name, complaint, status):
    cluster.server()
    cluster.rdv("why", name).fails(complaint, status)
