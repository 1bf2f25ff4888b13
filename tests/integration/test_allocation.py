"""A held group's script sees one allocation, which every MPI's own mpirun spans."""

import json
import os
import random
import re
import signal
import subprocess

import pytest
from harness import ALL_MPIS, on_mpis_by_tier, wait_until
from harness.launch import start_hold, start_step
from harness.mpis import SYSTEM_OPEN_MPI

pytestmark = pytest.mark.needs_hosts

MCA_PROJECT, MCA_FOLDER, MAPPING, OWN_MPIRUN = {
    "openmpi4": ("OMPI", ".openmpi", "rmaps_base_mapping_policy", "mpirun.openmpi"),
    "openmpi5": ("PRTE", ".prte", "rmaps_default_mapping_policy", "prterun"),
}[SYSTEM_OPEN_MPI]

GATE = "rdv lookup --wait gate >/dev/null"


@pytest.fixture(autouse=True)
def server(cluster, mpi):
    cluster.env.update(mpi.env)
    cluster.env.update(OMPI_MCA_hwloc_base_binding_policy="none", PRTE_MCA_hwloc_default_binding_policy="none")
    return cluster.server("--resume-grace", 0.2)


@pytest.fixture
def native(cluster):
    """Nothing in the environment has the script's mpirun hand over to the MPI's own."""
    del cluster.env["OMPI_MCA_hwloc_base_binding_policy"], cluster.env["PRTE_MCA_hwloc_default_binding_policy"]


def hold(cluster, script=None, *, hosts=2, flags=(), env=None):
    """Each job has two slots. The script runs on the first, node1."""
    words = ["bash", "-c", script] if script else []
    return [
        start_hold(host, *words, jobs=hosts, slots=2, flags=flags, env=(env or {}).get(host.name))
        for host in cluster.hosts(hosts)
    ]


def output_of(jobs):
    for job in jobs:
        job.succeeds()
    return jobs[0].stdout.splitlines()


def count_lines(job, line, count):
    wait_until(lambda: job.stdout.count(line) == count, f"{count} times {line!r}")


def step_programs(cluster):
    return [step["program"] for step in cluster.group("g")["steps"]]


@on_mpis_by_tier(*ALL_MPIS)
def test_an_mpis_own_mpirun_spans_the_group_however_it_is_called(cluster, mpi):
    program = "true" if mpi.hangs_at_end_between_hosts else f"{mpi.compile('run_app.c', rdv=False)} a"
    mpirun = mpi.launcher[0]
    script = f"""set -e; printf 'node3:2\\n' >hydra; printf '# one\\nnode3 slots=2\\n' >open-mpi
        timeout 60 {mpirun} hostname | sort | xargs
        python3 -c 'import subprocess; subprocess.run(["{mpirun}", "-np", "3", "hostname"])' | sort | xargs
        {mpirun} -machinefile {"open-mpi" if "openmpi" in mpi.name else "hydra"} -np 2 hostname | xargs
        exec {mpirun} -np 6 {program}"""
    lines = output_of(hold(cluster, script, hosts=3))
    assert lines[:3] == ["node1 node1 node2 node2 node3 node3", "node1 node1 node2", "node3 node3"]
    assert sorted(lines[3:]) == ([] if program == "true" else [f"a {rank} 15 0" for rank in range(6)])


@on_mpis_by_tier("openmpi5")
def test_open_mpi_5s_daemons_start_ranks_without_the_threads_that_lose_a_ranks_end(cluster, mpi):
    count = f"{mpi.launcher[0]} -host node2 -np 1 sh -c 'ls /proc/$PPID/task | wc -l'"
    with_rdvs_setting, with_8 = output_of(hold(cluster, f"{count}; PRTE_MCA_odls_base_max_threads=8 {count}"))
    assert int(with_rdvs_setting) == int(with_8) - 8


