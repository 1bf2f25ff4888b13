"""rdv-server --http: the metrics, the guards, and the page in a real browser."""

import contextlib
import http.client
import json
import os
import shutil
import socket

import pytest
from harness import wait_until
from harness.launch import start_job
from harness.process import PATIENCE

MARKUP = '<img src=x onerror="document.title=1">\\\n'


@pytest.fixture
def site(cluster):
    server = cluster.server("--http", "127.0.0.1:0")
    server.http_port = int(server.wait_for(r"http://127\.0\.0\.1:(\d+)/")[1])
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


def test_the_data_needs_the_secret_and_takes_it_from_the_header_only(cluster, site):
    cluster.rdv("publish", "private-name", "x").succeeds()
    for path in ("/metrics", "/status.json", f"/metrics?secret={site.secret}"):
        for token in (None, "", "0" * 32, site.secret[:-1], site.secret + "0", site.secret + "/"):
            status, body = get(site, path, token)
            assert status == 401 and "Bearer" in body
    for path in ("/", "/page.js", "/page.css"):
        status, body = get(site, path)
        assert status == 200 and "private-name" not in body and site.secret not in body
    for token in (site.secret, site.uri):
        status, body = get(site, "/status.json", token)
        assert status == 200 and json.loads(body)["names"] == cluster.status()["names"]
    assert site.secret not in site.output


def test_metrics_count_what_the_server_holds(cluster, site):
    cluster.rdv("publish", "port", "x").succeeds()
    first = start_member(cluster.head, 'a"b\\', 0, 2)
    cluster.wait_for_jobs('a"b\\', 1)

    def samples():
        lines = get(site, "/metrics", site.secret)[1].splitlines()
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
    assert get(site, "/other", site.secret)[0] == 404
    assert get(site, "/metrics", site.secret, "POST")[0] == 405
    assert get(site, "/metrics", site.secret, "HEAD") == (200, "")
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
        assert get(site, "/metrics", site.secret)[0] == 200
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


@pytest.fixture
def browser(cluster):
    webdriver = pytest.importorskip("selenium.webdriver")
    if not shutil.which("chromium") or not shutil.which("chromedriver"):
        pytest.skip("Chromium and its driver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.ignore_local_proxy_environment_variables()
    flags = ["headless", "no-first-run", "window-size=900,640", f"user-data-dir={cluster.folder}/chromium"]
    flags += [f"disable-{name}" for name in ("gpu", "quic", "background-networking", "component-update", "sync")]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", *(["no-sandbox"] if os.geteuid() == 0 else [])]
    for flag in flags:
        options.add_argument(f"--{flag}")
    driver = cluster.head.start("chromedriver", "--port=0")
    port = driver.wait_for(r"started successfully on port (\d+)")[1]
    session = webdriver.Remote(f"http://127.0.0.1:{port}", options=options)
    yield session
    session.quit()
    driver.stop()


@pytest.mark.ci
def test_the_page_asks_for_the_secret_and_then_follows_a_group(cluster, site, browser):
    def wait_for_text(text):
        wait_until(lambda: text in browser.find_element("tag name", "body").text, f"{text!r} on the page")

    def count(selector):
        return browser.execute_script("return document.querySelectorAll(arguments[0]).length", selector)

    cluster.rdv("publish", MARKUP, "x").succeeds()
    hosts = cluster.hosts(3)
    jobs = [start_member(hosts[0], MARKUP, 0, 3)]
    address = f"http://127.0.0.1:{site.http_port}/"
    browser.get(address)
    browser.find_element("id", "secret").send_keys("wrong\n")
    wait_for_text("not this server's secret")
    assert count("section") == 0
    browser.find_element("id", "secret").send_keys(site.uri + "\n")
    wait_for_text("1 of 3 jobs; 2 missing: index 1-2")

    jobs.append(start_member(hosts[2], MARKUP, 2, 3))
    wait_for_text("2 of 3 jobs; 1 missing: index 1")
    wait_for_text(f"2 · {hosts[2].name}")
    lefts = browser.execute_script("return [...document.querySelectorAll('.lane .waiting')].map(b => b.offsetLeft)")
    assert len(lefts) == 2 and lefts[0] < lefts[1]
    jobs.append(start_member(hosts[1], MARKUP, 1, 3))
    for job in jobs:
        job.succeeds()
    wait_for_text("ago: 3 jobs and 6 ranks")

    wait_for_text(MARKUP.replace("\n", r"\u000a"))
    assert count("img") == 0 and browser.title == "rdv"
    fetched = browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert {browser.current_url, *fetched} == {address + name for name in ("", "page.css", "page.js", "status.json")}
    browser.refresh()
    wait_for_text("finished")
    site.stop()
    wait_for_text("does not answer")
