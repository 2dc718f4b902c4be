"""The server's end of rt-privacy, driven by an independent client."""

import os
import socket
from dataclasses import replace

import pytest

from support import rpc, wire
from support.rpc import LAST_FRAGMENT, Denied, NotExecuted, opaque, u32
from support.wire import Client, Status, putfh, read, readdir, walk, write

FLAVORS = ("krb5rt", "krb5p", "sys")
KERBEROS = bytes.fromhex("2a864886f712010202")
RT_PRIVACY_ONLY = [(rpc.RPCSEC_GSS, KERBEROS, 5)]


@pytest.fixture
def connect(server, cleanup):
    return lambda *arguments, **options: cleanup.enter_context(
        Client(server, *arguments, **options)
    )


@pytest.fixture
def client(connect):
    return connect()


@pytest.fixture
def stored(server):
    """An empty file in /plain, which accepts rt-privacy and shows what was executed."""
    path = server.plain / os.urandom(8).hex()
    path.touch()
    path.chmod(0o666)
    return path


def at(stored):
    return walk(f"/plain/{stored.name}")


def flip(data, index):
    changed = bytearray(data)
    changed[index] ^= 1
    return bytes(changed)


def denial(connection, call):
    with pytest.raises(Denied) as caught:
        connection.run(call)
    return caught.value.status


def ping(connection, **options):
    assert connection.run(connection.encode(procedure=0, **options)).rest() == b""


@pytest.mark.parametrize("sec", FLAVORS)
def test_payloads_of_every_alignment_come_back(connect, stored, sec):
    client = connect(sec=sec)
    for size in (0, 1, 2, 3, 4, 4097, (1 << 20) + 1):
        first, second = os.urandom(size), os.urandom(5)
        client.run(*at(stored), write(0, first), write(size, second))
        assert stored.read_bytes() == first + second
        results = client.run(*at(stored), read(0, size), read(size, 9), read(size + 5, 9))
        assert results[-3:] == [first, second, b""]


@pytest.mark.parametrize("chunks", [True, False])
def test_only_allowed_payloads_leave_the_wrap(client, stored, chunks):
    data = os.urandom(4096)
    pending = client.send(*at(stored), write(0, data), chunks=chunks)
    assert client.wait(pending).status == Status.OK
    assert (data in bytes(pending.call)) == chunks
    *_, names, _, got = client.run(
        *walk("/plain"), readdir(), wire.lookup(stored.name), read(0, 4096), chunks=chunks
    )
    assert got == data and stored.name in names
    assert (data in client.rpc.last_reply) == chunks
    assert stored.name.encode() not in bytes(pending.call) + client.rpc.last_reply


