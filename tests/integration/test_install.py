"""An installed and then moved prefix is all that a user's program needs."""

import re
import shutil
import subprocess

import pytest
from harness import BUILD, SOURCE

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


def test_the_library_brings_no_mpi_grpc_or_protobuf_into_a_program(prefix):
    libraries = subprocess.check_output(["ldd", prefix / "lib/librdvclient.so"], text=True)
    assert "libc.so" in libraries
    assert not re.search("mpi|pmix|grpc|protobuf", libraries)


def test_the_library_exports_only_its_own_and_the_bridges_names(prefix):
    table = subprocess.check_output(["nm", "-D", "--defined-only", prefix / "lib/librdvclient.so"], text=True)
    names = [name for _, kind, name in map(str.split, table.splitlines()) if kind != "A"]
    assert any(name.startswith("rdv_last_error") for name in names)
    assert not [name for name in names if not re.match(r"rdv_|(OPAL_MCA_PMIX\w+_)?PMIx_", name)]
