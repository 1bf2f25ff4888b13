"""Today's build and the earlier releases, which scripts/build-releases builds."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import BUILD, SOURCE, Mpi
from harness.compiling import build_once
from harness.paths import MPI_DIR


@dataclass(frozen=True)
class Version:
    name: str
    # Holds bin/ and lib/.
    prefix: Path
    source: Path

    @property
    def library(self) -> Path:
        return self.prefix / "lib/librdvclient.so.0"

    @property
    def include(self) -> Path:
        return self.source / "client-lib/include"

    @property
    def env(self) -> dict[str, object]:
        """Makes a process use this version's commands and library."""
        return {"PATH": f"{self.prefix}/bin:/usr/bin:/bin:/usr/sbin:/sbin", "LD_LIBRARY_PATH": self.prefix / "lib"}

    @property
    def python_env(self) -> dict[str, object]:
        return {"PYTHONPATH": self.source / "client-lib/python", "PYTHONDONTWRITEBYTECODE": "1"}

    def program(self, name: str) -> Path:
        """The source of one of this version's own test programs or examples."""
        example = self.source / "examples" / name
        return example if example.exists() else self.source / "tests/integration/programs" / name

    def compile(self, mpi: Mpi, name: str, *flags: str) -> Path:
        """Builds a program as a user of this version did. It has no run path, so `env` chooses its library."""
        return build_once(mpi.compiler, self.program(name), [*flags, *self._with_library(mpi)], mpi.env)

    def compile_fortran(self, mpi: Mpi, name: str, folder: Path) -> Path:
        if not shutil.which("gfortran"):
            pytest.skip("gfortran is not installed")
        compiler = mpi.compiler[0].replace("mpicc", "mpifort")
        program = folder / Path(name).stem
        sources = [str(self.include / "rdv/rdv.f90"), str(self.program(name))]
        command = [compiler, *sources, *self._with_library(mpi), "-o", str(program)]
        subprocess.run(command, cwd=folder, env={**os.environ, "OMPI_FC": "gfortran"}, check=True)
        return program

    def _with_library(self, mpi: Mpi) -> list[str]:
        return [f"-I{self.include}", f"-L{self.prefix}/lib", "-Wl,--no-as-needed", "-lrdvclient", *mpi.link_flags]


TODAY = Version("today", BUILD, SOURCE)


def _on_each_release() -> pytest.MarkDecorator:
    cases = []
    for line in Path(__file__).with_name("releases.txt").read_text().splitlines():
        if not line.strip() or line.startswith("#"):
            continue
        number, commit = line.split()
        root = MPI_DIR / "releases" / number
        built = (root / ".complete").exists() and (root / ".complete").read_text().strip() == commit
        skip = pytest.mark.skipif(not built, reason=f"release {number} is not built; scripts/build-releases does that")
        cases.append(
            pytest.param(Version(f"release {number}", root, root / "source"), id=f"release{number}", marks=skip)
        )
    return pytest.mark.parametrize("release", cases)


# A file's `pytestmark`: each of its tests gets each release as the argument `release`.
AGAINST_RELEASES = [pytest.mark.ci, _on_each_release()]
