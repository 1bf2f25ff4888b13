"""Programs and tools that call PMI-2 and PMIx themselves."""

import json
import re
import subprocess

import pytest
from harness import MPIS, on_mpis_by_tier, wait_until
from harness.compiling import build_once
from harness.launch import start_group, start_job, start_step

as_stranger = ["setpriv", "--reuid", 61001, "--regid", 61001, "--clear-groups"]


@pytest.fixture(autouse=True)
def server(cluster):
    return cluster.server()


def with_pmix(source):
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "pmix"], text=True)
    return build_once(["gcc"], source, flags.replace("-I", "-isystem").split(), {})


@pytest.fixture(params=["rdv's", pytest.param("another", marks=pytest.mark.ci)])
def library(request):
    """The variables with which a program loads rdv's PMIx library, or that of Open MPI 5."""
    if request.param == "rdv's":
        return []
    MPIS["openmpi5"].require()
    return [f"LD_PRELOAD={MPIS['openmpi5'].prefix}/lib/libpmix.so.2"]


def test_slurms_pmi2_library_is_served(cluster):
    jobs = start_group(cluster.hosts(2), build_once(["gcc"], "pmi2_client.c", ["-lpmi2"], {}), ranks=[2, 1])
    assert [sorted(job.succeeds().stdout.splitlines()) for job in jobs] == [
        ["0 of 3 in 0", "1 of 3 in 0"],
        ["2 of 3 in 0"],
    ]


def test_a_pmi2_rank_spawns_children_that_read_its_keys(cluster):
    job = start_job(cluster.host(), build_once(["gcc"], "pmi2_client.c", ["-lpmi2"], {}), "spawn")
    assert sorted(job.succeeds().stdout.splitlines()) == ["hello, child 0 of 2", "hello, child 1 of 2"]


def test_a_barrier_of_a_group_needs_only_its_members_and_carries_their_keys(cluster):
    script = """
        ask() { echo "$1" >&"$PMI_FD"; read -r answer <&"$PMI_FD"; }
        ask "cmd=init pmi_version=1 pmi_subversion=1"
        for group in "$@"; do
            [[ ,${group%:*}, = *,$PMI_RANK,* ]] || continue
            ask "cmd=put key=$group-$PMI_RANK value=from-$PMI_RANK"
            ask "cmd=barrier_in group=$group"
            said=${answer#* }
            for peer in $(tr , ' ' <<<"${group%:*}"); do
                ask "cmd=get key=$group-$peer"
                said+=" ${answer##*=}"
            done
            echo "$said"
        done
        ask cmd=finalize"""
    jobs = start_group(cluster.hosts(3), "bash", "-c", script, "-", "0,3:7", "1,3:7", "0,3:8", ranks=[2, 1, 1])
    lines = ["tag=7 from-0 from-3", "tag=7 from-1 from-3", "tag=8 from-0 from-3"]
    assert [sorted(job.succeeds().stdout.splitlines()) for job in jobs] == [lines, [], lines]
    first, second = start_group(
        cluster.hosts(2), "bash", "-c", "[ $PMI_RANK = 1 ] && exit;" + script, "-", "0,1:1", group="h"
    )
    first.fails("wait in MPI_Init.* in vain", 1)
    second.wait()


def test_an_abort_through_pmi2_ends_the_group(cluster):
    jobs = start_group(cluster.hosts(2), build_once(["gcc"], "pmi2_client.c", ["-lpmi2"], {}), "abort")
    for job in jobs:
        job.fails("rank 1 on .* aborted", 1)
    assert "out of cheese" in jobs[1].stderr


@on_mpis_by_tier("impi")
def test_an_mpi_that_loads_slurms_pmi2_library_forms_one_world(cluster, mpi):
    library = subprocess.check_output(["gcc", "-print-file-name=libpmi2.so"], text=True).strip()
    command = ["env", "I_MPI_PMI=pmi2", f"I_MPI_PMI_LIBRARY={library}", mpi.compile("run_app.c", rdv=False), "x"]
    jobs = start_group(cluster.hosts(2), *command, ranks=[2, 1], env=mpi.env)
    assert sorted("".join(job.succeeds().stdout for job in jobs).splitlines()) == ["x 0 3 0", "x 1 3 0", "x 2 3 0"]


@pytest.mark.needs_hosts
def test_names_have_types_publishers_ranges_and_waits(cluster, library):
    for job in start_group(cluster.hosts(2), "env", *library, with_pmix("pmix_client.c"), "names"):
        job.succeeds()


def test_a_name_lasts_as_long_as_its_publisher_has_asked(cluster):
    def names():
        return sorted(name["name"] for name in cluster.status()["names"])

    script = f"{with_pmix('pmix_client.c')} persist && echo done && until [ -e go ]; do sleep 0.05; done"
    job = start_job(cluster.host(), "sh", "-c", script)
    job.wait_for("done")
    wait_until(lambda: names() == ["always", "job"], "the process's name to go")
    (cluster.folder / "go").touch()
    job.succeeds()
    assert names() == ["always"]
    assert cluster.rdv("lookup", "always").succeeds().stdout == "text\n"


def test_a_rank_may_ask_for_the_worlds_and_the_time_left(cluster, library):
    command = ["env", *library, with_pmix("pmix_client.c"), "query"]
    for job in start_group(cluster.hosts(2), *command, flags=["--time-left", "1h"]):
        assert 3400 < int(job.succeeds().stdout.split()[0]) <= 3600


