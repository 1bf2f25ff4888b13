"""The server answers grpc.health.v1, as load balancers and Kubernetes ask it."""

SERVING = "\0\0\0\0\2\x08\1"


def ask(cluster, server, method, service=b""):
    request = b"\n" + bytes([len(service)]) + service if service else b""
    curl = ["curl", "--silent", "--no-buffer", "--dump-header", "-", "--http2-prior-knowledge", "--data-binary", "@-"]
    headers = ["--header", "content-type: application/grpc", "--header", "te: trailers"]
    url = f"http://{server.addresses[0]}/grpc.health.v1.Health/{method}"
    return cluster.head.start(*curl, *headers, url, stdin=len(request).to_bytes(5, "big") + request)


def test_check_knows_the_whole_server_and_nothing_else(cluster):
    server = cluster.server()
    for _ in range(2):
        answer = ask(cluster, server, "Check").succeeds().stdout
        assert SERVING in answer and "grpc-status: 0" in answer
    assert "grpc-status: 5" in ask(cluster, server, "Check", b"other").succeeds().stdout


def test_a_watch_stays_open_and_does_not_keep_the_server_from_ending(cluster):
    server = cluster.server()
    watch = ask(cluster, server, "Watch")
    watch.wait_for(SERVING)
    ask(cluster, server, "Check").succeeds()
    assert watch.running and "grpc-status" not in watch.stdout
    assert server.stop() == 0
    watch.wait()