@on_mpis_by_tier("mpich4", "impi")
def test_hydra_may_be_told_to_start_through_srun(cluster, mpi):
    script = f"{mpi.launcher[0]} -bootstrap slurm -n 4 hostname | sort | xargs"
    assert output_of(hold(cluster, script)) == ["node1 node1 node2 node2"]


@on_mpis_by_tier("openmpi4", "openmpi5", "mpich5", "impi")
def test_its_ranks_can_be_seen_and_signalled(cluster, mpi):
    jobs = hold(cluster, f"{mpi.launcher[0]} {mpi.compile('run_saver.c', rdv=False)} 0")
    count_lines(jobs[0], "computing", 4)
    ranks = json.loads(cluster.rdv("ps", "g", "--json").succeeds().stdout)["processes"]
    assert [(each["rank"], each["client"]["host"]) for each in ranks] == list(enumerate(["node1"] * 2 + ["node2"] * 2))
    assert all(each["process"]["program"].startswith("run_saver") for each in ranks)
    stacks = cluster.rdv("stacks", "g", "--rank", "1-2").succeeds().stdout
    assert "2 ranks" in stacks and "main" in stacks
    cluster.rdv("signal", "g", "USR1").succeeds()
    assert "".join(output_of(jobs)).count("saved") == 4


@on_mpis_by_tier("openmpi4", "openmpi5", "mpich5", "impi")
@pytest.mark.parametrize("told", [0, 1], ids=["the script's job", "another job"])
def test_its_ranks_have_the_grace_to_save(cluster, mpi, told):
    rank = "trap 'sleep 3; touch saved.$(hostname).$$; exit 0' TERM; echo computing; while :; do sleep .1; done"
    (cluster.folder / "rank").write_text(rank)
    flags = ["--max-restarts", 1, "--restart-on", "crash"]
    jobs = hold(cluster, f"{mpi.launcher[0]} sh rank; echo passed over", flags=flags)
    count_lines(jobs[0], "computing", 4)
    jobs[told].signal(signal.SIGTERM)
    for job in jobs:
        job.fails(f"node{told + 1} was ended by SIGTERM", 128 + signal.SIGTERM)
    assert len(list(cluster.folder.glob("saved.*"))) == 4


@pytest.mark.parametrize("ranks", [2, 4], ids=["on the script's host", "on all"])
def test_a_warning_that_cuts_its_ranks_short_is_no_success(cluster, mpi, ranks):
    program = mpi.compile("run_saver.c", rdv=False)
    jobs = hold(cluster, f"{mpi.launcher[0]} -np {ranks} {program} 0", flags=["--time", "60s", "--warn", "USR1@54"])
    jobs[0].fails("after the SIGUSR1 that warned", 1)
    jobs[1].wait()
    assert jobs[0].stdout.count("saved") == ranks


def test_why_has_the_lines_of_its_ranks(cluster, mpi):
    rank = "sh -c '[ $(hostname) = node1 ] || { echo \"error: no mesh on $(hostname)\" >&2; exit 3; }; sleep 60'"
    for job in hold(cluster, f"{mpi.launcher[0]} {rank}"):
        job.fails("status 3", 3)
    assert re.search(r"script on node1.*error: no mesh on node2", cluster.rdv("why", "g").stdout, re.DOTALL)


@pytest.mark.usefixtures("native")
def test_mpirun_is_rdvs_only_for_what_it_does_exactly(cluster):
    script = f"""set -e
        mpirun -np 3 -x A=1 --bind-to none --mca btl self,tcp true
        mpirun --map-by node --tag-output --bind-to none -np 2 hostname | sort
        mpirun --version | head -1
        {MCA_PROJECT}_MCA_{MAPPING}=node mpirun --bind-to none -np 2 hostname | sort | xargs
        mpirun --oversubscribe --bind-to none -np 5 hostname | wc -l"""
    first, second, version, by_node, count = output_of(hold(cluster, script))
    assert re.search(r",0\].*node1$", first) and re.search(r",1\].*node2$", second)
    assert "Open MPI" in version and by_node == "node1 node2" and count == "5"
    assert step_programs(cluster) == ["true", "rsh", "rsh", "rsh"]


