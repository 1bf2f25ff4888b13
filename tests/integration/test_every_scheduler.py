"""rdv submit under stand-ins for LSF, PBS and Flux, and under a real Slurm and a real Grid Engine."""

import re
import time
from pathlib import Path

import pytest
from harness import BUILD, wait_until
from harness.schedulers import GridEngine, Slurm, finish, job_output, on
from harness.stand_ins import Flux, Lsf, Pbs, StandIn

pytestmark = [pytest.mark.ci, pytest.mark.needs_hosts]

STAND_INS = (Lsf, Pbs, Flux)

# Each start of each rank leaves a file with its host, and runs until the test ends it.
REPORTS = "hostname >new.$RDV_RANK; mv new.$RDV_RANK up.$RDV_RESTART_COUNT.$RDV_RANK; "
UNTIL_TOLD = REPORTS + "until [ -e finish ]; do sleep .2 & wait || true; done"

# It saves on one signal and dies of the others. Saving takes half a second, and longer while the file `busy` exists.
SAVER = """\
import os, signal, sys, time
def save(number, frame):
    open("saving." + os.environ["RDV_RANK"], "w").close()
    time.sleep(0.5)
    while os.path.exists("busy"):
        time.sleep(0.1)
    open("saved." + os.environ["RDV_RANK"], "w").close()
    sys.exit(0)
signal.signal(signal.Signals[sys.argv[1]], save)
os.system(sys.argv[2])
while not os.path.exists("finish"):
    time.sleep(0.1)
"""


@pytest.fixture
def scheduler(request, cluster):
    """It has four hosts if it is a stand-in, and three otherwise."""
    if issubclass(request.param, StandIn):
        made = request.param(cluster, cluster.hosts(4))
    else:
        request.getfixturevalue("scheduler_programs")
        made = request.param(cluster)
    cluster.server()
    yield made
    # pytest shows this if the test has failed.
    print(cluster.rdv("why", "g").output, job_output(cluster), sep="\n")
    for call in getattr(made, "calls", []):
        print(call.name, *call.words, "->", call.status, call.stderr.strip())
    cluster.rdv("stop", "--force", "--timeout", 1)
    made.shut_down()


def limit(scheduler, minutes):
    return ["-o", {"lsf": "-W {}", "pbs": "-l walltime=0:{}:00", "flux": "-t {}m"}[scheduler.name].format(minutes)]


def start_submit(scheduler, *options, command=("sh", "-c", UNTIL_TOLD), env=None):
    # Slurm's hosts have two CPUs, and would otherwise take two jobs.
    whole_host = ["--cpus-per-rank", 2] if scheduler.name == "slurm" else []
    words = ["--scheduler", scheduler.name, "--group", "g", *whole_host, *options, "--", *command]
    return scheduler.cluster.head.start("rdv", "submit", *words, env=env)


def submit(scheduler, *options, **others):
    start_submit(scheduler, *options, **others).succeeds()


def saver(cluster, signal):
    (cluster.folder / "saver.py").write_text(SAVER)
    return ["/usr/bin/python3", "-IS", "saver.py", signal, REPORTS]


def savers(cluster):
    return sorted(path.name for path in cluster.folder.glob("saved.*"))


def hosts_at_start(cluster, restarts, ranks=2):
    """Waits for that start of the program, and returns each rank's host."""
    files = [cluster.folder / f"up.{restarts}.{rank}" for rank in range(ranks)]
    wait_until(lambda: all(path.exists() for path in files), f"start {restarts}", 90)
    return [path.read_text().strip() for path in files]


def job_on(cluster, host):
    members = [member for member in cluster.group("g")["members"] if member["state"] == "running"]
    return next(member["job"]["scheduler_job"] for member in members if member["client"]["host"] == host)


def leave_open(scheduler, count):
    for host in scheduler.hosts[count:]:
        scheduler.close_host(host.name)


def why(cluster):
    return cluster.rdv("why", "g").succeeds().take_stdout()


def wait_for_the_supervisors_end(cluster):
    """After that nobody is left to submit anything."""
    wait_until(lambda: not cluster.processes("rdv"), "the supervisor on the submit host to exit")


