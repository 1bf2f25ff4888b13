"""rdv-server --http and rdv web: the metrics and the guards. test_page.py has the page."""

import contextlib
import hmac
import http.client
import json
import socket

import pytest
from harness.launch import start_job
from harness.process import PATIENCE


@pytest.fixture
def site(cluster):
    server = cluster.server("--http", "127.0.0.1:0")
    server.http_port = int(server.wait_for(r"http://127\.0\.0\.1:(\d+)/")[1])
    server.token = "ro-" + hmac.new(server.secret.encode(), b"rdv read-only token", "sha256").hexdigest()[:32]
    return server


def get(site, path, token=None, method="GET"):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", site.http_port, timeout=PATIENCE)) as connection:
        connection.request(method, path, headers={} if token is None else {"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        return response.status, response.read().decode()


def connect(site):
    return socket.create_connection(("127.0.0.1", site.http_port), timeout=PATIENCE)


def start_member(host, group, index, jobs):
    return start_job(host, "true", group=group, jobs=jobs, flags=["-n", 2], env={"RDV_INDEX": index})


def test_the_data_needs_the_token_and_takes_it_from_the_header_only(cluster, site):
    cluster.rdv("publish", "private-name", "x").succeeds()
    for path in ("/metrics", "/status.json", f"/metrics?token={site.token}"):
        for token in (None, "", "0" * 32, site.token[:-1], site.token + "0", "/" + site.token, site.secret, site.uri):
            status, body = get(site, path, token)
            assert status == 401 and "Bearer" in body
    for path in ("/", "/page.js", "/page.css"):
        status, body = get(site, path)
        assert status == 200 and "private-name" not in body and site.secret not in body
    status, body = get(site, "/status.json", site.token)
    assert status == 200 and json.loads(body)["names"] == cluster.status()["names"]
    assert site.secret not in site.output


def test_the_read_only_token_opens_the_data_and_nothing_else(cluster, site):
    token = cluster.rdv("web", "--token").succeeds().stdout.strip()
    assert token == site.token
    assert cluster.rdv("web", "--token", "--uri", site.uri).succeeds().stdout.strip() == token
    for path in ("/metrics", "/status.json"):
        status, body = get(site, path, token)
        assert status == 200 and site.secret not in body
        assert get(site, path, token[:-1])[0] == 401
    cluster.rdv("publish", "a", "b", "--uri", site.uri.replace(site.secret, token[3:])).fails("secret", 1)


def test_web_serves_a_server_without_http_through_its_restart(cluster):
    server = cluster.server()
    cluster.rdv("publish", "port", "x").succeeds()
    web = cluster.head.start("rdv", "web")
    port, token = web.wait_for(r"http://127\.0\.0\.1:(\d+)/#(\S+)\n").groups()
    web.http_port = int(port)
    assert get(web, "/status.json")[0] == 401 and server.secret not in web.output
    assert json.loads(get(web, "/status.json", token)[1])["names"] == cluster.status()["names"]
    assert f"127.0.0.1:{port} " in cluster.head.run("ss", "-ltn").succeeds().stdout
    cluster.rdv("web", "--port", port).fails("in use", 1)
    server.stop()
    assert get(web, "/metrics", token)[0] == 503
    cluster.server()
    assert "\nrdv_names 1\n" in get(web, "/metrics", token)[1]
    assert get(web, "/metrics", server.secret)[0] == 401
    assert web.stop() == 0


def test_web_needs_a_server(cluster):
    cluster.rdv("web", "--timeout", 0.2).fails("uri", 1)
    cluster.rdv("web", "--token").fails("no URI file", 1)


def test_metrics_count_what_the_server_holds(cluster, site):
    cluster.rdv("publish", "port", "x").succeeds()
    first = start_member(cluster.head, 'a"b\\', 0, 2)
    cluster.wait_for_jobs('a"b\\', 1)

    def samples():
        lines = get(site, "/metrics", site.token)[1].splitlines()
        return dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))

    group = r'group="a\"b\\"'
    expected = {
        "rdv_events_total": "2",
        "rdv_names": "1",
        'rdv_groups{state="gathering"}': "1",
        'rdv_groups{state="failed"}': "0",
        f"rdv_group_jobs{{{group}}}": "1",
        f"rdv_group_missing_jobs{{{group}}}": "1",
        f"rdv_group_ranks{{{group}}}": "2",
    }
    assert samples().items() >= expected.items()
    start_member(cluster.head, 'a"b\\', 1, 2).succeeds()
    first.succeeds()
    assert samples()[f'rdv_group_state{{{group},state="finished"}}'] == "1"
    assert float(samples()[f'rdv_group_phase_seconds{{{group},phase="gathering"}}']) > 0


def test_bad_requests_get_their_error(site):
    assert get(site, "/other", site.token)[0] == 404
    assert get(site, "/metrics", site.token, "POST")[0] == 405
    assert get(site, "/metrics", site.token, "HEAD") == (200, "")
    assert get(site, "/metrics", "x" * 100_000)[0] == 431
    with connect(site) as connection:
        connection.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 400")


def test_a_request_may_come_in_pieces_and_end_its_half_of_the_connection(site):
    with connect(site) as connection:
        connection.sendall(b"GET / HT")
        assert get(site, "/")[0] == 200
        connection.sendall(b"TP/1.0\r\n\r\n")
        connection.shutdown(socket.SHUT_WR)
        with connection.makefile("rb") as response:
            assert response.read().endswith(b"</html>\n")


def test_silent_callers_make_way_for_others(site):
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(connect(site)) for _ in range(70)]
        assert get(site, "/metrics", site.token)[0] == 200
        silent[0].settimeout(5)  # Shorter than its time to ask.
        assert silent[0].recv(1) == b""


@pytest.mark.ci
def test_a_silent_caller_is_dropped_in_time(site):
    with connect(site) as connection:
        connection.sendall(b"GET /")
        assert connection.recv(1) == b""


def test_a_taken_port_is_an_error(cluster, site):
    flags = ["--listen", "127.0.0.1:0", "--http", f"127.0.0.1:{site.http_port}"]
    cluster.head.run("rdv-server", "-r", "second", *flags).fails(str(site.http_port), status=1)
    assert not (cluster.folder / "second").exists()
