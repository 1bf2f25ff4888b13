"""Where the sources, the build and the optional MPIs are."""

import os
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[3]
PROGRAMS = SOURCE / "tests/integration/programs"
FROZEN = SOURCE / "tests/compat/frozen"
INCLUDE = SOURCE / "client-lib/include"
BUILD = Path(os.environ.get("RDV_TEST_BUILD_DIR") or SOURCE / "build").resolve()
MPI_DIR = Path(os.environ.get("RDV_TEST_MPI_DIR") or SOURCE / "build-tools").resolve()
# Debian's schedulers and etcd, unpacked.
SERVERS = MPI_DIR / "servers"