@pytest.mark.usefixtures("native")
def test_a_parameter_file_that_places_ranks_is_honoured(cluster):
    (cluster.folder / MCA_FOLDER).mkdir()
    (cluster.folder / MCA_FOLDER / "mca-params.conf").write_text(f"# Spread them.\n{MAPPING} = node\n")
    assert output_of(hold(cluster, "HOME=$PWD mpirun --bind-to none -np 2 hostname | sort")) == ["node1", "node2"]


def test_without_an_mpis_own_mpirun_an_option_that_rdv_lacks_is_refused_by_name(cluster):
    script = "PATH=${PATH%%:*} mpirun --timeout 2 /bin/true"
    hold(cluster, script, hosts=1)[0].fails('only an MPI\'s own mpirun can do "--timeout 2"', 2)


@pytest.mark.usefixtures("native")
@pytest.mark.parametrize("mpirun", ["mpirun", "mpirun --map-by node --bind-to none"], ids=["rdv's", "the MPI's"])
def test_ranks_get_the_callers_limits_and_umask(cluster, mpirun):
    script = f"umask 027; ulimit -Sn 345; {mpirun} sh -c 'echo $(umask) $(ulimit -Sn)'"
    assert output_of(hold(cluster, script)) == ["0027 345"] * 4


@pytest.mark.usefixtures("native")
def test_a_choice_of_gpus_is_the_same_choice_in_every_job(cluster):
    env = {"node1": {"CUDA_VISIBLE_DEVICES": "0,1"}, "node2": {"CUDA_VISIBLE_DEVICES": "2,3"}}
    show = "mpirun -N 1 printenv CUDA_VISIBLE_DEVICES | sort | xargs"
    assert output_of(hold(cluster, f"{show}; CUDA_VISIBLE_DEVICES=1 {show}", env=env)) == ["0,1 2,3", "1 3"]


@pytest.mark.usefixtures("native")
@pytest.mark.parametrize(
    "inner", ["mpirun -np 4", "mpirun --map-by node --bind-to none -np 4"], ids=["rdv's", "the MPI's"]
)
def test_mpirun_works_from_a_rank_on_another_host_whose_step_fills_the_slots(cluster, inner):
    script = f"mpirun sh -c '[ $RDV_RANK != 3 ] || {inner} hostname' | sort | xargs"
    assert output_of(hold(cluster, script)) == ["node1 node1 node2 node2"]


@on_mpis_by_tier("mpich4")
def test_mpirun_works_from_a_rank_of_hydras_on_another_host(cluster, mpi):
    (cluster.folder / "mpiexec").write_text(f'#!/bin/sh\nexec {mpi.launcher[0]} "$@"\n')
    (cluster.folder / "mpiexec").chmod(0o755)
    inner = "PATH=$PATH mpiexec -prepend-pattern x -np 4 hostname"
    script = f"PATH=${{PATH%%:*}}:$PWD:$PATH; {mpi.launcher[0]} sh -c '[ $PMI_RANK != 3 ] || {inner}' | sort | xargs"
    assert output_of(hold(cluster, script)) == ["xnode1 xnode1 xnode2 xnode2"]


@pytest.mark.usefixtures("native")
def test_a_script_starts_with_the_complete_group_unless_it_is_to_start_early(cluster, mpi):
    own = f"{mpi.launcher[0]} --bind-to none hostname"
    script = f"echo prepared; {own} >a & {own} >b & mpirun hostname >c; wait; sort a b c | xargs"
    for flags in ([], ["--start-early"]):
        first = start_hold(cluster.host(), "bash", "-c", script, jobs=2, flags=flags)
        cluster.wait_for_jobs("g", 1)
        if flags:
            first.wait_for("prepared")
            wait_until(lambda: len(cluster.processes(OWN_MPIRUN)) == 2, "the MPI's own mpiruns to wait")
        assert cluster.group("g")["state"] == ("running" if flags else "gathering")
        second = start_hold(cluster.host(), "bash", "-c", script, jobs=2, flags=flags)
        prepared, hosts = output_of([first, second])
        assert prepared == "prepared" and [len(hosts.split()), len(set(hosts.split()))] == [6, 2]


