"""--until decides whether the work is done, and pauses keep a crash loop from using up the restarts."""

import pytest
from harness import wait_until
from harness.launch import start_group, start_hold, start_job

ADD_A_PART = '[ "$RDV_RANK" != 0 ] || echo part >>work'
THREE_PARTS = 'test "$(wc -l <work)" = 3'


@pytest.fixture(autouse=True)
def server(cluster):
    return cluster.server("--resume-grace", 0.2, "--state", cluster.folder / "state")


def test_a_program_that_stops_early_with_0_goes_on_whatever_restart_on_says(cluster):
    flags = ["--until", THREE_PARTS, "--max-restarts", 5, "--restart-on", "lost"]
    for job in start_group(cluster.hosts(2), "sh", "-c", ADD_A_PART, flags=flags):
        job.succeeds()
    steps = cluster.group("g")["steps"]
    assert [step["cause"] and step["cause"]["kind"] for step in steps] == ["not_done", "not_done", None]


@pytest.mark.parametrize(("restarts", "advice"), [(0, "it has no --max-restarts"), (1, "its restarts are used up")])
def test_work_that_is_not_done_after_the_last_attempt_is_a_failure(cluster, restarts, advice):
    flags = ["--until", THREE_PARTS, "--max-restarts", restarts]
    for job in start_group(cluster.hosts(2), "sh", "-c", f"echo last words; {ADD_A_PART}", flags=flags):
        job.fails(
            f"the program exited with 0, but --until .* exited with status 1; the work is not done, and {advice}", 1
        )
    assert "| last words" in cluster.rdv("why", "g").succeeds().stdout


@pytest.mark.parametrize("restarts", [0, 3])
def test_a_program_that_finishes_after_the_warning_does_not_start_again(cluster, restarts):
    script = "trap 'touch done; exit' USR1; while :; do sleep .1; done"
    flags = ["--until", "test -e done", "--max-restarts", restarts, "--time", "62s", "--warn", "USR1@60s"]
    for job in start_group(cluster.hosts(2), "sh", "-c", script, flags=flags):
        job.succeeds()
    assert (cluster.group("g")["state"], cluster.group("g")["restarts"]) == ("finished", 0)


def test_a_failure_stays_the_runs_if_the_work_is_not_done(cluster):
    for job in start_group(cluster.hosts(2), "sh", "-c", "exit $((RDV_RANK * 7))", flags=["--until", "false"]):
        job.fails("rank 1 on .* exited with status 7", 7)


def test_a_check_that_cannot_run_ends_the_run_at_once(cluster):
    job = start_job(cluster.host(), "echo", "ran", flags=["--until", "./no-such-check", "--max-restarts", 50])
    job.fails('--until "./no-such-check" could not run on .* status 127', 1)
    assert job.stdout == "ran\n" and "no-such-check: not found" in job.stderr


@pytest.mark.parametrize("check", ["test $(wc", " ", "# later"])
def test_a_check_that_is_no_shell_command_is_refused_before_the_wait(cluster, check):
    start_job(cluster.head, "true", jobs=2, flags=["--until", check]).fails("--until needs a", 2)


def test_a_check_that_runs_or_overrules_a_failure_says_so(cluster):
    check = "echo checking; until [ -e finish ]; do sleep .1; done"
    job = start_job(cluster.host(), "sh", "-c", "exit 9", flags=["--until", check])
    job.wait_for("checking")
    assert "the command of --until has been running" in cluster.rdv("why", "g").succeeds().stdout
    (cluster.folder / "finish").touch()
    assert "exited with status 9, but --until says that the work is done" in job.succeeds().stderr
    assert "but --until says that the work is done" in cluster.rdv("status").succeeds().stdout


def test_a_check_whose_host_is_lost_has_not_passed_and_is_asked_on_another(cluster):
    check = "if mkdir first; then echo checking; sleep 1000; fi; echo asked again; false"
    lost, other = start_group(cluster.hosts(2), "true", flags=["--until", check])
    lost.wait_for("checking")
    lost.kill()
    other.fails("exited with 0, but --until .* exited with status 1", 1)
    assert other.stdout == "asked again\n"


def test_a_scripts_work_is_checked_too(cluster):
    flags = ["--until", THREE_PARTS, "--max-restarts", 5]
    script = f"rdv mpiexec sh -c '{ADD_A_PART}'"
    for job in [start_hold(host, "sh", "-c", script, jobs=2, flags=flags) for host in cluster.hosts(2)]:
        job.succeeds()
    assert cluster.group("g")["restarts"] == 2


def test_the_status_shows_a_pause_that_the_user_has_set(cluster):
    jobs = start_group(cluster.hosts(2), "false", flags=["--max-restarts", 60, "--restart-pause", "1h"])
    wait_until(lambda: cluster.group("g").get("restart_in_ms"), "the pause")
    group = cluster.group("g")
    assert group["restarts"] == 0 and [member["activity"] for member in group["members"]] == ["idle"] * 2
    assert "it pauses, and starts again in " in cluster.rdv("why", "g").succeeds().stdout
    cluster.rdv("cancel", "g").succeeds()
    for job in jobs:
        job.fails("cancelled")


@pytest.mark.parametrize(("script", "pauses"), [("echo >>work", False), ("true", True)])
def test_a_short_attempt_is_followed_by_a_pause_only_if_it_has_not_moved(cluster, script, pauses):
    flags = ["--until", "false", "--max-restarts", 2, "--progress", "work", "--restart-pause", "1h"]
    job = start_job(cluster.host(), "sh", "-c", script, flags=flags)
    if pauses:
        wait_until(lambda: cluster.group("g").get("restart_in_ms"), "the pause")
        cluster.rdv("cancel", "g").succeeds()
    job.fails("cancelled" if pauses else "its restarts are used up")
