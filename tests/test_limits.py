"""The server keeps to the limits in docs/reference/protocol.md, while a mount keeps working."""

import os
import random
import re
import resource
import select
import socket
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from support import wire, workloads
from support.commands import refusal, run
from support.rpc import LAST_FRAGMENT, Connection, Denied, NotExecuted, Payload, u32
from support.waiting import wait_until
from support.workloads import Workload

MIB = 1 << 20
STRANGERS_GROWTH_MAX = 512 * MIB
STRANGERS_PER_ADDRESS = 256
STRANGER_LIFETIME_S = 30
CONNECTIONS_PER_PRINCIPAL = 256
USER_SILENCE_S = 300
NFS4ERR_STALE_CLIENTID, NFS4ERR_BADSESSION = 10022, 10052


def memory_of(pid, field):
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", status)[1])


def sockets_of(pid):
    count = 0
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):
            count += os.readlink(link).startswith("socket:")
    return count


def is_closed(connection):
    watch = select.poll()
    watch.register(connection, select.POLLRDHUP)
    return bool(watch.poll(0))


def record(message):
    return u32(LAST_FRAGMENT | len(message)) + message


@pytest.fixture
def connect(cleanup):
    """connect(server, number) comes from one of several loopback addresses."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))

    def make(server, number=0):
        source = (f"127.0.0.{2 + number % 8}", 0)
        return cleanup.enter_context(
            socket.create_connection((server.host, server.port), 20, source)
        )

    return make


def sample_calls(server, cleanup):
    """Give well-formed calls of every flavour, to be spoiled."""
    ops = [*wire.walk("rtnfs"), wire.getattrs(), wire.write(0, Payload(bytes(100))), wire.readdir()]
    discovery = [wire.putrootfh(), wire.secinfo("rtnfs"), *wire.walk("rtnfs"), wire.getfh()]
    calls = []
    for sec in ("sys", "krb5p", "krb5rt"):
        connection = Connection(server.host, server.port, sec, server.users["alice"].profile)
        cleanup.callback(connection.close)
        calls += [connection.encode(wire.encode_compound(*c)) for c in ((ops, 2), (discovery, 0))]
        calls += [connection.encode(procedure=0), connection.encode_init(bytes(range(200)))]
    return [bytes(call) for call in calls]


def malformed(chance, samples):
    message = bytearray(chance.choice(samples))
    kind = chance.randrange(6)
    if kind == 0:
        return chance.randbytes(chance.randrange(1, 2000))
    if kind == 1:
        return record(chance.randbytes(chance.randrange(1, 2000)))
    if kind == 2:
        return record(message[: chance.randrange(1, len(message))])
    for _ in range(chance.randrange(1, 4)):
        at = chance.randrange(0, len(message), 4)
        message[at : at + 4] = u32(chance.choice([0, 1, 2, 3, 400, 1 << 20, 2**31, 2**32 - 1]))
    return record(message)


def test_a_crowd_of_strangers_neither_swells_nor_starves_the_server(
    closed_server, make_volume, mount, connect, cleanup, scratch, long
):
    chance = random.Random(5)
    pid = closed_server.pids()["nfs"]
    volume = make_volume(server=closed_server)
    mounted = mount(volume)
    samples = sample_calls(closed_server, cleanup)
    copier = Workload(workloads.copy, mounted, scratch / "rounds", 0.05)
    cleanup.callback(copier.kill)
    copier.await_round()
    memory, sockets, log = memory_of(pid, "VmHWM"), sockets_of(pid), closed_server.log()

    openings = [
        b"",  # idle
        b"\x80\0",  # half a record mark
        u32(LAST_FRAGMENT | 1000),  # a record that comes a byte at a time
        u32(LAST_FRAGMENT | 4 * MIB) + bytes(4 * MIB - 1000),  # the same, nearly full
        record(samples[2]) * 30_000,  # calls whose replies are never read
    ]
    kinds = chance.choices(openings, [30, 10, 40, 19, 1], k=1000)
    crowd = [connect(closed_server, number) for number in range(len(kinds))]
    for member, opening in zip(crowd, kinds, strict=True):
        with suppress(ConnectionError):
            member.sendall(opening)
    copier.await_round()
    assert sum(not is_closed(member) for member in crowd) > 750

    for number in range(50_000 if long else 500):
        with connect(closed_server, number) as stranger, suppress(OSError):
            stranger.sendall(malformed(chance, samples))
            stranger.shutdown(socket.SHUT_WR)
            stranger.recv(1)
        if kinds[number % 1000] in openings[2:4]:
            with suppress(ConnectionError):
                crowd[number % 1000].send(b"\0")
        if number % 250 == 0:
            copier.await_round()
    assert mount(volume).path.joinpath("copy").is_dir()
    copier.stop()
    assert mounted.status()["reconnects"] == 0

    growth = memory_of(pid, "VmHWM") - memory
    print(f"grew by {growth // MIB} MiB from {memory // MIB}")
    # ASan keeps 256 MiB of what has been freed, and pads and shadows the rest.
    is_sanitized = "libasan" in Path(f"/proc/{pid}/maps").read_text()
    assert growth < STRANGERS_GROWTH_MAX * (3 if is_sanitized else 1)
    news = closed_server.log()[len(log) :].splitlines()
    assert len(news) < 10, "strangers can fill the log"
    if long:
        wait_until(lambda: all(map(is_closed, crowd)), STRANGER_LIFETIME_S + 5)
    for member in crowd:
        member.close()
    wait_until(lambda: sockets_of(pid) <= sockets + 2, what="the server to close its ends")


@pytest.mark.parametrize("handle", [b"", b"short"])
def test_a_krb5p_call_with_a_cut_handle_is_denied(server, handle):
    with wire.Client(server, sec="krb5p") as client:
        own, client.rpc.handle = client.rpc.handle, handle
        with pytest.raises(Denied):
            client.rpc.run(client.rpc.encode(procedure=0))
        client.rpc.handle = own


def test_one_address_displaces_only_its_own_connections(server, connect):
    neighbour = connect(server, 1)
    crowd = [connect(server, 0) for _ in range(STRANGERS_PER_ADDRESS + 20)]
    wait_until(lambda: sum(map(is_closed, crowd)) == 20)
    assert not is_closed(neighbour)


def test_a_user_has_only_so_many_connections_and_so_much_time(closed_server, connect, long):
    own = []
    with wire.Client(closed_server) as client:
        for number in range(CONNECTIONS_PER_PRINCIPAL + 2):
            first, client.rpc.socket = client.rpc.socket, connect(closed_server, number)
            own.append(first)
            client.rpc.run(client.rpc.encode(procedure=0))
        wait_until(lambda: all(map(is_closed, own[:3])))
        assert not any(map(is_closed, own[3:]))
    if long:
        idle, slow = own[-2:]
        began = time.monotonic()
        slow.sendall(u32(LAST_FRAGMENT | MIB))

        def trickle():
            with suppress(ConnectionError):
                slow.send(b"\0")
            return is_closed(slow) and is_closed(idle)

        wait_until(trickle, USER_SILENCE_S + 10)
        assert time.monotonic() - began > USER_SILENCE_S - 10
    own[0].close()


def test_a_user_who_reads_no_replies_is_cut_off(server):
    pid = server.pids()["nfs"]
    name = f"large{random.randbytes(8).hex()}"
    (server.plain / name).write_bytes(bytes(MIB))
    with wire.Client(server, sec="sys") as client:
        ends = f"sport = :{server.port} and dport = :{client.rpc.socket.getsockname()[1]}"

        def is_held():
            return f"pid={pid}," in run("ss", "-Htnp", ends).stdout

        assert is_held()
        ops = [wire.putfh(client.handle(f"plain/{name}")), wire.read(0, MIB)]
        with suppress(ConnectionError):
            for _ in range(400):
                client.rpc.send(client.rpc.encode(wire.encode_compound(ops, 0)))
        wait_until(lambda: not is_held(), what="the server to close its end")


def test_a_server_with_no_ordinary_export_keeps_nothing_for_a_stranger(closed_server, scratch):
    with pytest.raises(NotExecuted):
        wire.Client(closed_server, sec="sys")
    with closing(Connection(closed_server.host, closed_server.port, "sys")) as stranger:
        ops = [wire.putrootfh(), wire.secinfo("rtnfs")]
        results = stranger.run(stranger.encode(wire.encode_compound(ops, 0)))
        assert len(wire.decode_compound(ops, results).results[1]) == 1
    share, port = f"{closed_server.host}:/plain", closed_server.port
    line = refusal("mount", share, scratch, "-o", f"plain,sec=sys,port={port}", code=7)
    assert "check sec=" in line


@pytest.mark.parametrize(("user", "sec"), [("bob", "krb5rt"), ("alice", "sys")])
def test_a_session_is_for_the_principal_who_made_it(server, user, sec):
    with wire.Client(server) as owner, wire.Client(server, user, sec) as other:
        own, owner.rpc = owner.rpc, other.rpc
        assert owner.status(wire.putrootfh()) == NFS4ERR_BADSESSION
        assert owner.destroy() == [NFS4ERR_BADSESSION, NFS4ERR_STALE_CLIENTID]
        owner.rpc = own
        owner.run(wire.putrootfh())
