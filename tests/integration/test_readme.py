"""Every command in the README, as it stands there."""

import re

import pytest
from harness import BUILD, SOURCE
from harness.schedulers import job_output

BLOCKS = [block.splitlines() for block in re.findall(r"```sh\n(.*?)```", (SOURCE / "README.md").read_text(), re.S)]
SUBMIT, SCRIPTS, INSTALL, LIBRARY = BLOCKS


def test_ci_runs_the_two_scripts():
    commands = [line.split("#")[0].strip() for line in SCRIPTS]
    steps = re.findall(r"^step .* (\S+)$", (SOURCE / ".ci/run").read_text(), re.M)
    assert commands and set(commands) <= set(steps)


@pytest.mark.needs_hosts
def test_an_installed_server_and_library_merge_two_jobs(cluster, mpi):
    (install, path), (server, uri, build, launch) = INSTALL, LIBRARY
    folder = cluster.folder
    (folder / "build").symlink_to(BUILD)
    (folder / "examples").symlink_to(SOURCE / "examples")
    cluster.env |= {**mpi.env, "PATH": "/usr/bin:/bin", "RDV_URI": None}
    cluster.head.run("bash", "-ec", install).succeeds()
    for name, command in {"mpicc": mpi.compiler, "mpirun": mpi.launcher}.items():
        wrapper = folder / ".local/bin" / name
        wrapper.write_text(f'#!/bin/sh\nexec {" ".join(command)} "$@"\n')
        wrapper.chmod(0o755)

    def start(*lines, host=cluster.head):
        return host.start("bash", "-ec", "\n".join([path, *lines]))

    start(server, uri, build).succeeds()
    jobs = [start(uri, launch, host=host) for host in cluster.hosts(2)]
    output = "".join(job.succeeds().stdout for job in jobs)
    assert output == "4 ranks in 2 jobs found 78498 primes below 1000000: correct\n"
    start(uri, "rdv stop").succeeds()


@pytest.mark.ci
def test_the_submission_runs_a_job_script(scheduler, cluster, mpi):
    (cluster.folder / "solver").symlink_to(mpi.compile("plain_world.c", rdv=False))
    (cluster.folder / "job.sh").write_text("#!/bin/sh\n#SBATCH --nodes=3 --ntasks-per-node=2\nmpirun ./solver\n")
    cluster.head.run("bash", "-ec", *SUBMIT).succeeds()
    scheduler.wait_until_empty()
    assert job_output(cluster).count("6 ranks\n") == 6
