"""What users install works by itself, on a host that sees neither the checkout nor the build."""

import re
import shutil
from pathlib import Path

import pytest
from harness import BUILD, SOURCE
from harness.hosts import require_real_root

SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"


def host_without_checkout(cluster):
    host = cluster.host()
    for folder in (BUILD, SOURCE):
        host.run("mount", "-t", "tmpfs", "tmpfs", folder).succeeds()
    return host


def check_main_job(cluster, host, mpi, prefix):
    cluster.env.update(mpi.env, PATH=f"{prefix}/bin:{SYSTEM_PATH}", PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig")
    flags = host.run("pkg-config", "--cflags", "--libs", "rdvclient").succeeds().stdout.split()
    example = f"{prefix}/share/doc/rdv/examples/rolling_start.c"
    host.run(*mpi.compiler, example, *flags, "-o", "rolling_start").succeeds()
    cluster.server(host=host)
    jobs = []
    for index in range(3):
        env = {"RDV_INDEX": index, "TMPDIR": host.run("mktemp", "-d").succeeds().stdout.strip()}
        jobs.append(mpi.start(host, "./rolling_start", "ocean", 3, ranks=2, env=env))
    assert "6 ranks in 3 jobs found 78498 primes" in "".join(job.succeeds().stdout for job in jobs)


@pytest.mark.ci
def test_the_deb_installs_and_runs_the_main_job(cluster, mpi):
    require_real_root()
    cluster.head.run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", "packed", timeout=150).succeeds()
    (package,) = (cluster.folder / "packed").glob("rdv_*.deb")
    depends = cluster.head.run("dpkg-deb", "--field", package, "Depends").stdout
    loads_grpc = "libgrpc++" in cluster.head.run("ldd", BUILD / "bin/rdv").succeeds().stdout
    assert "libpmix" in depends and ("libgrpc++" in depends) == loads_grpc

    # dpkg's changes go to layers in the host's own /tmp, and end with the host.
    host = host_without_checkout(cluster)
    for number, folder in enumerate(["/usr", "/var/lib/dpkg"]):
        upper, work = f"/tmp/upper{number}", f"/tmp/work{number}"
        host.run("mkdir", upper, work).succeeds()
        layers = f"lowerdir={folder},upperdir={upper},workdir={work}"
        host.run("mount", "-t", "overlay", "-o", layers, "overlay", folder).succeeds()
    # Triggers would write to other folders, and container images tell dpkg to leave out the documents.
    host.run("dpkg", "--install", "--no-triggers", "--log=/tmp/log", "--path-include=/*", package).succeeds()
    check_main_job(cluster, host, mpi, "/usr")


@pytest.mark.long
@pytest.mark.needs_hosts
@pytest.mark.timeout(3600)
def test_a_clone_installs_into_a_home_folder(cluster, mpi):
    clone = cluster.folder / "clone"
    cluster.head.run("git", "clone", f"file://{SOURCE}", clone).succeeds()
    # The user's own ccache, if there is one, saves most of the build.
    own = {"HOME": Path.home()}
    cluster.head.run("cmake", "-S", clone, "--preset", "default", "-DRDV_BUILD_TESTS=OFF", env=own).succeeds()
    cluster.head.run("cmake", "--build", clone / "build", "--parallel", 2, env=own, timeout=3300).succeeds()
    cluster.head.run("cmake", "--install", clone / "build", "--prefix", cluster.folder / ".local").succeeds()
    shutil.rmtree(clone)
    check_main_job(cluster, host_without_checkout(cluster), mpi, cluster.folder / ".local")


def test_man_pages_hold_every_command_option_and_example(cluster):
    commands = re.findall(r"^  ([a-z]+)  ", cluster.rdv("--help").stdout, re.MULTILINE)
    assert {"run", "submit"} <= set(commands)
    for command in [["rdv"], ["rdv-server"], *(["rdv", name] for name in commands)]:
        page = BUILD / "deploy/man1" / f"{'-'.join(command)}.1"
        shown = cluster.head.run("groff", "-man", "-ww", "-Tascii", "-P-cbou", page).succeeds()
        assert not shown.stderr
        text = re.sub(r"^(Usage:|\S.*:$)", "", cluster.head.run(*command, "--help").stdout, flags=re.MULTILINE)
        assert not [word for word in re.findall(r"[^\s,]+", text) if word not in shown.stdout], command


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("rdv su", ["submit"]),
        ("rdv submit --sch", ["--scheduler"]),
        ("rdv run --jobs ", []),
        ("rdv run --stage ", []),
        ("rdv mpiexec -n 2 --t", ["--tag-output", "--timeout", "--tolerate", "--torch"]),
        ("rdv run -- ./app --la", []),
        ("rdv run -- rdv-ser", ["rdv-server"]),
        ("rdv-server --rep", ["--report-uri"]),
    ],
)
def test_bash_completes(cluster, line, offers):
    script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _rdv_complete "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}" """
    completion = SOURCE / "deploy/packaging/completion.bash"
    bash = cluster.head.run("bash", "-c", script, completion, *line.split(" ")).succeeds()
    assert (sorted(set(bash.stdout.split())), bash.stderr) == (offers, "")