def submit_own_array(scheduler, jobs):
    script = f"#!/bin/sh\ncd {scheduler.cluster.folder}\nexec {BUILD}/bin/rdv run --group g --jobs {jobs} -- sh rank\n"
    (scheduler.cluster.folder / "rank").write_text(UNTIL_TOLD)
    command = {
        "lsf": ["bsub", "-J", f"own[1-{jobs}]", "-o", "own.%J.%I.out"],
        "pbs": ["qsub", "-N", "own", "-V", "-j", "oe", "-J", f"1-{jobs}"],
        "flux": ["flux", "submit", f"--cc=1-{jobs}", "--job-name=own", "--output=own.{{id}}.out", "sh", "-c", script],
        "slurm": ["sbatch", f"--array=1-{jobs}", "--cpus-per-task=2", "--output=own.%A.%a.out"],
        "sge": ["qsub", "-N", "own", "-S", "/bin/sh", "-V", "-cwd", "-j", "y", "-t", f"1-{jobs}"],
    }[scheduler.name]
    scheduler.ask(*command, stdin=script)


@on(*STAND_INS, Slurm, long=[GridEngine])
@pytest.mark.parametrize("submitter", ["rdv", "user"])
def test_a_late_host_is_explained_and_awaited(scheduler, cluster, submitter):
    # Flux gives no reason for this, nor does PBS for an element of an array that has begun.
    reason = {"lsf": "Closed by LSF administrator", "slurm": "Resources|Nodes required|ReqNodeNotAvail"}
    leave_open(scheduler, 2)
    if submitter == "user":
        submit_own_array(scheduler, 3)
    else:
        if scheduler.name == "pbs":
            scheduler.largest_array = 2
            reason["pbs"] = "Not enough free nodes available"
        submit(scheduler, "--jobs", 3)
    cluster.wait_for_jobs("g", 2)
    text = why(cluster)
    assert "2 of 3 jobs" in text and "Array Began" not in text
    assert re.search(rf"1 job .* is queued.*({reason.get(scheduler.name, '')})", text), text
    scheduler.open_host("node3")
    assert sorted(hosts_at_start(cluster, 0, 3)) == ["node1", "node2", "node3"]
    finish(scheduler)


@on(Pbs, Flux, long=[Lsf, Slurm, GridEngine])
def test_a_lost_job_is_replaced(scheduler, cluster):
    submit(scheduler, "--jobs", 2, "--max-restarts", 1)
    kept, lost = hosts_at_start(cluster, 0)
    job = job_on(cluster, lost)
    scheduler.close_host(lost)
    scheduler.cancel(job)
    first, second = hosts_at_start(cluster, 1)
    assert first == kept and second not in (kept, lost) and job_on(cluster, second) != job
    finish(scheduler)


@on(Lsf, Pbs, long=[Slurm, GridEngine])
@pytest.mark.parametrize("restarts", [0, 1])
def test_a_requeued_job_comes_back_on_another_host(scheduler, cluster, restarts):
    submit(scheduler, "--jobs", 2, "--max-restarts", restarts)
    left = hosts_at_start(cluster, 0)[1]
    job = job_on(cluster, left)
    for path in cluster.folder.glob("up.*"):
        path.unlink()
    scheduler.close_host(left)
    scheduler.requeue(job)
    # Without restarts the group fails, and is formed anew around the job that has come back.
    hosts = hosts_at_start(cluster, restarts)
    assert left not in hosts and job in [job_on(cluster, host) for host in hosts]
    assert len(scheduler.queue()) == 2
    finish(scheduler)


