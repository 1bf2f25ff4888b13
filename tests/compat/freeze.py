"""Records in frozen/NUMBER what the tests need of a release. scripts/freeze-release calls it."""

import argparse
import base64
import contextlib
import json
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import observations
from harness import GROUP, MPIS, Cluster, hosts, isolation, wait_until
from harness.compiling import build_once
from harness.etcd import Etcd
from harness.frozen import FOLDER, INSTALLATION, STATE_FILE, STORES, checksum, mounted_as_frozen_folder
from harness.launch import start_group, start_hold, start_job, start_step
from harness.mpis import SYSTEM_OPEN_MPI
from harness.paths import MPI_DIR
from releases import RELEASES, Release

# Besides the examples.
PROGRAMS = """bridged_ports.c checks.h client_edges.c client_script.c expect.h integer_handles.f90 join.c
    member_script.c raii.cc"""

# Stand-ins for a Slurm that starts no job, and takes at most 4 in one array.
SLURM = {
    "sbatch": 'id=$((101 + $(ls queued | wc -l))); cat >"queued/$id.sh"; echo "$id"',
    "scontrol": "echo 'MaxArraySize = 5'",
}

# Each with the first release that has it. The job ids are 101, 102 and 103, 104, and 105 to 107.
SUBMISSIONS: list[tuple[int, list[object]]] = [
    (1, ["--group", "queued", "--jobs", 2, "-n", 3, "-o", "--time=10", "--label", "--", "echo", "two words"]),
    (2, ["--group", "shaped", "--shape", "--jobs 1 -o --mem=5G -- echo one", "--shape", "--jobs 2 -n 2 -- echo two"]),
    (2, ["--group", "queued-hold", "--jobs", 2, "--hold"]),
    (2, ["--group", "batches", "--jobs", 9, "--spares", 1, "--max-restarts", 2, "--", "true"]),
]


def built(release: Release) -> Path:
    return MPI_DIR / "releases" / str(release.number)


def write_lines(path: Path, lines: set[str]) -> None:
    """Leaves out a JSON field's bare path if another line gives its value or type."""
    implied = {match[1] for line in lines if (match := re.match(r"(.*?) (?:=|is) ", line))}
    path.write_text("".join(f"{line}\n" for line in sorted(lines - implied)))


def copy_sources(release: Release) -> None:
    source = built(release) / "source"
    shutil.copytree(source / "client-lib/include", release.include)
    package = source / "client-lib/python/rdv"
    shutil.copytree(package, release.folder / "python/rdv", ignore=shutil.ignore_patterns("__pycache__", "py.typed"))
    shutil.copytree(source / "examples", release.folder / "programs", ignore=shutil.ignore_patterns("dask_*"))
    for name in PROGRAMS.split():
        shutil.copy(source / "tests/integration/programs" / name, release.program(name))
    schema = re.sub(r" *//.*", "", (source / "proto/rdv/v1/rdv.proto").read_text())
    (release.folder / "rdv.proto").write_text(re.sub(r"\n+", "\n", schema).lstrip())


def link_unchanged_files(release: Release) -> None:
    for path in [path for path in release.folder.rglob("*") if path.is_file()]:
        name = path.relative_to(release.folder)
        for earlier in RELEASES[: RELEASES.index(release)]:
            if (earlier.folder / name).exists() and (earlier.folder / name).read_bytes() == path.read_bytes():
                path.unlink()
                path.symlink_to(Path("../" * len(name.parts), earlier.folder.name, name))
                break


@contextlib.contextmanager
def cluster_of(release: Release, run_folder: Path) -> Iterator[Cluster]:
    """One whose commands and library are the release's."""
    with mounted_as_frozen_folder(Path(tempfile.mkdtemp(dir=run_folder))):
        for part in ("bin", "lib"):
            shutil.copytree(built(release) / part, INSTALLATION / part, symlinks=True)
        cluster = Cluster(FOLDER, run_folder)
        # The sanitizers' settings name this checkout, and a step's environment is stored.
        cluster.env.update(ASAN_OPTIONS=None, UBSAN_OPTIONS=None, TSAN_OPTIONS=None)
        cluster.env.update(PATH=f"{INSTALLATION}/bin:/usr/bin:/bin:/usr/sbin", LD_LIBRARY_PATH=INSTALLATION / "lib")
        try:
            yield cluster
        except AssertionError:
            print(cluster.report())
            raise
        finally:
            cluster.close()


