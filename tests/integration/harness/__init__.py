"""Runs the real programs on private test hosts. docs/development/testing.md is the guide."""

from .cluster import Cluster, Server
from .compiling import compile_c
from .hosts import Host
from .joining import GROUP, expect_merged, start_join
from .mpis import ALL_MPIS, CONNECTING_MPIS, MPIS, OPEN_MPIS, Mpi, on_mpis, on_mpis_by_tier
from .paths import BUILD, PROGRAMS, SOURCE
from .process import Process, wait_until

__all__ = [
    "ALL_MPIS",
    "BUILD",
    "CONNECTING_MPIS",
    "GROUP",
    "MPIS",
    "OPEN_MPIS",
    "PROGRAMS",
    "SOURCE",
    "Cluster",
    "Host",
    "Mpi",
    "Process",
    "Server",
    "compile_c",
    "expect_merged",
    "on_mpis",
    "on_mpis_by_tier",
    "start_join",
    "wait_until",
]