def test_a_job_that_comes_after_an_early_script_does_not_run_it_again(cluster):
    def start():
        return start_hold(cluster.host(), "echo", "ran", jobs=2, flags=["--start-early"])

    assert start().succeeds().stdout == "ran\n"
    assert start().fails("comes too late", 1).stdout == ""
    assert start().succeeds().stdout == "ran\n"


def test_an_mpis_own_mpirun_finds_the_host_that_has_replaced_a_lost_one(cluster, mpi):
    script = f"echo began; {GATE}; for run in {mpi.launcher[0]} srun; do $run hostname | sort -u | xargs; done"
    first, lost = hold(cluster, script)
    first.wait_for("began")
    lost.kill()
    wait_until(lambda: cluster.group("g")["vacancies"] == 1, "the loss")
    cluster.rdv("publish", "gate", "open").succeeds()
    spare = start_hold(cluster.host(), "bash", "-c", script, jobs=2, slots=2)
    assert output_of([first, spare]) == ["began", "node1 node3", "node1 node3"]


@pytest.mark.usefixtures("native")
def test_a_signal_for_the_batch_script_reaches_it_alone(cluster):
    rank = f"sh -c 'echo up; {GATE}; echo $RDV_RANK'"
    jobs = hold(cluster, f"trap 'rdv publish gate open' USR1; mpirun {rank} & wait; wait")
    count_lines(jobs[0], "up", 4)
    for job in jobs:
        job.signal(signal.SIGUSR1)
    assert sorted(output_of(jobs)[4:]) == ["0", "1", "2", "3"]


@pytest.mark.usefixtures("native")
@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_trap_can_start_steps_on_jobs_that_are_ending(cluster, is_cancelled):
    script = """trap 'srun -n 2 sh -c "sleep 1; cp /tmp/scratch saved.\\$(hostname)"; exit 1' TERM
        echo $RDV_DEADLINE; mpirun sh -c 'hostname >/tmp/scratch; echo up; exec sleep 1000' & wait"""
    jobs = hold(cluster, script, flags=["--time-left", "1h", "--max-restarts", 1, "--restart-on", "crash"])
    count_lines(jobs[0], "up", 4)
    assert int(jobs[0].stdout.split()[0]) == cluster.group("g")["deadline_ms"] // 1000
    if is_cancelled:
        cluster.rdv("cancel", "g").succeeds()
    for job in [] if is_cancelled else jobs:
        job.signal(signal.SIGTERM)
    for job in jobs:
        job.fails("cancelled", 1) if is_cancelled else job.fails("SIGTERM", 128 + signal.SIGTERM)
    assert [(cluster.folder / f"saved.node{number}").read_text() for number in (1, 2)] == ["node1\n", "node2\n"]


@pytest.mark.parametrize("lost", [0, 1], ids=["its own job", "another job"])
def test_a_script_starts_again_on_the_refilled_group(cluster, mpi, lost):
    rank = "sh -c 'echo $RDV_RESTART_COUNT $(hostname) >>log; [ $RDV_RESTART_COUNT = 1 ] || exec sleep 1000'"
    # It would pass over the failure of its mpirun.
    script = f"rdv rsh $(rdv hosts | tail -1) 'setsid sleep 1001 >/dev/null 2>&1 &'; {mpi.launcher[0]} {rank}; true"
    jobs = hold(cluster, script, flags=["--max-restarts", 1])
    log = cluster.folder / "log"
    wait_until(lambda: log.exists() and len(log.read_text().splitlines()) == 4, "the first attempt")
    jobs[lost].kill_tree()
    jobs[lost] = start_hold(cluster.host(), "bash", "-c", script, jobs=2, slots=2, flags=["--max-restarts", 1])
    output_of(jobs)
    assert set(log.read_text().splitlines()[4:]) == {f"1 node{2 - lost}", "1 node3"}
    assert [each["state"] for each in cluster.group("g")["scripts"]] == ["failed", "finished"]


