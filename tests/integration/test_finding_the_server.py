"""Addresses and URI files, as real clusters and real people have them."""

import contextlib
import ipaddress
import os
import select
import socket

import pytest
from harness.process import PATIENCE


def serving(cluster, *flags, **options):
    server = cluster.server(*flags, **options)
    server.host.run("rdv", "publish", "port", "found").succeeds()
    return server


def expect_found(host, **env):
    assert host.run("rdv", "lookup", "port", "--timeout", 30, env=env).succeeds().stdout == "found\n"


def advertised(server):
    return [ipaddress.ip_address(address.rpartition(":")[0].strip("[]")) for address in server.addresses]


def test_clients_of_either_family_reach_a_server_that_has_both(cluster):
    host = cluster.host(ipv6=True)
    server = serving(cluster, host=host)
    assert {host.address, host.address6} <= {str(address) for address in advertised(server)}
    assert not any(address.is_link_local for address in advertised(server))
    expect_found(cluster.host())
    expect_found(cluster.host(ipv4=False, ipv6=True))


def test_a_server_listens_on_ipv6_alone(cluster):
    host = cluster.host(ipv4=False, ipv6=True)
    server = serving(cluster, "--listen", f"[{host.address6}]:0", host=host)
    assert server.addresses == [f"[{host.address6}]:{server.port}"]
    expect_found(cluster.host(ipv6=True))
    assert "[" not in server.uri, "a shell would read brackets as a pattern"


@pytest.mark.needs_hosts
def test_a_host_name_that_maps_to_loopback_does_no_harm(cluster):
    host = cluster.host()
    host.etc_hosts.write_text(f"127.0.0.1 localhost\n127.0.1.1 {host.name}\n")
    assert "127.0.1.1" not in serving(cluster, host=host).uri
    expect_found(cluster.host())


@pytest.mark.needs_hosts
def test_a_server_on_a_host_without_a_network_serves_that_host(cluster):
    host = cluster.host(ipv4=False)
    serving(cluster, host=host)
    expect_found(host)


@pytest.mark.needs_hosts
def test_interface_and_advertise_choose_the_addresses(cluster):
    host = cluster.host()
    script = "ip link add fabric0 up type veth peer name fabric1 && ip link set fabric1 up"
    host.run("sh", "-c", script + " && ip address add 10.78.0.1/24 dev fabric0").succeeds()

    def addresses(name, *flags):
        server = cluster.server(*flags, host=host, uri_file=cluster.folder / name)
        return sorted(str(address) for address in advertised(server) if not address.is_loopback)

    assert addresses("all") == [host.address, "10.78.0.1"]
    assert addresses("one", "--interface", "fabric0") == ["10.78.0.1"]
    assert addresses("named", "--advertise", host.address) == [host.address]
    host.run("rdv-server", "-r", "uri", "--interface", "absent0").fails("absent0")


@pytest.mark.needs_hosts
def test_a_silent_a_closed_and_a_strangers_address_come_before_the_right_one(cluster):
    silent, closed = cluster.hosts(2)
    silent.cut_off()
    stranger = cluster.server(uri_file=cluster.folder / "other")
    server = serving(cluster)
    uri = server.uri_at(f"{silent.address}:7000", f"{closed.address}:7000", stranger.addresses[0], *server.addresses)
    expect_found(cluster.host(), RDV_URI=uri)


def relay(one, other):
    """Until either side closes."""
    with contextlib.suppress(ConnectionError):
        while readable := select.select([one, other], [], [], PATIENCE)[0]:
            if not (data := readable[0].recv(65536)):
                return
            (other if readable[0] is one else one).sendall(data)