CHANGES = {
    "chunk": lambda call: replace(call, tail=flip(call.tail, 100)),
    "chunk padding": lambda call: replace(call, tail=flip(call.tail, -1)),
    "chunks swapped": lambda call: replace(call, tail=call.tail[4096:] + call.tail[:4096]),
    "chunk cut": lambda call: replace(call, tail=call.tail[:-4]),
    "chunks missing": lambda call: replace(call, tail=b""),
    "bytes added": lambda call: replace(call, tail=call.tail + bytes(4)),
    "wrap": lambda call: replace(call, body=flip(call.body, 60)),
    "wrap cut": lambda call: replace(call, body=call.body[:40], tail=b""),
    "wrap empty": lambda call: replace(call, body=u32(0)),
    "no body": lambda call: replace(call, body=b"", tail=b""),
    "signature": lambda call: replace(call, verifier=flip(call.verifier, -1)),
    "no signature": lambda call: replace(call, verifier=u32(0, 0)),
    "handle": lambda call: replace(call, header=flip(call.header, -1)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_call_is_not_executed(client, stored, change):
    first, second = os.urandom(4096), os.urandom(4095)
    pending = client.prepare(*at(stored), write(0, first), write(4096, second))
    assert denial(client.rpc, CHANGES[change](pending.call)) == rpc.CREDPROBLEM
    assert stored.read_bytes() == b""
    assert client.wait(client.resend(pending)).status == Status.OK
    assert stored.read_bytes() == first + second


def test_a_body_cannot_move_to_another_call(client, stored):
    other = client.prepare(*at(stored), write(0, b"data")).call
    call = replace(client.rpc.encode(), body=other.body, tail=other.tail)
    assert denial(client.rpc, call) == rpc.CREDPROBLEM
    assert stored.read_bytes() == b""


def test_a_body_must_be_encrypted(client):
    call = client.rpc.encode(procedure=0)
    signed_only = client.rpc.context.wrap(u32(call.sequence, 0, 0), False).message
    assert denial(client.rpc, replace(call, body=opaque(signed_only))) == rpc.CREDPROBLEM


def test_a_replayed_call_is_not_executed(client, stored):
    # NFSv4.0 has no session, so nothing but the replay window stands in the way.
    ops = [*at(stored), write(0, b"old")]
    call = client.rpc.encode(wire.encode_compound(ops, minor_version=0))
    assert wire.decode_compound(ops, client.rpc.run(call)).status == Status.OK
    client.run(*at(stored), write(0, b"new"))
    for _ in range(2):
        client.rpc.send(call)
        for _ in range(20):
            assert client.run(*at(stored), read(0, 9))[-1] == b"new"
        assert not client.rpc.unclaimed
        client.rpc.reconnect()


def test_calls_may_overtake_each_other_within_the_window(client):
    connection = client.rpc
    late, too_late = 10001, 10000
    ping(connection, sequence=too_late + connection.window)
    connection.send(connection.encode(procedure=0, sequence=too_late))
    calls = [connection.encode(procedure=0, sequence=late + i) for i in reversed(range(256))]
    for call in calls:
        connection.send(call)
    for call in calls:
        connection.wait(call)
    assert not connection.unclaimed
    connection.sequences = iter(range(20000, 30000))


def test_a_wrongly_signed_call_leaves_the_context_alone(client):
    for options in ({"sequence": 1 << 30}, {"sequence": 1 << 31}, {"control": rpc.DESTROY}):
        call = CHANGES["signature"](client.rpc.encode(procedure=0, **options))
        assert denial(client.rpc, call) == rpc.CREDPROBLEM
        ping(client.rpc)


@pytest.fixture
def connection(server, cleanup):
    connection = rpc.Connection(server.host, server.port, "krb5rt", server.users["bob"].profile)
    cleanup.callback(connection.close)
    return connection


def test_a_destroyed_context_is_gone(connection):
    call = connection.encode(procedure=0, control=rpc.DESTROY)
    connection.send(call)
    connection.accepted(call)
    assert denial(connection, connection.encode(procedure=0)) == rpc.CREDPROBLEM


def test_a_context_ends_with_its_sequence_numbers(connection):
    ping(connection, sequence=(1 << 31) - 1)
    assert denial(connection, connection.encode(procedure=0, sequence=1 << 31)) == rpc.CTXPROBLEM


def test_one_principal_cannot_fill_the_table(server, client, connection):
    # The displaced one is the least recently used of bob's own; alice's is older still.
    tokens = rpc.start_contexts(server.users["bob"].profile, server.host, 512)
    for _, token in tokens:
        call = connection.encode_init(token)
        connection.send(call)
        assert len(connection.accepted(call)[1].opaque()) == 16
    assert denial(connection, connection.encode(procedure=0)) == rpc.CREDPROBLEM
    ping(client.rpc)


def test_a_bad_token_makes_no_context(connection):
    call = connection.encode_init(bytes(range(200)))
    connection.send(call)
    _, results = connection.accepted(call)
    assert results.opaque() == b"" and results.u32() >> 16
    assert denial(connection, connection.encode_init(bytes(65537))) == rpc.REJECTEDCRED


def test_malformed_arguments_are_not_executed(client, stored):
    parts = wire.encode_compound([*at(stored), write(0, b"data")], minor_version=0)
    for bad in ([*parts, u32(0)], parts[:-1], [*parts[:-1], u32(4096)]):
        with pytest.raises(NotExecuted) as caught:
            client.rpc.run(client.rpc.encode(bad))
        assert caught.value.status == rpc.GARBAGE_ARGS
    assert stored.read_bytes() == b""


def test_a_call_may_come_in_fragments_with_their_marks_split(client, stored):
    data = os.urandom(9000)
    pending = client.prepare(*at(stored), write(0, data))
    message = bytes(pending.call)
    for start in range(0, len(message), 1001):
        fragment = message[start : start + 1001]
        last = LAST_FRAGMENT if start + 1001 >= len(message) else 0
        for byte in u32(last | len(fragment)):
            client.rpc.socket.sendall(bytes([byte]))
        client.rpc.socket.sendall(fragment)
    assert client.wait(pending).status == Status.OK
    assert stored.read_bytes() == data


OVERSIZED = {
    "one byte over": u32(LAST_FRAGMENT | rpc.MESSAGE_MAX + 1),
    "2 GiB": u32(0xFFFFFFFF),
    "over in sum": u32(1000) + bytes(1000) + u32(rpc.MESSAGE_MAX - 999),
    "too many fragments": (u32(1) + b"x") * 1024 + u32(1),
    "cut header": u32(LAST_FRAGMENT | 12) + u32(1, 0, 2),
}


@pytest.mark.parametrize("kind", OVERSIZED)
def test_a_bad_record_ends_only_its_connection(server, client, kind):
    with socket.create_connection((server.host, server.port), timeout=10) as other:
        other.sendall(OVERSIZED[kind])
        assert other.recv(1) == b""
    ping(client.rpc)


def test_the_largest_call_is_served_and_a_larger_reply_refused(client, stored):
    size = rpc.MESSAGE_MAX - len(bytes(client.prepare(*at(stored), write(0, b"")).call))
    pending = client.send(*at(stored), write(0, bytes(size)))
    assert len(bytes(pending.call)) == rpc.MESSAGE_MAX
    written = client.wait(pending).results[-1]
    assert written in (rpc.MESSAGE_MAX - 65536, size)  # only Ganesha 4.3 stops at MaxWrite
    assert stored.stat().st_size == written
    with pytest.raises(NotExecuted) as caught:
        client.call(*at(stored), read(0, size), read(0, 65536))
    assert caught.value.status == rpc.SYSTEM_ERR
    ping(client.rpc)


def test_unfinished_records_hold_no_threads(server, client, cleanup):
    # More than Ganesha has workers.
    for index in range(300):
        other = cleanup.enter_context(socket.create_connection((server.host, server.port)))
        other.sendall(u32(LAST_FRAGMENT | 100, 1)[: 2 if index % 20 else 8])
    for _ in range(20):
        ping(client.rpc)


@pytest.mark.parametrize("sec", FLAVORS)
def test_secinfo_lists_the_service(connect, sec):
    client = connect(sec=sec)
    assert client.run(*walk("/"), wire.secinfo("rtnfs"))[-1] == RT_PRIVACY_ONLY
    plain = client.run(*walk("/"), wire.secinfo("plain"))[-1]
    assert plain == [(rpc.RPCSEC_GSS, KERBEROS, 3), rpc.AUTH_SYS]


def test_secinfo_no_name_lists_the_service(client):
    assert client.run(*walk("/rtnfs"), wire.secinfo_no_name())[-1] == RT_PRIVACY_ONLY


@pytest.mark.parametrize("sec", ["krb5p", "sys"])
def test_other_flavors_are_refused(client, connect, sec):
    other = connect(sec=sec)
    assert other.status(*walk("/rtnfs")) == Status.WRONGSEC
    assert other.status(putfh(client.handle("/rtnfs"))) == Status.WRONGSEC
    assert other.status(*walk("/plain"), putfh(client.handle("/rtnfs"))) == Status.WRONGSEC


@pytest.mark.parametrize("sec", FLAVORS)
def test_a_retried_read_or_readdir_is_not_served_from_the_cache(connect, stored, sec):
    client = connect(sec=sec)
    stored.write_bytes(b"data")
    for ops in ([*walk("/plain"), readdir()], [*at(stored), read(0, 4)]):
        pending = client.send(*ops, cache=True)
        expected = client.wait(pending).results
        assert client.wait(client.resend(pending)).status == Status.RETRY_UNCACHED_REP
        assert client.run(*ops) == expected


def test_a_retried_nfs40_readdir_is_not_served_from_the_cache(connect, stored):
    connection = connect(sec="sys").rpc
    ops = [*walk("/plain"), wire.create(f"{stored.name}.d"), *walk("/plain"), readdir()]
    call = connection.encode(wire.encode_compound(ops, minor_version=0))
    statuses = [wire.decode_compound(ops, connection.run(call)).status for _ in range(2)]
    assert statuses == [Status.OK, Status.EXIST]


def test_a_retried_change_is_served_from_the_cache(client, stored):
    pending = client.send(*walk("/plain"), wire.create(f"{stored.name}.d"), cache=True)
    assert client.wait(pending).status == Status.OK
    assert client.wait(client.resend(pending)).status == Status.OK


@pytest.mark.parametrize("sec", ["krb5rt", "krb5p"])
def test_principals_have_the_ids_in_the_table(server, connect, sec):
    client, name = connect("bob", sec), os.urandom(8).hex()
    client.run(*walk("/plain"), wire.open_file(name, wire.GUARDED, mode=0o600), wire.close())
    status = (server.plain / name).stat()
    assert (status.st_uid, status.st_gid) == (client.user.uid, client.user.gid)
    assert connect("alice", sec).status(*walk(f"/plain/{name}"), read(0, 1)) == Status.ACCESS


def test_a_principal_outside_the_table_is_refused(server, connect, cleanup):
    user = server.add_user(f"leaver{os.getpid()}")
    client = connect(user.name, "krb5p")
    connection = rpc.Connection(server.host, server.port, "krb5rt", user.profile)
    cleanup.callback(connection.close)
    table = server.dir / "users"
    kept = [line for line in table.read_text().splitlines() if user.principal not in line]
    # As an editor on Windows might leave it.
    edited = table.with_suffix(".new")
    edited.write_text("\ufeff" + " \r\n\r\n".join(kept))
    edited.replace(table)
    assert denial(connection, connection.encode(procedure=0)) == rpc.CTXPROBLEM
    assert client.status(*walk("/plain")) == Status.ACCESS
    with pytest.raises(Denied) as caught:
        connect(user.name)
    assert caught.value.status == rpc.TOOWEAK
    for name in ("alice", "carol"):
        assert connect(name).status(*walk("/plain")) == Status.OK
    edited.write_text("\n".join(kept) + "\n")
    edited.replace(table)
