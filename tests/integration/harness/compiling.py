"""Builds test programs, and keeps them in the build folder."""

import hashlib
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from .paths import BUILD, INCLUDE, PROGRAMS

WITH_LIBRARY = [f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lrdvclient"]
WITH_RDV = [f"-I{INCLUDE}", *WITH_LIBRARY]


def sanitizer_flags() -> list[str]:
    """Those of the build under test."""
    cache = BUILD / "CMakeCache.txt"
    return re.findall(r"^CMAKE_CXX_FLAGS:.*(-fsanitize=\S+)", cache.read_text() if cache.exists() else "", re.MULTILINE)


def compile_c(source: str | Path) -> Path:
    """Builds a program that uses librdvclient and no MPI."""
    return build_once(["gcc"], source, [*sanitizer_flags(), "-pthread", *WITH_RDV], {})


def build_once(compiler: list[str], source: str | Path, flags: list[str], env: Mapping[str, str]) -> Path:
    source = PROGRAMS / source
    command = [*compiler, "-Wall", "-Wextra", "-Werror", str(source), *flags]
    inputs = [source, *sorted(source.parent.glob("*.h")), *sorted(INCLUDE.rglob("*.h"))]
    digest = hashlib.sha256(repr(command).encode() + b"".join(path.read_bytes() for path in inputs))
    program = BUILD / "test-programs" / digest.hexdigest()[:12] / source.stem
    if not program.exists():
        program.parent.mkdir(parents=True, exist_ok=True)
        draft = program.with_suffix("." + os.urandom(4).hex())
        subprocess.run([*command, "-o", draft], env={**os.environ, **env}, check=True)
        draft.replace(program)
    return program
