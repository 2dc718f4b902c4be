"""The RPC client against a real server and KDC, through rpcsec_gss/client_driver.c."""

import os
import socket
import time

import pytest

from support import rpc
from support.commands import BUILD, run
from support.waiting import wait_until

DRIVER = BUILD / "rpcsec_gss" / "client_driver"
THREADS = 3
KERBEROS, UNREACHABLE, DENIED = 4, 5, 7


def drive(server, sec="krb5rt", calls=1, size=100, via=None, profile=None, **options):
    """Return the driver's result, and what it left in its file."""
    path = server.plain / os.urandom(8).hex()
    path.touch()
    path.chmod(0o666)
    profile = profile or server.users["alice"].profile
    result = run(
        DRIVER, server.host, (via or server).port, sec, profile, path.name, calls, size, **options
    )
    stored = path.read_bytes()
    path.unlink()
    return result, stored


def complaint(server, code, **options):
    (line,) = drive(server, code=code, **options)[0].stderr.splitlines()
    return line


@pytest.mark.tsan
@pytest.mark.parametrize("sec", ["krb5rt", "krb5p", "sys"])
@pytest.mark.parametrize(("calls", "size"), [(700, 101), (2, 1 << 20), (1, 0)])
def test_many_calls_in_flight(server, sec, calls, size):
    total = THREADS * calls * size
    assert drive(server, sec, calls, size)[1] == (bytes(range(251)) * (total // 251 + 1))[:total]


@pytest.mark.parametrize("sec", ["krb5rt", "krb5p"])
def test_payloads_pass_verbatim_only_under_rt_privacy(server, make_proxy, sec):
    proxy = make_proxy(server)
    _, stored = drive(server, sec, size=4096, via=proxy)
    for direction in (proxy.sent, proxy.received):
        assert (stored[:4096] in direction) == (sec == "krb5rt")
        assert b"plain" not in direction


@pytest.mark.parametrize("sec", ["krb5rt", "krb5p", "sys"])
def test_an_oversized_call_is_not_sent(server, sec):
    assert "too long" in complaint(server, 1, sec=sec, size=rpc.MESSAGE_MAX)


def spoil_payload(data):
    return data.replace(bytes(range(16, 32)), bytes(16))


def test_a_changed_reply_breaks_the_client(server, make_proxy):
    proxy = make_proxy(server)
    proxy.on_received = spoil_payload
    assert "not authentic" in complaint(server, UNREACHABLE, size=4096, via=proxy)


def test_a_changed_call_breaks_the_client(server, make_proxy):
    proxy = make_proxy(server)
    proxy.on_sent = spoil_payload
    result, stored = drive(server, size=4096, via=proxy, code=KERBEROS)
    assert "no longer accepts" in result.stderr and stored == b""


@pytest.mark.tsan
def test_a_lost_connection_fails_every_call(server, make_proxy):
    proxy = make_proxy(server)
    proxy.on_sent = lambda data: proxy.cut() or b"" if len(proxy.sent) > 50000 else data
    assert "lost the connection" in complaint(server, UNREACHABLE, calls=700, via=proxy)


def test_another_protocol_is_named(server, make_proxy):
    proxy = make_proxy(server)
    proxy.on_received = lambda _: b"HTTP/1.1 400 Bad Request\r\n\r\n"
    assert "does not answer as an NFSv4 server" in complaint(server, UNREACHABLE, via=proxy)


def test_a_server_without_the_service_is_named(server, make_proxy):
    # ntirpc itself answers for a service that the hook does not take, as it would with no hook.
    proxy = make_proxy(server)
    proxy.on_sent = lambda data: data.replace(rpc.u32(1, 1, 0, 5), rpc.u32(1, 1, 0, 6))
    assert "does not offer rt-privacy" in complaint(server, 1, via=proxy)
    (connection,) = proxy.connections
    assert rpc.Reader(connection.sent).u32() == rpc.LAST_FRAGMENT | len(connection.sent) - 4


@pytest.fixture
def closed_port(cleanup):
    holder = cleanup.enter_context(socket.socket())
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


@pytest.fixture
def edited_profile(server, scratch):
    def edit(key, value):
        text = server.users["alice"].profile.read_text()
        old = rpc.read_profile(server.users["alice"].profile)[key]
        (scratch / "profile").write_text(text.replace(f"{key} = {old}", f"{key} = {value}"))
        return scratch / "profile"

    return edit


def test_a_server_that_is_down_is_named(server, closed_port):
    profile = server.users["alice"].profile
    result = run(DRIVER, server.host, closed_port, "krb5rt", profile, "x", 0, 0, code=UNREACHABLE)
    assert f"port {closed_port}: Connection refused" in result.stderr


def test_a_kdc_that_is_down_is_named(server, edited_profile, closed_port):
    line = complaint(server, KERBEROS, profile=edited_profile("kdc_port", closed_port))
    assert f"the KDC at {server.host} port {closed_port}" in line


def test_a_wrong_user_key_is_named(server, edited_profile):
    profile = edited_profile("principal", server.users["bob"].principal)
    assert "new profile" in complaint(server, KERBEROS, profile=profile)


@pytest.mark.parametrize("sec", ["krb5rt", "krb5p"])
def test_a_wrong_service_key_is_named(server, edited_profile, sec):
    realm = server.users["alice"].principal.partition("@")[2]
    profile = edited_profile("service", f"krbtgt/{realm}@{realm}")
    assert "current service key" in complaint(server, KERBEROS, sec=sec, profile=profile)


def test_a_profile_needs_no_kerberos_settings_and_writes_nothing(server, scratch):
    env = {"KRB5_CONFIG": scratch / "none", "KRB5CCNAME": scratch / "cache", "TMPDIR": scratch}
    replace_at, expiry = map(int, drive(server, env=env)[0].stdout.split())
    assert time.time() < replace_at < expiry
    assert not list(scratch.iterdir())


def test_a_missing_ticket_is_named(server):
    assert "kinit" in complaint(server, KERBEROS, profile="-")


@pytest.fixture
def site(private_server, scratch):
    """A server with the principal nfs/HOST, and the environment of someone who uses kinit."""
    server, service = private_server, f"nfs/{private_server.host}"
    own = {"KRB5_CONFIG": "run/krb5.conf", "KRB5_KDC_PROFILE": "run/krb5.conf"}
    for request in (
        f"addprinc -randkey {service}",
        f"ktadd -k kdc/nfs.keytab {service}",
        "addprinc -pw secret stranger",
    ):
        run("kadmin.local", *request.split(), env=own, cwd=server.dir)
    config, keytab = rpc.write_kerberos_files(server.users["alice"].profile, server.host, scratch)
    return server, {"KRB5_CONFIG": config, "KRB5CCNAME": scratch / "cache", "KRB5_KTNAME": keytab}


def test_the_ticket_from_kinit_is_used(site):
    server, env = site
    run("kinit", "-k", "alice", env=env)
    assert len(drive(server, profile="-", env=env)[1]) == THREADS * 100

    run("kinit", "stranger", env=env, input="secret\n")
    assert "has no user stranger@" in complaint(server, DENIED, profile="-", env=env)

    run("kinit", "-k", "-l", "1s", "alice", env=env)
    wait_until(lambda: run("klist", "-s", env=env, code=None).returncode)
    line = complaint(server, KERBEROS, profile="-", env=env)
    assert "expired" in line and "kinit" in line

    run("kinit", "-k", "alice", env=env)
    server.kill("kdc")
    assert "start the KDC" in complaint(server, KERBEROS, profile="-", env=env)