def submit(cluster: Cluster, release: Release) -> None:
    """Leaves the script of each queued job in queued/ID.sh."""
    (FOLDER / "queued").mkdir()
    for name, script in SLURM.items():
        (INSTALLATION / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (INSTALLATION / "bin" / name).chmod(0o755)
    for since, arguments in SUBMISSIONS:
        if since <= release.number:
            cluster.rdv("submit", "--scheduler", "slurm", *arguments).succeeds()


def store_a_state(cluster: Cluster, release: Release) -> None:
    """Names, ended groups, running groups of every kind, and SUBMISSIONS."""
    mpi = MPIS[SYSTEM_OPEN_MPI]
    with_rdv = [f"-I{release.include}", f"-L{built(release)}/lib", "-lrdvclient", "-pthread"]
    for name in ("join.c", "plain_client.c"):
        source = built(release) / "source/tests/integration/programs" / name
        shutil.copy(build_once(mpi.compiler, source, with_rdv, mpi.env), FOLDER)
    nodes = cluster.hosts(2)

    cluster.rdv("publish", "kept", "välue").succeeds()
    start_job(nodes[0], "true", group="finished").succeeds()
    start_job(nodes[0], "false", group="failed", env={"RDV_SUBMISSION": "array"}).fails("status 1")
    running = [nodes[0].start("./plain_client", "hold", "owned", 5, stdin=subprocess.PIPE)]
    running += [mpi.start(host, "./join", GROUP, 2, "hold", env={"RDV_INDEX": i}) for i, host in enumerate(nodes)]
    running += start_group(nodes, "./join", "launched", 2, "hold", group="launched", env=dict(mpi.env))[:1]
    if release.number >= 2:
        once_more = '[ "$RDV_RESTART_COUNT" = 1 ] && echo started && exec sleep 1000'
        running += start_group(nodes, "sh", "-c", once_more, group="restarted", flags=["--max-restarts", 3])
        for host in nodes:
            start_hold(host, jobs=2)
        start_step(cluster.head, "-n", 2, "true").succeeds()
        running += [start_step(cluster.head, "-n", 1, "sh", "-c", "echo started; exec sleep 1000")]
    for process in running:
        process.wait_for("^(holding|merged|started)")
    submit(cluster, release)

    def all_is_reported() -> bool:
        members = [member for name in (GROUP, "launched") for member in cluster.group(name)["members"]]
        return all(member["wired_up_ms"] for member in members)

    wait_until(all_is_reported, "the members' reports")


def read_sqlite() -> dict[str, Any]:
    with contextlib.closing(sqlite3.connect(FOLDER / STATE_FILE)) as database:
        pragmas = ("application_id", "user_version")
        schema = [f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]}" for name in pragmas]
        schema += [sql for (sql,) in database.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")]
        rows = database.execute("SELECT key, checksum, value FROM records ORDER BY key").fetchall()
    assert all(stored == checksum(key, value) for key, stored, value in rows)
    return {"schema": "; ".join(schema), "records": {key: value for key, _, value in rows}}


def read_etcd(etcd: Etcd) -> dict[str, Any]:
    pairs = json.loads(etcd.control("get", "--prefix", "", "--write-out=json").succeeds().take_stdout())["kvs"]
    lasting = [pair for pair in pairs if not pair.get("lease")]
    return {"records": {base64.b64decode(pair["key"]): base64.b64decode(pair["value"]) for pair in lasting}}


def freeze_state(cluster: Cluster, release: Release, store: str) -> None:
    etcd = Etcd(cluster, 1) if store == "etcd" else None
    server = cluster.server(*(["--state", etcd.state] if etcd else []))
    store_a_state(cluster, release)
    write_lines(release.folder / f"state.{store}.shown.txt", observations.stored(cluster))
    # Nobody is told before a change is stored, so this one is stored after all that the commands showed.
    cluster.rdv("fence", "stored", "--size", 1).succeeds()
    server.kill()

    paths = sorted([cluster.uri_file, *FOLDER.glob(f"{STATE_FILE}.servers/*"), *FOLDER.glob("queued/*")])
    files = {str(path.relative_to(FOLDER)): path.read_text() for path in paths}
    state = {"time_ms": int(time.time() * 1000), "files": files, **(read_etcd(etcd) if etcd else read_sqlite())}
    lines = ["# A Python literal. Its secret and key are those of a test's server, and open nothing.", "{"]
    for name, part in state.items():
        if isinstance(part, dict):
            lines += [f"{name!r}: {{", *(f"  {key!r}: {value!r}," for key, value in part.items()), "},"]
        else:
            lines += [f"{name!r}: {part!r},"]
    # The id of this machine's boot gives way to another of the same length.
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    text = "\n".join([*lines, "}\n"]).replace(boot, re.sub(r"\w", "0", boot))
    (release.folder / f"state.{store}.txt").write_text(text)


def freeze_interfaces(cluster: Cluster, release: Release) -> None:
    nodes = cluster.hosts(2)
    manual = "".join(path.read_text() for path in (built(release) / "source/docs").rglob("*.md"))
    mentioned = set(re.findall(r"\bRDV_(?!TEST_)[A-Z_]+\b", manual))
    for name, lines in {
        "symbols.txt": observations.symbols_of(INSTALLATION / "lib/librdvclient.so"),
        "flags.txt": observations.flags(cluster),
        "variables.txt": observations.known_variables(cluster, mentioned),
        "variables_of_ranks.txt": observations.variables_of_ranks(cluster, nodes),
        "json_and_http.txt": observations.json_and_http(cluster, nodes, release.number),
        "session.txt": observations.session(cluster, release.number),
    }.items():
        write_lines(release.folder / name, lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/freeze-release", description=__doc__)
    parser.add_argument("number", type=int, choices=[release.number for release in RELEASES])
    release = Release(parser.parse_args().number)
    if not isolation.isolated():
        isolation.enter_namespaces()
        sys.exit("Freezing needs test hosts, and this system allows no namespaces. Try it as root.")
    isolation.adopt_orphans()
    shutil.rmtree(release.folder, ignore_errors=True)
    copy_sources(release)
    with tempfile.TemporaryDirectory(prefix="rdv-freeze-") as name:
        hosts.set_up_head(Path(name))
        with cluster_of(release, Path(name)) as cluster:
            freeze_interfaces(cluster, release)
        for store in STORES:
            with cluster_of(release, Path(name)) as cluster:
                freeze_state(cluster, release, store)
    link_unchanged_files(release)


if __name__ == "__main__":
    main()
