"""What the ranks of `rdv run` get from their launcher: a terminal, torchrun's variables, GPUs, a usable network."""

import re
from pathlib import Path

import pytest
from harness import ALL_MPIS, compile_c
from harness.launch import start_group, start_job
from harness.mpis import on_mpis_by_tier
from harness.paths import MPI_DIR


def test_what_a_rank_printed_before_it_was_killed_is_kept(cluster):
    cluster.server()
    assert start_job(cluster.host(), compile_c("last_words.c")).fails("SIGKILL", 137).stdout == "last words\n"


@pytest.mark.parametrize("terminals", [True, pytest.param(False, marks=pytest.mark.needs_hosts)])
def test_every_byte_of_output_passes_unchanged(cluster, terminals):
    cluster.server()
    host = cluster.host()
    if not terminals:
        host.run("mount", "-t", "tmpfs", "tmpfs", "/dev/pts").succeeds()
    content = bytes(range(256)) * 4000 + b"\r\n\n\x04no newline"
    (cluster.folder / "in").write_bytes(content)
    line = "rdv run --group g --jobs 1 -- sh -c 'cat in; if [ -t 1 ]; then echo terminal >&2; fi' >out"
    assert ("terminal" in host.run("sh", "-c", line).succeeds().stderr) == terminals
    assert (cluster.folder / "out").read_bytes() == content


def test_progress_bars_reach_a_log_while_the_program_runs(cluster):
    cluster.server()
    script = r"printf '\r10%%\r20%%' >&2; for i in $(seq 600); do printf .; sleep 0.1; done"
    job = start_job(cluster.host(), "sh", "-c", script)
    job.wait_for("20%")
    job.wait_for(r"\.{4}")
    assert job.running
    job.stop()


def test_torch_gets_all_of_torchruns_variables(cluster):
    cluster.server()
    jobs = start_group(cluster.hosts(2), "sh", "-c", '[ "$RANK" != 2 ] || env', ranks=[1, 2], flags=["--torch"])
    seen = dict(line.partition("=")[::2] for job in jobs for line in job.succeeds().stdout.splitlines())
    expected = {
        "LOCAL_RANK": "1",
        "LOCAL_WORLD_SIZE": "2",
        "GROUP_RANK": "1",
        "GROUP_WORLD_SIZE": "2",
        "ROLE_RANK": "2",
        "ROLE_WORLD_SIZE": "3",
        "ROLE_NAME": "default",
        "TORCHELASTIC_RUN_ID": "g",
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "0",
        "TORCHELASTIC_USE_AGENT_STORE": "False",
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1",
        "OMP_NUM_THREADS": "1",
    }
    assert {name: seen.get(name) for name in expected} == expected


@pytest.mark.long
@pytest.mark.timeout(600)
def test_pytorch_lightning_sees_one_world_under_slurm(cluster, scheduler):
    python = MPI_DIR / "lightning/bin/python"
    if not python.exists():
        pytest.skip("PyTorch Lightning is not installed under RDV_TEST_MPI_DIR; scripts/test does that for this tier")
    program = Path(__file__).parent / "programs/lightning_world.py"
    cluster.rdv("submit", "--jobs", 2, "-n", 2, "--torch", "--wait", "--", python, program, timeout=500).succeeds()
    output = "".join(path.read_text() for path in cluster.folder.glob("rdv-*.o*"))
    results = re.findall(r"rank (\d+) of (\d+) has the weight (\S+)", output)
    assert sorted(result[:2] for result in results) == [(rank, "4") for rank in "0123"], output
    assert len({result[2] for result in results}) == 1


def test_too_few_gpus_are_an_error_only_if_each_rank_needs_one(cluster):
    cluster.server()
    host = cluster.host()
    env = {"ROCR_VISIBLE_DEVICES": "0"}
    command = ["sh", "-c", "echo ${RDV_DEVICE-none}"]
    alone = start_job(host, *command, flags=["-n", 2], env=env).succeeds()
    assert alone.stdout == "none\nnone\n"
    for job in [alone, *start_group([host, host], *command, env=env)]:
        assert len(re.findall(f"too few GPUs.*{host.name}.*--share-devices", job.succeeds().stderr)) == 1

    start_job(host, "true", jobs=2, flags=["-n", 2, "--require-devices"], env=env).fails("too few GPUs", 1)
    no_gpu = {"CUDA_VISIBLE_DEVICES": "", "ROCR_VISIBLE_DEVICES": ""}
    start_job(host, "true", jobs=2, flags=["--require-devices"], env=no_gpu).fails("sees no GPU", 1)
    for job in start_group([host, host], "true", flags=["--require-devices"], env=env):
        job.fails(f"too few GPUs.*{host.name}", 1)
    jobs = start_group([host, host], *command, flags=["--share-devices"], env=env)
    assert [job.succeeds().stdout for job in jobs] == ["0\n", "0\n"]


def hosts_with_a_bridge(cluster, count):
    hosts = cluster.hosts(count)
    for host in hosts:
        host.add_docker_bridge()
    return hosts


@pytest.mark.needs_hosts
@on_mpis_by_tier(*ALL_MPIS)
def test_mpi_is_kept_off_a_bridge_that_has_one_address_on_every_host(cluster, mpi):
    cluster.server()
    program = mpi.compile("plain_world.c", rdv=False)
    hosts = hosts_with_a_bridge(cluster, 2)
    jobs = start_group(hosts, program, ranks=[2], env=dict(mpi.env))
    for job in jobs:
        job.wait_for(r"(4 ranks\n){2}")
    mpi.expect_end(jobs, hosts)
    for job in jobs:
        assert job.stdout.count("4 ranks\n") == 2
        assert "docker0" not in job.stderr


@pytest.mark.needs_hosts
def test_the_bridge_is_named_where_the_user_has_chosen_and_by_the_doctor(cluster):
    cluster.server()
    hosts = hosts_with_a_bridge(cluster, 2)
    (cluster.folder / ".openmpi").mkdir()
    (cluster.folder / ".openmpi/mca-params.conf").write_text("btl_tcp_if_include = eth0,docker0\r\n")
    for job in start_group(hosts, "env", env={"HOME": cluster.folder}):
        assert "if_exclude" not in job.succeeds().stdout
        assert re.search(r"docker0 \(172.17.0.1\).*if_include=eth0,docker0 may", job.stderr)
    assert re.search("warn +interfaces +docker0", hosts[0].run("rdv", "doctor", "--no-mpi").succeeds().stdout)
