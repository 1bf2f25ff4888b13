"""An installed and then moved prefix is all that a user's program needs."""

import re
import shutil
import subprocess

import pytest
from harness import BUILD, SOURCE, compile_c
from harness.compiling import WITH_RDV, build_once
from harness.launch import start_job
from harness.paths import MPI_DIR

CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.18)
project(app C)
find_package(MPI REQUIRED)
find_package(rdv REQUIRED)
add_executable(app app.c)
target_link_libraries(app PRIVATE rdv::rdvclient MPI::MPI_C)
"""

RECIPES = {
    "mpicc": "CPATH=$P/include LIBRARY_PATH=$P/lib $MPICC app.c -lrdvclient -o app",
    "pkg-config": "$MPICC app.c $(PKG_CONFIG_PATH=$P/lib/pkgconfig pkg-config --cflags --libs rdvclient) -o app",
    "find_package": "cmake -S . -B out -G Ninja -DCMAKE_PREFIX_PATH=$P -DMPI_C_COMPILER=$MPICC"
    " && cmake --build out && cp out/app .",
}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", folder / "first"], check=True)
    return (folder / "first").rename(folder / "moved")


@pytest.mark.parametrize("recipe", RECIPES)
def test_an_example_builds_and_runs(cluster, mpi, prefix, recipe):
    shutil.copy(SOURCE / "examples/rolling_start.c", cluster.folder / "app.c")
    (cluster.folder / "CMakeLists.txt").write_text(CMAKE_LISTS)
    cluster.env["PATH"] = f"{prefix}/bin:/usr/bin:/bin"
    cluster.head.run("sh", "-c", RECIPES[recipe], env={"P": prefix, "MPICC": mpi.compiler[0]}).succeeds()
    cluster.server()

    # Without the prefix on PATH, the library finds the agent beside itself.
    env = {"PATH": "/usr/bin:/bin", "LD_LIBRARY_PATH": prefix / "lib"}
    jobs = [mpi.start(cluster.host(), "./app", "ocean", 2, ranks=2, env=env) for _ in range(2)]
    for job in jobs:
        job.succeeds()
    assert "4 ranks" in "".join(job.stdout for job in jobs)


@pytest.mark.parametrize("library", ["lib/librdvclient.so", "lib/rdv/openmpi/mca_hook_rdv.so"])
def test_what_a_program_loads_needs_only_the_c_library(prefix, library):
    table = subprocess.check_output(["readelf", "--dynamic", prefix / library], text=True)
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", table)
    assert "libc.so.6" in needed
    assert all(re.match(r"(lib(c|m|dl|pthread|rt)\.so|ld-linux)", name) for name in needed), needed


@pytest.mark.ci
def test_a_c_program_starts_under_a_module_with_an_old_cpp_runtime(cluster):
    old = MPI_DIR / "gcc11/lib"
    if not (old / "libstdc++.so.6").exists():
        pytest.skip("GCC 11's libstdc++ is not installed under RDV_TEST_MPI_DIR; .ci/run does that")
    program = compile_c("client_script.c")
    # The library's agent is the program `rdv`, which gets the same variables.
    cluster.server()
    done = cluster.head.run(program, "publish", "a", "1", "lookup", "a", env={"LD_LIBRARY_PATH": old}).succeeds()
    assert done.stdout.endswith("lookup: OK 1\n")
    start_job(cluster.head, "true", env={"LD_LIBRARY_PATH": old}).succeeds()


def test_a_cpp_program_still_catches_its_own_exceptions(cluster):
    program = build_once(["g++"], "own_exception.cc", WITH_RDV, {})
    assert cluster.head.run(program, env={"RDV_URI": None}).succeeds().stdout.count("caught: RDV_URI is not set") == 2


def test_the_library_exports_only_its_own_names_and_those_it_stands_in_for(prefix):
    table = subprocess.check_output(["nm", "-D", "--defined-only", prefix / "lib/librdvclient.so"], text=True)
    names = [name for _, kind, name in map(str.split, table.splitlines()) if kind != "A"]
    assert any(name.startswith("rdv_last_error") for name in names)
    assert not [name for name in names if not re.match(r"rdv_|(OPAL_MCA_PMIX\w+_)?PMIx_|P?MPI_Comm_split_type$", name)]


def test_cmake_names_a_dependency_that_is_too_old(cluster):
    (cluster.folder / "pmix.pc").write_text("Name: pmix\nDescription: old\nVersion: 3.2.3\n")
    env = {"PKG_CONFIG_PATH": cluster.folder}
    configure = cluster.head.run("cmake", "-S", SOURCE, "-B", "out", "-GNinja", "-DRDV_BUILD_TESTS=OFF", env=env)
    configure.fails(r"rdv needs PMIx 4\.2 or later, and found 3\.2\.3")


def test_a_job_starts_its_supervisor_although_rdv_has_been_replaced(cluster):
    program = cluster.folder / "bin/rdv"
    program.parent.mkdir()
    shutil.copy(BUILD / "bin/rdv", program)
    (cluster.folder / "lib").symlink_to(BUILD / "lib")
    job = cluster.head.start(program, "run", "--group=g", "--jobs=1", "--", "true", env={"RDV_SUPERVISE": 1})
    job.wait_for("waiting for the URI file")
    program.unlink()
    assert job.stop() == 143
    assert "cannot help" not in job.stderr