def test_a_server_that_answers_only_after_the_client_has_complained_is_reached(cluster):
    server = serving(cluster)
    with socket.create_server((cluster.head.address, 0)) as backlog:
        backlog.settimeout(PATIENCE)
        uri = server.uri_at(f"{cluster.head.address}:{backlog.getsockname()[1]}")
        caller = cluster.head.start("rdv", "lookup", "port", "--uri", uri)
        with (
            backlog.accept()[0] as oldest,
            socket.create_connection((cluster.head.address, server.port)) as served,
        ):
            caller.wait_for("waiting for the server to answer")
            relay(oldest, served)
            assert caller.succeeds().stdout == "found\n"


def test_proxy_variables_are_ignored(cluster):
    serving(cluster)
    with socket.create_server((cluster.head.address, 0)) as proxy:
        url = f"http://{cluster.head.address}:{proxy.getsockname()[1]}"
        expect_found(cluster.host(), **dict.fromkeys(["grpc_proxy", "http_proxy", "https_proxy", "HTTPS_PROXY"], url))
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


def test_uri_files_work_as_people_save_them(cluster):
    uri = serving(cluster).uri
    copy = cluster.folder / "my jobs" / "the uri.txt"
    copy.parent.mkdir()
    for text in (uri, f"{uri}\r\n", f"\ufeff{uri}\r\n", f"\n\n  {uri}\t\n\n", f'"{uri}"\n', f" '{uri}' "):
        copy.write_bytes(text.encode())
        expect_found(cluster.head, RDV_URI=copy)
    copy.write_bytes(f"{uri}\r\n".encode("utf-16"))
    expect_found(cluster.head, RDV_URI=f"file:{copy}")


def test_a_server_writes_to_a_path_with_spaces(cluster):
    cluster.env["RDV_URI"] = path = cluster.folder / "my jobs" / "the uri"
    path.parent.mkdir()
    serving(cluster, uri_file=path)
    expect_found(cluster.head)


@pytest.mark.parametrize("written", [0, 3, 15, -1], ids=lambda count: f"{count} bytes")
def test_an_empty_or_half_written_file_is_waited_on(cluster, written):
    uri = serving(cluster).uri
    copy = cluster.folder / "copy"
    copy.write_text(uri[:written])
    waiter = cluster.head.start("rdv", "lookup", "port", "--uri", copy)
    waiter.wait_for("waiting for .*copy")
    with copy.open("a") as file:
        file.write(uri[written:])
    assert waiter.succeeds().stdout == "found\n"


@pytest.mark.parametrize("port_is_taken", [False, True], ids=["closed port", "another server's port"])
def test_a_stale_file_is_read_again(cluster, port_is_taken):
    old = cluster.server("--state", "none")
    old.kill()
    if port_is_taken:
        cluster.server("--listen", old.addresses[0], uri_file=cluster.folder / "other")
    waiter = cluster.head.start("rdv", "lookup", "--wait", "port")
    waiter.wait_for(str(old.port))
    serving(cluster, "--state", "none")
    assert waiter.succeeds().stdout == "found\n"


def test_an_ompi_server_uri_is_recognised(cluster):
    uri = "1234567168.0;tcp://127.0.0.1:40123"
    cluster.uri_file.write_text(uri + "\n")
    cluster.rdv("lookup", "port").fails("ompi-server", status=1)
    cluster.rdv("lookup", "port", "--uri", uri).fails("ompi-server")


def test_a_pipe_without_a_writer_does_not_hold_up_the_timeout(cluster):
    server = cluster.server()
    pipe = cluster.folder / "pipe"
    os.mkfifo(pipe)
    cluster.rdv("status", "--uri", pipe, "--timeout", 0.1).fails("timed out")
    waiter = cluster.head.start("rdv", "publish", "port", "x", "--uri", pipe)
    waiter.wait_for("waiting")
    pipe.write_text(server.uri + "\n")
    waiter.succeeds()


def test_a_path_counts_as_typed(cluster):
    path = cluster.folder / "run\u00a07 "
    cluster.server(uri_file=path)
    cluster.rdv("publish", "port", "x", "--uri", path, "--timeout", 30).succeeds()
