"""The options of a step work on held hosts as under `rdv run`: from `rdv mpiexec`, or as defaults from `rdv hold`."""

import re

import pytest
from harness.launch import start_hold, start_step

TORCH = ["sh", "-c", 'echo "$RANK/$WORLD_SIZE $LOCAL_RANK $GROUP_RANK" "$MASTER_ADDR:$MASTER_PORT"']
DEVICE = ["sh", "-c", 'echo "${RDV_DEVICE-none}"']


@pytest.fixture
def hold(cluster):
    """Holds a job on each of so many hosts, until the test is over."""
    cluster.server()
    jobs = []

    def start(hosts, **options):
        for host in cluster.hosts(hosts):
            jobs.append(start_hold(host, jobs=hosts, **options))
            cluster.wait_for_jobs("g", len(jobs))

    yield start
    cluster.rdv("release", "g").succeeds()
    for job in jobs:
        job.succeeds()


def lines_of(cluster, *arguments, **options):
    return sorted(start_step(cluster.head, *arguments, **options).succeeds().stdout.splitlines())


@pytest.mark.parametrize(("of_hold", "of_step"), [([], ["--torch"]), (["--torch"], [])], ids=["mpiexec", "hold"])
def test_torch_gives_all_hosts_one_master(cluster, hold, of_hold, of_step):
    hold(2, slots=2, flags=of_hold)
    places, masters = zip(*(line.rsplit(" ", 1) for line in lines_of(cluster, *of_step, *TORCH)), strict=True)
    assert places == ("0/4 0 0", "1/4 1 0", "2/4 0 1", "3/4 1 1")
    (master,) = set(masters)
    assert re.fullmatch(r".+:\d+", master)
    (cluster.folder / "data").write_text("")
    named = lines_of(cluster, *of_step, "--stage", "data", *TORCH, env={"MASTER_ADDR": "first", "MASTER_PORT": 29500})
    assert {line.split()[-1] for line in named} == {"first:29500"}


def test_held_jobs_must_agree_on_torch(cluster):
    cluster.server()
    first = start_hold(cluster.host(), jobs=2, flags=["--torch"])
    cluster.wait_for_jobs("g", 1)
    start_hold(cluster.host(), jobs=2).fails("--torch", 1)
    cluster.rdv("release", "g").succeeds()
    first.succeeds()


def test_a_step_shares_or_requires_the_gpus_of_a_job_that_has_more_slots(cluster, hold):
    hold(1, slots=3, env={"CUDA_VISIBLE_DEVICES": "4,5"})
    assert lines_of(cluster, *DEVICE) == ["none"] * 3
    assert lines_of(cluster, "--share-devices", *DEVICE) == ["0", "0", "1"]
    assert lines_of(cluster, "-n", 2, "--require-devices", *DEVICE) == ["0", "1"]
    start_step(cluster.head, "--require-devices", "true").fails("too few GPUs.*--require-devices", 1)


def test_a_step_that_requires_gpus_fails_on_a_host_without(cluster, hold):
    hold(1, env={"CUDA_VISIBLE_DEVICES": "", "ROCR_VISIBLE_DEVICES": ""})
    start_step(cluster.head, "--require-devices", "true").fails("sees no GPU", 1)
    start_step(cluster.head, "--share-devices", "true").succeeds()


def test_the_options_of_hold_are_defaults_that_a_step_can_replace(cluster, hold):
    flags = ["--share-devices", "--label", "--output-from", 1]
    hold(1, slots=2, flags=flags, env={"CUDA_VISIBLE_DEVICES": "4", "MPIEXEC_TIMEOUT": 0.001})
    assert lines_of(cluster, *DEVICE) == ["[1] 0"]
    assert lines_of(cluster, "--output-from", 0, *DEVICE) == ["[0] 0"]


def test_a_captured_step_is_shown_to_mpiexec_and_kept_for_the_logs(cluster, hold):
    hold(2)
    assert lines_of(cluster, "echo", "passing") == ["passing"] * 2
    assert lines_of(cluster, "--capture", "echo", "kept") == ["kept"] * 2
    assert sorted(cluster.rdv("logs", "g").succeeds().stdout.splitlines()) == ["[0] kept", "[1] kept"]


def test_export_passes_on_what_mpiexec_would_leave_out_except_for_gpus(cluster, hold):
    hold(1, env={"SLURM_X": "job", "CUDA_VISIBLE_DEVICES": "4"})
    show = ["sh", "-c", 'echo "$SLURM_X $CUDA_VISIBLE_DEVICES"']
    env = {"SLURM_X": "own", "CUDA_VISIBLE_DEVICES": "5"}
    assert lines_of(cluster, *show, env=env) == ["job 4"]
    assert lines_of(cluster, "--export", "SLURM_*", "--export", "CUDA*", *show, env=env) == ["own 4"]


@pytest.mark.parametrize("command", ["run", "hold", "submit", "mpiexec"])
def test_help_begins_with_the_common_options(cluster, command):
    _, common, *others = cluster.rdv(command, "--help").succeeds().stdout.split("\n\n")
    assert common.startswith("Common options:") and "--ranks" in common and "--torch" not in common
    assert any("--torch" in section for section in others)