def test_a_spawned_world_and_its_parent_know_of_each_other(cluster):
    command = [with_pmix("pmix_client.c"), "spawn"]
    parent, child = (
        start_job(cluster.host(), *command, jobs=2, flags=["-n", ranks, "--slots", 1], env={"RDV_INDEX": index})
        for index, ranks in enumerate([1, 0])
    )
    world = parent.succeeds().stdout.removesuffix(" spawned 1\n")
    assert child.succeeds().stdout == f"{world} gave 1 2\n"


def test_a_ranks_log_goes_with_its_output(cluster, library):
    command = ["env", *library, with_pmix("pmix_client.c"), "log"]
    job = start_job(cluster.host(), *command, flags=["--label", "--capture"]).succeeds()
    assert (job.stdout, job.stderr) == ("[0] one\n[0] two\n", "[0] three\n")
    assert "two" in cluster.rdv("logs", "g").succeeds().stdout


def test_a_ranks_log_is_left_out_with_its_output(cluster):
    flags = ["-n", 2, "--label", "--output-from", 1]
    job = start_job(cluster.host(), with_pmix("pmix_client.c"), "log", flags=flags).succeeds()
    assert job.stdout == "[1] one\n[1] two\n"


def start_telling_pid(host, *words, env=None):
    """Starts rdv, and returns it with its process id on that host."""
    job = host.start("sh", "-c", 'echo "launcher $$"; exec rdv "$@"', "sh", *words, env=env)
    return job, job.wait_for(r"launcher (\d+)").group(1)


def wait_for_ranks(cluster, count):
    def pids():
        processes = json.loads(cluster.rdv("ps", "g", "--json").succeeds().stdout)["processes"]
        return [process["client"]["pid"] for process in processes if process["client"]]

    wait_until(lambda: len(pids()) == count, "the server to know the ranks")


@on_mpis_by_tier("openmpi4", "openmpi5", "mpich5")
def test_a_tool_lists_all_ranks_before_and_after_mpi_init(cluster, mpi):
    script = 'echo "$RDV_RANK $(hostname) $$ sh"; until [ -e init ]; do sleep 0.05; done; exec "$0" pause'
    command = ["--", "sh", "-c", script, mpi.compile("run_mishap.c", rdv=False)]
    hosts = cluster.hosts(2)
    jobs, pids = zip(
        *(
            start_telling_pid(host, "run", "--group", "g", "--jobs", 2, "-n", 2, *command, env=mpi.env)
            for host in hosts
        ),
        strict=True,
    )
    wait_until(lambda: all(job.stdout.count(" sh\n") == 2 for job in jobs), "the ranks' lines")
    wait_for_ranks(cluster, 4)
    ranks = sorted(line for job in jobs for line in job.stdout.splitlines()[1:])
    tool = hosts[1].start(with_pmix("pmix_tool.c"), pids[1], "again")
    tool.wait_for("end")
    (cluster.folder / "init").touch()
    wait_until(lambda: any("paused" in job.stdout for job in jobs), "MPI_Init")
    (cluster.folder / "again").touch()
    local = [f"local {rank}" for rank in ranks if rank.split()[1] == hosts[1].name]
    assert tool.succeeds().stdout.splitlines() == [*(f"all {rank}" for rank in ranks), *local, "end"] * 2
    (cluster.folder / "go").touch()
    for job in jobs:
        job.succeeds()


def test_a_tool_finds_the_steps_of_a_held_group_as_they_come_and_go(cluster):
    host = cluster.host()
    member, pid = start_telling_pid(host, "hold", "--group", "g", "--jobs", 1, "-n", 3)

    def listed():
        return re.findall(r"^all (\d)", host.run(with_pmix("pmix_tool.c"), pid).succeeds().stdout, re.MULTILINE)

    steps = []
    for ranks in (1, 2):
        steps.append(start_step(host, "-n", ranks, "sh", "-c", f"echo up; until [ -e {ranks} ]; do sleep 0.05; done"))
        steps[-1].wait_for("up")
    assert listed() == ["0", "0", "1"]
    (cluster.folder / "1").touch()
    steps[0].succeeds()
    assert listed() == ["0", "1"]
    (cluster.folder / "2").touch()
    steps[1].succeeds()
    cluster.rdv("release", "g").succeeds()
    member.succeeds()


@pytest.mark.needs_hosts
def test_another_users_tool_is_refused_though_it_has_the_address(cluster):
    host = cluster.host()
    if host.run(*as_stranger, "true").wait() != 0:
        pytest.skip("only the real root can act as another user")
    job = start_job(host, "sh", "-c", "echo $PMIX_SERVER_URI41; until [ -e go ]; do sleep 0.05; done")
    address = job.wait_for(r"\S+\n").group(0).strip()
    # A descriptor reaches the program where the stranger may not enter the build's folder.
    tool = ["sh", "-c", f'exec 9<{with_pmix("pmix_tool.c")}; cd /; exec "$@" /proc/self/fd/9 "$0"', address]
    host.run(*tool, *as_stranger, env={"HOME": "/"}).fails("cannot connect")
    assert "all 0" in host.run(*tool).succeeds().stdout
    (cluster.folder / "go").touch()
    job.succeeds()