def test_a_script_fails_for_good_on_its_last_attempt(cluster):
    for job in hold(cluster, "echo $RDV_RESTART_COUNT >>log; exit 7", flags=["--max-restarts", 2]):
        job.fails("script on node1 exited with status 7", 7)
    assert (cluster.folder / "log").read_text() == "0\n1\n2\n"


def test_a_script_goes_on_across_a_restart_of_the_server(cluster, mpi, server):
    jobs = hold(cluster, f"{mpi.launcher[0]} sh -c 'echo up; until [ -e go ]; do sleep .1; done'; srun hostname")
    count_lines(jobs[0], "up", 4)
    server.kill()
    cluster.server()
    (cluster.folder / "go").touch()
    assert sorted(output_of(jobs)[4:]) == ["node1", "node1", "node2", "node2"]


@pytest.fixture
def held(cluster):
    jobs = hold(cluster)
    cluster.env["RDV_GROUP"] = "g"
    assert sorted(cluster.rdv("hosts").succeeds().stdout.split()) == ["node1", "node1", "node2", "node2"]
    yield jobs
    cluster.rdv("release", "g").succeeds()
    output_of(jobs)


@pytest.mark.usefixtures("held")
def test_a_remote_shell_behaves_as_ssh_does(cluster):
    words = [
        "-xq",
        "-o",
        "BatchMode=yes",
        "-p22",
        "root@node2",
        "-n",
        "echo",
        "$(hostname)",
        "${RDV_RANK-none};",
        "cat",
    ]
    assert cluster.rdv("rsh", *words, stdin="unread").succeeds().stdout == "node2 none\n"
    failed = cluster.rdv("rsh", "node1", "(sleep 1; echo late) & exit 7")
    assert (failed.returncode, failed.output) == (7, "late\n")
    cluster.rdv("rsh", "head", "true").fails('no job on host "head".*node1, node2', 255)
    cluster.rdv("rsh", "-L", "1:a:2", "node1", "true").fails('does not take "-L"', 255)
    cluster.rdv("rsh", "node1").fails("needs a host and a command", 255)


@pytest.mark.usefixtures("held")
def test_a_remote_shell_carries_bytes_as_they_come(cluster):
    data = random.Random(1).randbytes(3 << 20)
    (cluster.folder / "data").write_bytes(data)
    cluster.head.run("sh", "-c", "rdv rsh node2 cat <data >copy").succeeds()
    assert (cluster.folder / "copy").read_bytes() == data
    talk = cluster.head.start("rdv", "rsh", "node1", "cat", stdin=subprocess.PIPE)
    talk.write("no line end")
    talk.wait_for("no line end")
    talk.close_stdin()
    talk.succeeds()


@pytest.mark.usefixtures("held")
def test_a_remote_shell_needs_no_slot_and_its_daemon_lasts_as_long_as_the_group(cluster):
    busy = start_step(cluster.head, "sh", "-c", f"echo up; {GATE}")
    count_lines(busy, "up", 4)
    cluster.rdv("rsh", "node2", f"setsid sh -c '{GATE}; touch lasted; exec sleep 1000' >/dev/null 2>&1 &").succeeds()
    holder = cluster.head.start("rdv", "rsh", "node1", "echo holding; sleep 1000 &")
    holder.wait_for("holding")
    holder.kill()
    cluster.rdv("publish", "gate", "open").succeeds()
    busy.succeeds()
    wait_until((cluster.folder / "lasted").exists, "the daemon's work")