@pytest.mark.parametrize(
    ("scheduler", "signal"),
    [(Lsf, "SIGTERM"), (Pbs, "SIGTERM"), (Flux, "SIGTERM"), (Lsf, "SIGUSR2"), (Flux, "SIGALRM")],
    indirect=["scheduler"],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_program_saves_at_the_time_limit_on_the_signal_that_it_handles_and_has_failed(scheduler, cluster, signal):
    # With more than five minutes left, rdv would not take SIGUSR2 or SIGALRM for the limit.
    waiter = start_submit(scheduler, "--jobs", 2, *limit(scheduler, 4), "--wait", command=saver(cluster, signal))
    hosts_at_start(cluster, 0)
    scheduler.reach_limits()
    waiter.fails("failed")
    assert savers(cluster) == ["saved.0", "saved.1"]
    assert "time limit" in why(cluster).splitlines()[0]
    assert not scheduler.queue()


def submit_jobs_near_their_warning(scheduler):
    """The first two jobs have ten seconds to start the program before it is warned. Their successors have an hour."""
    scheduler.shorten_next_jobs(2, 70)
    options = ["--jobs", 2, *limit(scheduler, 59), "--warn", "USR1@1m", "--max-restarts", 1]
    submit(scheduler, *options, command=saver(scheduler.cluster, "SIGUSR1"))


@on(Flux, long=[Lsf, Pbs])
def test_a_warned_program_saves_and_goes_on_in_further_jobs(scheduler, cluster):
    submit_jobs_near_their_warning(scheduler)
    before = {job_on(cluster, host) for host in hosts_at_start(cluster, 0)}
    after = {job_on(cluster, host) for host in hosts_at_start(cluster, 1)}
    assert savers(cluster) == ["saved.0", "saved.1"] and not before & after
    finish(scheduler)


@on(Flux, long=[Lsf, Pbs])
def test_cancelling_all_jobs_is_final_even_while_the_program_saves_after_its_warning(scheduler, cluster):
    (cluster.folder / "busy").touch()
    submit_jobs_near_their_warning(scheduler)
    wait_until(lambda: len(list(cluster.folder.glob("saving.*"))) == 2, "the warning")
    scheduler.cancel_all()
    wait_for_the_supervisors_end(cluster)
    assert cluster.group("g")["state"] == "failed"
    assert not list(cluster.folder.glob("up.1.*"))


@on(Pbs, long=[Lsf])
def test_a_run_outlives_its_limit_although_the_queue_has_no_room_for_successors(scheduler, cluster):
    scheduler.cap_queued_jobs(2)
    (cluster.folder / "busy").touch()
    submit_jobs_near_their_warning(scheduler)
    hosts_at_start(cluster, 0)
    if scheduler.name == "lsf":
        # It counts only pending jobs, so it would take both successors at once.
        scheduler.cap_queued_jobs(1)
    wait_until(lambda: any(call.name in ("bsub", "qsub") and call.status for call in scheduler.calls), "a refusal")
    (cluster.folder / "busy").unlink()
    hosts_at_start(cluster, 1)
    assert savers(cluster) == ["saved.0", "saved.1"]
    finish(scheduler)


@on(*STAND_INS, long=[Slurm, GridEngine])
def test_cancel_lets_the_ranks_save_and_withdraws_a_queued_spare(scheduler, cluster):
    leave_open(scheduler, 2)
    options = ["--jobs", 2, "--spares", 1, "--max-restarts", 1, "--wait"]
    waiter = start_submit(scheduler, *options, command=saver(cluster, "SIGTERM"))
    hosts_at_start(cluster, 0)
    assert len(scheduler.queue()) == 3
    cluster.rdv("cancel", "g").succeeds()
    waiter.fails("was cancelled", 1)
    assert savers(cluster) == ["saved.0", "saved.1"]
    assert not scheduler.queue()


@on(*STAND_INS, long=[Slurm, GridEngine])
def test_the_schedulers_cancel_of_all_jobs_is_final(scheduler, cluster):
    submit(scheduler, "--jobs", 2, "--max-restarts", 5)
    hosts_at_start(cluster, 0)
    scheduler.cancel_all()
    wait_for_the_supervisors_end(cluster)
    scheduler.wait_until_empty()
    assert cluster.group("g")["state"] == "failed"
    assert not list(cluster.folder.glob("up.1.*")) and not re.search(r"submitted \d+ more", job_output(cluster))


@on(Lsf, Pbs, GridEngine)
def test_a_group_beyond_the_cap_on_running_jobs_is_refused(scheduler, cluster):
    scheduler.cap_running_jobs(2)
    source = {"lsf": "MAX in `busers`", "pbs": "max_run of the server", "sge": "maxujobs"}[scheduler.name]
    start_submit(scheduler, "--jobs", 3).fails(f"needs 3 .* at once, but .*{source} lets you use only 2", 1)
    assert not scheduler.queue()
    leave_open(scheduler, 0)
    submit(scheduler, "--jobs", 2)
    assert len(scheduler.queue()) == 2
    cluster.rdv("cancel", "g").succeeds()


@on(Lsf, Flux, long=[Pbs, Slurm, GridEngine])
def test_a_host_without_rdv_is_named_and_avoided(scheduler, cluster):
    scheduler.hosts[0].run("mount", "-t", "tmpfs", "tmpfs", BUILD / "bin").succeeds()
    if scheduler.name == "pbs":
        # Nothing else tells where a job outside an array has failed.
        scheduler.keeps_history = True
    leave_open(scheduler, 2)
    submit(scheduler, "--jobs", 2, "--max-replacements", 10)
    wait_until(lambda: "keep dying on node1" in cluster.rdv("status").succeeds().take_stdout(), "the host's name")
    deaths = job_output(cluster).count("rdv: not found")
    assert deaths >= 2
    if scheduler.name == "pbs":
        assert "pbs cannot be told to avoid" in cluster.rdv("status").stdout
        scheduler.close_host("node1")
    scheduler.open_host("node3")
    assert sorted(hosts_at_start(cluster, 0)) == ["node2", "node3"]
    finish(scheduler)
    assert scheduler.name == "pbs" or job_output(cluster).count("rdv: not found") == deaths


@on(*STAND_INS, long=[Slurm, GridEngine])
def test_why_names_the_output_file_that_outlasts_the_job(scheduler, cluster):
    script = '[ "$RDV_RANK" = 0 ] || { echo "rank $RDV_RANK gives up"; exit 3; }; exec sleep 1000'
    start_submit(scheduler, "--jobs", 2, "--wait", command=["sh", "-c", script]).fails("status 3", 3)
    text = why(cluster)
    assert "Files to read:\n" in text, text
    named = Path(text.partition("Files to read:\n")[2].split()[0])
    assert named.parent == cluster.folder, text
    # Flux does not let a job see its file, so there a pattern will do.
    files = cluster.folder.glob(named.name) if scheduler.name == "flux" else [named]
    assert any("rank 1 gives up" in path.read_text() for path in files), text


@on(Pbs)
@pytest.mark.parametrize("nodes", [1, 2])
def test_the_users_path_reaches_the_program(scheduler, cluster, nodes):
    (program := cluster.folder / "tools/solver").parent.mkdir()
    program.write_text('#!/bin/sh\necho "$PATH" >path.$RDV_RANK\n')
    program.chmod(0o755)
    path = f"{program.parent}:{cluster.env['PATH']}"
    submit(scheduler, "--jobs", 2, "--nodes-per-job", nodes, "--wait", command=["solver"], env={"PATH": path})
    assert [file.read_text() for file in cluster.folder.glob("path.*")] == [f"{path}\n"] * 2 * nodes


@on(Pbs)
def test_memory_may_be_asked_for_although_pbs_refuses_that_beside_a_select(scheduler, cluster):
    submit(scheduler, "--jobs", 1, "-o", "-l mem=100mb")
    hosts_at_start(cluster, 0, 1)
    assert re.search(r"select = 1:.*:mem=100mb", scheduler.ask("qstat", "-f", "0.head"))
    finish(scheduler)


@on(Lsf)
def test_jobs_of_two_nodes_are_refused_without_blaunch(scheduler):
    start_submit(scheduler, "--jobs", 2, "--nodes-per-job", 2).fails("no blaunch")
    assert not scheduler.queue()


@pytest.mark.parametrize(
    ("scheduler", "options"),
    [(Lsf, []), (Pbs, []), (Pbs, ["-o", "-l select=2:ncpus=2:mpiprocs=2"]), (Flux, [])],
    indirect=["scheduler"],
    ids=["lsf", "pbs", "pbs-mpiprocs", "flux"],
)
def test_jobs_of_two_nodes_run_and_are_cancelled_with_their_queued_spare(scheduler, cluster, options):
    if scheduler.name == "lsf":
        scheduler.install_blaunch()
    shape = ["--jobs", 2, "--nodes-per-job", 2, "--spares", 1, "--max-restarts", 1]
    waiter = start_submit(scheduler, *shape, *options, "--wait")
    assert hosts_at_start(cluster, 0, 4) == ["node1", "node2", "node3", "node4"]
    group = cluster.group("g")
    assert len(group["members"]) == 4 and not group.get("late_jobs") and len(scheduler.queue()) == 3
    cluster.rdv("cancel", "g").succeeds()
    waiter.fails("was cancelled", 1)
    assert not scheduler.queue()


@on(Lsf, Pbs)
def test_split_arrays_form_a_group_that_knows_its_deadline_and_replaces_a_removed_job(scheduler, cluster):
    scheduler.largest_array = 2
    options = ["--jobs", 3, "--max-restarts", 1, *limit(scheduler, 50), "--wait"]
    before = time.time()
    waiter = start_submit(scheduler, *options, command=["sh", "-c", f"echo $RDV_DEADLINE >end.$RDV_RANK; {UNTIL_TOLD}"])
    assert hosts_at_start(cluster, 0, 3) == ["node1", "node2", "node3"]
    # The schedulers and rdv each round to whole seconds.
    assert before - 3 <= int((cluster.folder / "end.0").read_text()) - 50 * 60 <= time.time() + 3
    scheduler.close_host("node2")
    scheduler.ask(*{"lsf": ["bkill", "1[2]"], "pbs": ["qdel", "0[2].head"]}[scheduler.name])
    assert hosts_at_start(cluster, 1, 3) == ["node1", "node4", "node3"]
    (cluster.folder / "finish").touch()
    waiter.succeeds()
    assert not scheduler.queue()
