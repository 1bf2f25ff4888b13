"""Asks grpc.health.v1 with curl."""

from .cluster import Cluster
from .process import Process

SERVING = "\0\0\0\0\2\x08\1"
NOT_SERVING = "\0\0\0\0\2\x08\2"


def ask_health(cluster: Cluster, address: str, method: str, service: bytes = b"") -> Process:
    request = b"\n" + bytes([len(service)]) + service if service else b""
    curl = ["curl", "--silent", "--no-buffer", "--dump-header", "-", "--http2-prior-knowledge", "--data-binary", "@-"]
    headers = ["--header", "content-type: application/grpc", "--header", "te: trailers"]
    url = f"http://{address}/grpc.health.v1.Health/{method}"
    return cluster.head.start(*curl, *headers, url, stdin=len(request).to_bytes(5, "big") + request)
