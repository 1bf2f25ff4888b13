"""The page, in a real browser."""

import contextlib
import os
import shutil
import signal
import time

import pytest
from harness import wait_until
from harness.agent import Agent
from harness.launch import start_group, start_hold, start_job, start_step

pytestmark = pytest.mark.ci

MARKUP = '<img src=x onerror="document.title=1">\\\n'


@pytest.fixture
def browser(cluster):
    webdriver = pytest.importorskip("selenium.webdriver")
    if not shutil.which("chromium") or not shutil.which("chromedriver"):
        pytest.skip("Chromium and its driver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.ignore_local_proxy_environment_variables()
    flags = ["headless", "no-first-run", "window-size=1000,900", f"user-data-dir={cluster.folder}/chromium"]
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


def text_of(browser, selector="body"):
    return browser.execute_script("return [...document.querySelectorAll(arguments[0])].map(e => e.innerText)", selector)


def wait_for_text(browser, text):
    wait_until(lambda: text in text_of(browser)[0], f"{text!r} on the page")


def count(browser, selector):
    return len(text_of(browser, selector))


def hint_at(browser, selector, index):
    """Moves the mouse there. The page replaces its elements every second, so this goes by their places."""
    x, y = browser.execute_script(
        """const target = document.querySelectorAll(arguments[0])[arguments[1]];
        target.scrollIntoView({block: "center"});
        const box = target.getBoundingClientRect();
        return [box.x + box.width / 2, box.y + box.height / 2];""",
        selector,
        index,
    )
    mouse = pytest.importorskip("selenium.webdriver.common.actions.action_builder").ActionBuilder(browser, duration=0)
    mouse.pointer_action.move_to_location(int(x), int(y))
    mouse.perform()
    return text_of(browser, "#hint:not([hidden])")[0]


def open_page(cluster, browser):
    """Returns the `rdv web` that serves it."""
    web = cluster.head.start("rdv", "web")
    browser.get(web.wait_for(r"http://\S+")[0])
    wait_for_text(browser, "Live")
    return web


def feed(browser, status):
    """From now on the page gets this status instead of the server's."""
    browser.execute_script("window.fetch = async () => Response.json(arguments[0])", status | {"leases": 999})
    browser.execute_script("document.getElementById('connection').textContent = ''")
    wait_for_text(browser, "999 clients")


def cancel(cluster, jobs):
    cluster.rdv("cancel", "g").succeeds()
    for job in jobs:
        job.wait()


def start_member(host, group, index, jobs):
    return start_job(host, "true", group=group, jobs=jobs, flags=["-n", 2], env={"RDV_INDEX": index})


def test_the_page_asks_for_the_token_and_then_follows_a_group(cluster, browser):
    site = cluster.server("--http", "127.0.0.1:0")
    cluster.rdv("publish", MARKUP, "x").succeeds()
    hosts = cluster.hosts(3)
    jobs = [start_member(hosts[0], MARKUP, 0, 3)]
    address = site.wait_for(r"http://127\.0\.0\.1:\d+/")[0]
    browser.get(address)
    browser.find_element("id", "token").send_keys("ro-0\n")
    wait_for_text(browser, "not this server's token")
    browser.find_element("id", "token").send_keys(site.uri + "\n")
    wait_for_text(browser, "not a read-only token")
    assert count(browser, "section") == 0
    browser.find_element("id", "token").send_keys(cluster.rdv("web", "--token").succeeds().stdout)
    wait_for_text(browser, "1 of 3 jobs; 2 missing: index 1-2")

    jobs.append(start_member(hosts[2], MARKUP, 2, 3))
    wait_for_text(browser, "2 of 3 jobs; 1 missing: index 1")
    assert count(browser, ".lane.missing") == 1
    wait_for_text(browser, f"2 · {hosts[2].name}")
    lefts = browser.execute_script("return [...document.querySelectorAll('.lane .waiting')].map(b => b.offsetLeft)")
    assert len(lefts) == 2 and lefts[0] < lefts[1]
    jobs.append(start_member(hosts[1], MARKUP, 1, 3))
    for job in jobs:
        job.succeeds()
    wait_for_text(browser, "with 3 jobs and 6 ranks")

    wait_for_text(browser, MARKUP.replace("\n", r"\u000a"))
    assert count(browser, "img") == 0 and browser.title == "rdv"
    fetched = browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert {browser.current_url, *fetched} == {address + name for name in ("", "page.css", "page.js", "status.json")}
    browser.refresh()
    wait_for_text(browser, "finished")
    site.stop()
    wait_for_text(browser, "does not answer")


@pytest.mark.parametrize("mark", [MARKUP, pytest.param("", marks=pytest.mark.long)], ids=["markup", "picture"])
@pytest.mark.short_lease
def test_web_shows_256_jobs_with_trouble_first(cluster, browser, mark):
    """Without markup it leaves the picture for docs/reference/monitoring.png in its folder."""
    cluster.server("--lease", 2)
    with contextlib.ExitStack() as stack:
        agent, far_agent = (stack.enter_context(Agent(cluster, name)) for name in ("near", "far"))

        def join(group, jobs, index, via=agent, **policy):
            client = via.client(f"{mark}node{index}", f"{mark}solver")
            job = {
                "ranks": 4,
                "array_index": index,
                "first_index": 0,
                "scheduler": "slurm",
                "scheduler_job": f"{mark}{700 + index}",
            }
            job |= {"mpi": mark + "MPI", "time_left_ms": 4 * 3600_000}
            joining = {"name": mark + group, "jobs": jobs, "job": job, "policy": policy}
            client.send(join_group=joining, waited_ms=20_000 - index**2 * 20_000 // jobs**2)
            return client

        def next_step(client, group_id, after=0):
            assignment = client.call(await_step={"group_id": group_id, "after": after})["assignment"]
            return {"step_id": assignment["plan"]["stepId"], "part": assignment.get("part", 0)}

        def run_once(group, jobs, failure, **policy):
            """The first job is told to end if `failure` says so."""
            clients = [join(group, jobs, index, **policy) for index in range(jobs)]
            group_id = clients[0].reply()["seat"]["groupId"]
            parts = [next_step(client, group_id) for client in clients]
            if failure.get("signal") == signal.SIGTERM:
                notice = f"{mark}JOB 700 ON node0 CANCELLED AT {time.strftime('%FT%T')} DUE TO TIME LIMIT"
                clients[0].call(report_member={"group_id": group_id, "interrupted_by": 15, "notice": notice})
            for client, part in zip(clients, parts, strict=True):
                client.call(report_step={**part, "done": True, **({"failure": failure} if failure else {})})
            return clients, group_id

        (done,), group_id = run_once("done", 1, {})
        done.call(leave_group={"group_id": group_id})
        killed = {"kind": "RANK_KILLED", "rank": 1, "host": mark + "node0"}
        run_once("ice", 2, {**killed, "signal": signal.SIGTERM})
        run_once("land", 2, {**killed, "signal": signal.SIGSEGV}, max_restarts=3)
        for index in set(range(256)) - {17, 200, 201}:
            join("air", 256, index)
        ocean = [join("ocean", 256, index, far_agent if index == 131 else agent) for index in range(256)]
        for client in ocean:
            client.reply()
        submit = ["submit", "--group", mark + "river", "--jobs", 8, "--submit-command", "true {script}", "--", "true"]
        cluster.rdv(*submit).succeeds()

        web = cluster.head.start("rdv", "web")
        address = web.wait_for(r"(http://\S+/)#\S+\n")
        browser.get(address[0].strip())
        wait_for_text(browser, "253 of 256 jobs; 3 missing: index 17,200-201")
        assert browser.current_url == address[1]
        with far_agent.stopped():
            wait_for_text(browser, "1 job is out of contact")
            shown = mark.replace("\n", r"\u000a")
            states = ["ocean running, in trouble", "air gathering", "land running", "river queued", "ice failed"]
            assert text_of(browser, "h2") == [shown + state for state in [*states, "done finished"]]
            assert count(browser, "section.trouble") == 2
            assert "reached its time limit" in text_of(browser, ".cause")[1]
            assert "attempt 1" in (land := text_of(browser, "section")[2]) and "SIGSEGV" in land
            assert "the earliest deadline is in 3h5" in land and "running, 3h5" in land
            assert count(browser, ".map > div") == 512 and count(browser, ".map > .failed") == 1
            assert count(browser, ".lane.missing") == 3 and "index 201" in text_of(browser, ".job")
            assert hint_at(browser, ".map > div", 255).startswith(f"255 · {shown}node255, {shown}solver")
            assert hint_at(browser, ".map > .missing", 0) == "index 17, missing"
            assert "unreachable" in hint_at(browser, ".map > .failed", 0)
            assert count(browser, "img") == 0 and browser.title == "rdv"
            if not mark:
                browser.set_window_size(1000, 1550)
                hint_at(browser, ".map > .failed", 0)
                browser.find_element("tag name", "body").screenshot(str(cluster.folder / "monitoring.png"))
        web.stop()


def test_the_page_shows_the_plan_of_a_queued_group(cluster, browser):
    cluster.server()
    cluster.rdv("submit", "--group", "g", "--nodes", 2, "--submit-command", "true", "--", "true").succeeds()
    web = open_page(cluster, browser)
    wait_for_text(browser, "plan: 2 jobs of 1 host, because --submit-command allows a job only 1 host")
    web.stop()


def test_what_is_live_comes_before_failures(cluster, browser):
    cluster.server()
    early = start_member(cluster.head, "early", 0, 2)
    for name in ("first", "second"):
        assert start_job(cluster.head, "false", group=name).wait() == 1
    start_job(cluster.head, "true", group="done").succeeds()
    cluster.wait_for_jobs("early", 1)
    web = open_page(cluster, browser)
    order = ["early gathering", "second failed", "first failed", "done finished"]
    assert text_of(browser, "h2") == order and count(browser, "section.trouble") == 2

    status = cluster.status()
    feed(browser, status | {"now_ms": status["now_ms"] + 25 * 3600_000})
    assert text_of(browser, "h2") == order and count(browser, "section.trouble") == 0
    early.stop()
    web.stop()


def rows_of(browser):
    return [row.split("\t") for row in text_of(browser, "tr:has(td)")]


def test_attempts_that_failed_alike_share_a_row(cluster, browser):
    cluster.server()
    script = """case $RDV_RESTART_COUNT in 4) exit 4;; 20) exec sleep 600;; esac
        [ $((RDV_RESTART_COUNT % 2)) = $RDV_INDEX ] && exit 3; exec sleep 600"""
    jobs = start_group(cluster.hosts(2), "sh", "-c", script, flags=["--max-restarts", 60, "--restart-pause", 0])
    web = open_page(cluster, browser)
    wait_until(lambda: ["attempt 21", "sh", "2", "running"] in [row[:4] for row in rows_of(browser)], "attempt 21")
    _, alike, other = rows_of(browser)
    assert alike[:4] == ["attempts 1-4,6-20", "sh", "2", "failed 19 times"]
    assert alike[5].startswith("the last: rank 1 on ") and alike[5].endswith("exited with status 3")
    assert other[0] == "attempt 5" and other[5].endswith("exited with status 4")
    cancel(cluster, jobs)
    web.stop()


def wait_for_hosts(browser, states, bar):
    """Until the jobs' rows have these states, and each bar of a seated job ends in the class `bar`."""
    script = """return [...document.querySelectorAll(".job + .lane")].map(
        lane => [lane.nextSibling.innerText, lane.lastChild?.className])"""
    expected = sorted([state, {"spare": "waiting", "interrupted": "failed"}.get(state, bar)] for state in states)
    wait_until(lambda: sorted(browser.execute_script(script)) == expected, f"rows that end in {expected}")


def test_the_hosts_of_a_held_group_look_busy_only_while_they_are(cluster, browser):
    cluster.server()
    jobs = [start_hold(host, jobs=2, slots=2) for host in cluster.hosts(2)]
    web = open_page(cluster, browser)
    wait_for_hosts(browser, ["idle"] * 2, "idle")
    assert text_of(browser, "h2") == ["g idle"] and count(browser, ".lane > .running") == 0

    steps = [start_step(cluster.head, "-n", 2, "sleep", 600)]
    wait_for_hosts(browser, ["idle", "running"], "may be idle")
    assert text_of(browser, "h2") == ["g running"]
    steps.append(start_step(cluster.head, "-n", 2, "sleep", 600))
    wait_for_hosts(browser, ["running"] * 2, "running")
    steps.pop().stop()
    wait_for_hosts(browser, ["idle", "running"], "may be idle")
    assert [row[0] for row in rows_of(browser)] == ["step 1", "step 2"]
    steps.pop().stop()
    wait_for_hosts(browser, ["idle"] * 2, "idle")
    assert count(browser, ".job + .lane > .running") == 2

    status = cluster.status()
    del status["groups"][0]["steps"][0]
    feed(browser, status)
    assert count(browser, ".lane > .unknown") == 2
    cancel(cluster, jobs)
    web.stop()


def test_spares_and_hosts_that_wait_for_a_restart_do_not_look_busy(cluster, browser):
    cluster.server()
    flags = ["--max-restarts", 3, "--spares", 1]
    jobs = [start_job(host, "sleep", 600, jobs=2, flags=flags) for host in cluster.hosts(2)]
    cluster.wait_for_jobs("g", 2)
    spare = start_job(cluster.host(), "sleep", 600, jobs=2, flags=flags)
    web = open_page(cluster, browser)
    wait_for_hosts(browser, ["running", "running", "spare"], "running")
    spare.stop()
    jobs.pop().stop()
    wait_for_hosts(browser, ["idle", "interrupted"], "idle")
    assert text_of(browser, "h2") == ["g idle, in trouble"]
    cancel(cluster, jobs)
    web.stop()


def test_the_page_shows_silence_and_losses(cluster, browser):
    cluster.server()
    job = start_job(cluster.head, "sleep", 600, flags=["--max-restarts", 3])
    web = open_page(cluster, browser)
    wait_for_hosts(browser, ["running"], "running")
    assert rows_of(browser) == []

    status = cluster.status()
    (group,) = status["groups"]
    (step,) = group["steps"]
    step |= {"silent_ms": 725_000, "losses": [MARKUP, *(f"rank {rank}" for rank in range(9))]}
    feed(browser, status)
    shown = MARKUP.replace("\n", r"\u000a")
    (row,) = rows_of(browser)
    assert row[3] == "running, silent for 12m"
    assert row[5].startswith(f"lost: {shown}; rank 0; ") and row[5].endswith("rank 6; and 2 more")
    assert count(browser, "img") == 0

    step |= {"state": "failed", "activity": "failed", "ended_ms": status["now_ms"], "silent_ms": None, "losses": []}
    step["cause"] = {"kind": "stalled", "host": None, "signal": None, "exit_status": 1, "text": MARKUP}
    feed(browser, status | {"now_ms": status["now_ms"] + 1000})
    wait_for_hosts(browser, ["running"], "idle")
    assert rows_of(browser)[0][5] == shown and count(browser, "img") == 0
    cancel(cluster, [job])
    web.stop()
