"""A program that is warned or told to end gets its time to save, and its run does not count as finished."""

import json
import signal

import pytest
from harness import on_mpis_by_tier
from harness.launch import start_group, start_hold, start_job, start_step

# None replaces itself with the program, and all would die of SIGUSR1.
WRAPPERS = {
    "script": ["sh", "-c", '"$@"; echo after', "sh"],
    "timeout": ["timeout", 1000],
    "pipeline": ["sh", "-c", '"$@" | cat | tee "log$RDV_RANK"', "sh"],
}
SAVES = "trap 'echo saved; exit $0' USR1 TERM; echo computing; while :; do sleep 1 & wait; done"
# Longer than a test waits, so ranks that are killed at its end fail the test.
LONG_GRACE = ["--grace", 1000]


def warned_after(seconds):
    return ["--time-left", "1h", "--warn", f"USR1@{3600 - seconds}"]


@pytest.fixture(autouse=True)
def server(cluster):
    return cluster.server()


@on_mpis_by_tier("openmpi4", "openmpi5", "mpich5")
@pytest.mark.parametrize("wrapper", [[], *WRAPPERS.values()], ids=["bare", *WRAPPERS])
def test_ranks_save_and_finalize_when_one_job_is_told_to_end(cluster, mpi, wrapper):
    program = mpi.compile("run_saver.c", rdv=False)
    jobs = start_group(cluster.hosts(2), *wrapper, program, 0, flags=LONG_GRACE, env=mpi.env)
    for job in jobs:
        job.wait_for("computing")
    jobs[1].signal(signal.SIGTERM)
    for job in jobs:
        job.fails("SIGTERM", 143)
        assert "saved\nfinalized\n" in job.stdout


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_warning_reaches_a_program_behind_a_wrapper(cluster, mpi, wrapper):
    program = mpi.compile("run_saver.c", rdv=False)
    flags = ["--grace", 0.1, *warned_after(5)]
    for job in start_group(cluster.hosts(2), *WRAPPERS[wrapper], program, 1, flags=flags, env=mpi.env):
        job.fails("ended after the SIGUSR1 that warned", 1)
        assert "saved\nfinalized\n" in job.stdout


@pytest.mark.parametrize("status", [0, 1])
def test_each_warned_attempt_is_a_handover_and_the_last_one_is_no_success(cluster, status):
    flags = ["--max-restarts", 1, "--restart-on", "lost,interrupt", *warned_after(2)]
    first = start_job(cluster.host(), "sh", "-c", SAVES, status, flags=flags)
    first.fails("hands its place .* over to a successor", 1)
    group = cluster.group("g")
    assert (group["state"], group["steps"][0]["activity"], group["trouble"]) == ("running", "handed over", [])
    assert "handover" in cluster.rdv("why", "g", "--json").stdout
    last = start_job(cluster.host(), "sh", "-c", SAVES, status, flags=flags)
    last.fails("the work is not done, and its restarts are used up: start it again", 1)
    assert first.stdout == last.stdout == "computing\nsaved\n"
    [after] = json.loads(cluster.rdv("status", "g", "--json").stdout)["groups"]
    assert (after["state"], after["began_ms"]) == ("failed", group["began_ms"])


def test_a_checkpoint_from_behind_a_wrapper_counts_as_whole_and_a_monitor_is_not_waited_for(cluster):
    hosts = cluster.hosts(2)
    hosts[0].run("sh", "-c", "echo old >/tmp/state1").succeeds()
    saver = "trap 'sleep 0.2; echo new >/tmp/state$RDV_RANK; exit 0' USR1; while :; do sleep 1 & wait; done"
    wrapper = ["sh", "-c", '(trap "" USR1; sleep 1000) & sh -c "$0"; echo after', saver]
    for job in start_group(hosts, *wrapper, flags=["--collect", "/tmp/state*", *warned_after(3)]):
        job.fails("the work is not done", 1)
    assert hosts[0].run("cat", "/tmp/state1").stdout == "new\n"


def test_a_filter_finishes_the_output_of_a_program_that_has_ended_and_other_leftovers_are_named(cluster):
    script = "sleep 1000 & exec > >(sleep 1; cat >result); echo whole"
    assert "ending 1 background task that" in start_job(cluster.host(), "bash", "-c", script).succeeds().stderr
    assert (cluster.folder / "result").read_text() == "whole\n"


def test_a_script_that_passes_over_its_warned_step_is_no_success(cluster):
    script = ["sh", "-c", 'mpirun sh -c "$0" 0 | cat; mpirun true', SAVES]
    start_hold(cluster.host(), *script, flags=warned_after(3)).fails('"g" failed: .* warned of its deadline', 1)


def test_a_step_that_exits_with_0_on_a_signal_is_interrupted(cluster):
    job = start_hold(cluster.host())
    step = start_step(cluster.head, "sh", "-c", SAVES, 0)
    step.wait_for("computing")
    step.signal(signal.SIGTERM)
    step.fails("SIGTERM", 143)
    assert "saved" in step.stdout
    cluster.rdv("release", "g").succeeds()
    job.succeeds()
