"""Ties the harness to pytest: namespaces, tiers, the fixtures and the report of a failure."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import pytest
from harness import MPIS, Cluster, Host, Mpi, Process, hosts, isolation
from harness.frozen import FrozenServer, server_on_frozen_state
from harness.guests import unpack_tarball
from harness.mpis import SYSTEM_OPEN_MPI
from harness.schedulers import Scheduler, Slurm, schedulers_mounted

TIERS = ["default", "ci", "long"]
# Not an option: pytest reads this file's options only after it has found the test paths, which it then may not.
TIER = os.environ.get("RDV_TEST_TIER") or "default"
# CTest sets this: "1" and "2" each take half of the tests with a short lease, and "ordinary" takes the others.
LANE = os.environ.get("RDV_TEST_LANE")
ALL_SKIPPED = 77  # SKIP_RETURN_CODE in tests/CMakeLists.txt

cluster_key = pytest.StashKey[Cluster]()
passed_key = pytest.StashKey[bool]()
all_in_other_lanes_key = pytest.StashKey[bool]()


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if TIER not in TIERS:
        raise pytest.UsageError(f"RDV_TEST_TIER is {TIER!r}, but must be one of {', '.join(TIERS)}")
    if not isolation.isolated() and os.environ.get("RDV_TEST_LOOPBACK") != "1":
        capture = config.pluginmanager.getplugin("capturemanager")
        capture.stop_global_capturing()
        isolation.enter_namespaces()
        capture.start_global_capturing()
        capture.suspend_global_capture()
    isolation.adopt_orphans()
    if not config.option.basetemp:
        # pytest's own choice is named after the user, and in a user namespace everyone is root.
        config.option.basetemp = folder = tempfile.mkdtemp(prefix="rdv-test-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_report_header() -> str:
    return f"tier: {TIER}; " + ("on test hosts" if isolation.isolated() else "on loopback")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not LANE:
        return
    short = [item for item in items if item.get_closest_marker("short_lease")]
    lanes = {"1": short[0::2], "2": short[1::2], "ordinary": [item for item in items if item not in short]}
    config.stash[all_in_other_lanes_key] = bool(items) and not lanes[LANE]
    items[:] = lanes[LANE]


def pytest_runtest_setup(item: pytest.Item) -> None:
    for tier in reversed(TIERS[TIERS.index(TIER) + 1 :]):
        if item.get_closest_marker(tier):
            pytest.skip(f"runs with RDV_TEST_TIER={tier}")
    if item.get_closest_marker("needs_hosts"):
        hosts.require_hosts()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.when == "call":
        item.stash[passed_key] = report.passed
    if report.failed and cluster_key in item.stash:
        report.sections.append(("processes", item.stash[cluster_key].report()))


def pytest_sessionfinish(session: pytest.Session) -> None:
    if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
        if session.config.stash.get(all_in_other_lanes_key, False):
            session.exitstatus = 0
    elif session.exitstatus == 0 and session.config.option.xmlpath:
        if not any(item.stash.get(passed_key, False) for item in session.items):
            session.exitstatus = ALL_SKIPPED


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder: Path = tmp_path_factory.getbasetemp()
    if isolation.isolated():
        hosts.set_up_head(folder)
    return folder


@pytest.fixture
def tmp_path(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Not named after the test, whose words would then match in every message that holds a path."""
    folder: Path = tmp_path_factory.mktemp("t")
    return folder


@pytest.fixture
def cluster(request: pytest.FixtureRequest, run_folder: Path, tmp_path: Path) -> Iterator[Cluster]:
    made = request.node.stash[cluster_key] = Cluster(tmp_path, run_folder)
    yield made
    try:
        if request.node.stash.get(passed_key, False):
            made.check_clean_end()
    finally:
        made.close()


@pytest.fixture
def mpi(request: pytest.FixtureRequest) -> Mpi:
    """Debian's Open MPI, unless the test is marked with on_mpis."""
    chosen = MPIS[getattr(request, "param", SYSTEM_OPEN_MPI)]
    chosen.require()
    return chosen


@pytest.fixture
def member(cluster: Cluster, mpi: Mpi) -> Callable[..., Process]:
    """Starts an MPI job that follows `commands`, the words that programs/member_script.c understands."""
    program = mpi.compile("member_script.c")

    def start(commands: str, ranks: int | None = 1, host: Host | None = None, **env: str) -> Process:
        return mpi.start(host or cluster.host(), program, *commands.split(), ranks=ranks, env=env)

    return start


@pytest.fixture
def start_on_frozen_state(cluster: Cluster) -> Iterator[Callable[..., FrozenServer]]:
    """Starts today's server, with `flags`, on what a release stored in "sqlite" or "etcd".

    Call it once, and before making any host. `store_a_state` in compat/freeze.py shows what the state holds.
    """
    with contextlib.ExitStack() as stack:

        def start(release: int, store: str = "sqlite", *flags: object) -> FrozenServer:
            return stack.enter_context(server_on_frozen_state(cluster, release, store, *flags))

        yield start


@pytest.fixture(scope="module")
def tarball(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Where it is unpacked."""
    return unpack_tarball(tmp_path_factory.mktemp("tarball"))


@pytest.fixture(scope="module")
def scheduler_programs() -> Iterator[None]:
    with schedulers_mounted():
        yield


@pytest.fixture
def scheduler(
    request: pytest.FixtureRequest, scheduler_programs: None, cluster: Cluster, mpi: Mpi
) -> Iterator[Scheduler]:
    """A real Slurm, unless the test's parameter names another."""
    cluster.env.update(mpi.env)
    made = getattr(request, "param", Slurm)(cluster)
    yield made
    made.shut_down()
    cluster.rdv("stop", "--force", "--timeout", 1)