@pytest.mark.usefixtures("held")
def test_a_step_can_name_its_hosts_and_a_small_one_stays_on_one(cluster):
    def hosts(*flags):
        return sorted(start_step(cluster.head, *flags, "hostname").succeeds().stdout.split())

    (cluster.folder / "list").write_bytes(b"\xef\xbb\xbf# two\r\nnode2 slots=1\r\n\r\nnode1\r\nnode1 # again\r\n")
    assert hosts("--host", "node2") == ["node2", "node2"]
    assert hosts("--hostfile", "list") == ["node1", "node1", "node2"]
    start_step(cluster.head, "--host", "node9", "true").fails('no job on host "node9"', 1)
    first = cluster.rdv("hosts").stdout.split()[0]
    busy = start_step(cluster.head, "-n", 1, "--host", first, "sh", "-c", f"echo up; {GATE}")
    busy.wait_for("up")
    assert len(set(hosts("-n", 2)) - {first}) == 1 and first not in hosts("-n", 2)
    cluster.rdv("publish", "gate", "open").succeeds()
    busy.succeeds()


def test_srun_lets_the_other_tasks_finish_and_gives_the_highest_status(cluster):
    task = "[ $SLURM_PROCID = 3 ] && sleep 1 && echo $SLURM_NODEID $SLURM_LOCALID $SLURM_NTASKS; exit $SLURM_PROCID"
    script = f"srun -l sh -c '{task}'; echo $?; srun -K sh -c '[ $SLURM_PROCID = 0 ] || exec sleep 1000; exit 5'"
    jobs = hold(cluster, script)
    assert [job.wait() for job in jobs] == [5, 5]
    assert jobs[0].stdout.splitlines() == ["3: 1 1 4", "3"]


def test_srun_gives_a_file_of_input_to_every_task(cluster):
    script = """echo 42 >in; srun cat <in | xargs; srun -i in cat | xargs; echo 7 | srun -l -i 2 cat
        echo 7 | srun -i all cat"""
    jobs = hold(cluster, script)
    jobs[1].wait()
    assert jobs[0].fails("gives only a file to all tasks", 1).stdout.splitlines() == ["42 42 42 42"] * 2 + ["2: 7"]


def test_sbcast_brings_a_file_to_every_host_and_replaces_none_unasked(cluster):
    (cluster.folder / "tool").write_bytes(data := os.urandom(1 << 20))
    (cluster.folder / "tool").chmod(0o750)
    script = """sbcast tool /tmp/ && ! sbcast /etc/hosts /tmp/tool && sbcast -f tool shared
        srun -n 2 -o 'copy.%2t' cat /tmp/tool; srun -n 2 stat -c %a /tmp/tool"""
    jobs = hold(cluster, script)
    assert output_of(jobs) == ["750", "750"]
    assert "/tmp/tool exists on node" in jobs[0].stderr
    assert [(cluster.folder / f"copy.0{task}").read_bytes() for task in (0, 1)] == [data, data]


CMAKE_PROJECT = """\
cmake_minimum_required(VERSION 3.20)
project(p C)
find_package(MPI REQUIRED)
enable_testing()
add_test(NAME world COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 4 hostname)
"""


@pytest.mark.ci
def test_ctest_spans_the_group_in_a_tree_that_was_configured_before(cluster):
    (cluster.folder / "CMakeLists.txt").write_text(CMAKE_PROJECT)
    cluster.head.run("cmake", "-B", "outside").succeeds()
    script = "cmake -B inside >/dev/null; for tree in inside outside; do ctest --test-dir $tree -V; done"
    assert [line for line in output_of(hold(cluster, script)) if "node" in line].count("1: node2") == 4
    # The tree names a stand-in, which now steps aside.
    env = {"OMPI_MCA_rmaps_base_oversubscribe": 1, "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}
    assert cluster.head.run("ctest", "--test-dir", "inside", "-V", env=env).succeeds().stdout.count("1: head") == 4
