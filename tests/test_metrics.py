"""The metrics of docs/reference/metrics.md follow what is done. The exporters outlive outages."""

import os
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from support import rpc
from support.commands import CHECKOUT, RTNFS, refusal, rtnfs, run
from support.damage import Snapshot, spoil
from support.metrics import Exporter, Scrape, of_mount, of_server
from support.server import kill_and_wait
from support.stored import place, stored_root
from support.trees import error_of
from support.waiting import wait_until

pytest_plugins = ["support.acl_fixtures"]

SIZE = 3 << 20
NOBODY = 65534
STRANGERS_PER_ADDRESS = 256


@pytest.fixture
def export(cleanup):
    """export(*arguments) gives a running Exporter."""
    return lambda *arguments: cleanup.enter_context(closing(Exporter(*arguments)))


def assert_is_histogram(scrape, name, **labels):
    buckets = scrape.values(f"{name}_bucket", **labels)
    assert buckets == sorted(buckets)
    assert buckets[-1] == scrape(f"{name}_count", **labels) > 0
    # None took the 30 seconds of the last bound, so the unit and the clock are right.
    assert buckets[-2] == buckets[-1]
    assert 0 < scrape(f"{name}_sum", **labels) < 30 * buckets[-1]


def test_work_is_counted_at_both_ends_and_no_name_is_given(server, volume, mount):
    unmounted = of_server(server)
    mounted = mount(volume)
    before = of_mount(mounted)
    for number in range(3):
        (mounted / f"telltale{number}").mkdir()
    (mounted / "telltale0/telltale").write_bytes(os.urandom(SIZE))
    assert error_of(os.rmdir, mounted / "telltale0") == "ENOTEMPTY"
    assert error_of(os.getxattr, mounted / "telltale0", "user.telltale") == "ENODATA"

    after, served = of_mount(mounted), of_server(server)
    rise = after.since(before)
    assert rise("mount_operations_total", operation="mkdir") == 3
    assert rise("mount_operation_errors_total", operation="mkdir") == 0
    assert rise("mount_operation_errors_total", operation="rmdir") == 1
    assert rise("mount_errors_total", error="ENODATA") >= 1
    assert rise("mount_errors_total") == rise("mount_operation_errors_total")
    assert (rise("mount_written_bytes_total"), rise("mount_read_bytes_total")) == (SIZE, 0)
    assert SIZE < rise("mount_sent_bytes_total") < 1.5 * SIZE
    assert rise("mount_calls_total") >= 4
    assert_is_histogram(after, "mount_operation_duration_seconds", operation="mkdir")
    assert_is_histogram(after, "mount_call_duration_seconds")
    assert after("mount_start_time_seconds") <= time.time()
    assert after("mount_ticket_expiry_time_seconds") == mounted.status()["ticket_expiry"]
    assert [after(f"mount_{name}") for name in ("up", "connected", "locked")] == [1, 1, 0]

    rise = served.since(unmounted)
    assert rise("server_operations_total", operation="create") == 3
    assert rise("server_operations_total", operation="write") >= 1
    assert SIZE < rise("server_received_bytes_total") < 1.5 * SIZE
    assert rise("server_accepted_connections_total") >= 1
    assert rise("server_established_contexts_total") >= 2
    assert_is_histogram(served, "server_request_duration_seconds", kind="change")
    assert served.values("server_up") == [1, 1, 1]
    assert (served("server_read_only"), served("server_standby")) == (0, 0)
    assert 0 < served("server_start_time_seconds") <= after("mount_start_time_seconds")

    assert (after.series, served.series) == (before.series, unmounted.series)
    for text in (after.text, re.sub(r"(?m)^rtnfs_server_volume_.*", "", served.text)):
        assert not re.search(f"telltale|alice|{volume.name}", text)
    manual = (CHECKOUT / "docs/reference/metrics.md").read_text()
    families = set(re.findall(r"# TYPE (\w+)", after.text + served.text))
    assert families == set(re.findall(r"(?m)^\| `(rtnfs_\w+)", manual))

    mounted.remount()
    assert len((mounted / "telltale0/telltale").read_bytes()) == SIZE
    after, rise = of_mount(mounted), of_server(server).since(served)
    assert after("mount_read_bytes_total") == SIZE < after("mount_received_bytes_total")
    assert rise("server_sent_bytes_total") > SIZE
    assert rise("server_request_duration_seconds_count", kind="read") > 0


def test_denials_are_told_apart(team):
    def denials_of(action):
        before = of_server(team.server), of_mount(bob.mount)
        action()
        at_server, at_mount = of_server(team.server), of_mount(bob.mount)
        assert at_mount.since(before[1])("mount_denials_total", reason="permission") > 0
        rise = at_server.since(before[0])
        assert rise("server_operation_errors_total") >= rise("server_errors_total", error="ACCESS")
        assert rise("server_errors_total", error="ACCESS") == rise("server_denials_total")
        return [r for r in ("mode", "block_acl") if rise("server_denials_total", reason=r)]

    alice, bob, _ = team.file(mode=0o600)
    assert denials_of(lambda: bob.rights(0)) == ["mode"]
    before = of_server(team.server)
    alice.acl("set", "bob:read", blocks="10-20")
    assert denials_of(lambda: bob.rights(0)) == ["block_acl"]

    bob.refused("grant", "bob:write", "--blocks", "10-20")
    after = of_server(team.server)
    rise = after.since(before)
    assert rise("policy_denials_total", reason="permission") == 1
    assert rise("policy_requests_total") > rise("policy_request_errors_total") == 1
    assert rise("policy_denials_total", reason="authentication") == 0
    assert_is_histogram(after, "policy_request_duration_seconds")


@pytest.mark.parametrize(("offset", "family"), [(0, "server"), (2, "policy")])
def test_a_bad_ticket_and_an_unknown_context_fail_authentication(server, offset, family):
    with closing(rpc.Connection(server.host, server.port + offset, "sys")) as stranger:
        before = of_server(server)
        stranger.sec = "krb5rt"
        call = stranger.encode_init(b"no ticket")
        stranger.send(call)
        stranger.accepted(call)
        call.header = stranger._header(call.xid, 1, rpc.DATA, 1)
        with pytest.raises(rpc.Denied):
            stranger.run(call)
    rise = of_server(server).since(before)
    assert rise(f"{family}_denials_total", reason="authentication") == 2


@pytest.mark.alarms
def test_alarms_and_locking(volume, mounted):
    for name in ("telltale1", "telltale2"):
        (mounted / name).write_bytes(bytes(range(256)) * 64)
    old = Snapshot((stored_root(volume) / "telltale2").body)
    (mounted / "telltale2").write_bytes(b"newer")
    mounted.unmount()
    spoil(stored_root(volume) / "telltale1", place(0, 1))
    old.restore()
    mounted.start()

    for name, alarms in (("telltale1", [1, 0]), ("telltale2", [1, 1])):
        assert error_of((mounted / name).read_bytes) == "EIO"
        scrape = of_mount(mounted)
        assert [scrape("mount_alarms_total", kind=k) for k in ("damage", "rollback")] == alarms
        assert "telltale" not in scrape.text
    assert scrape("mount_errors_total", error="EIO") >= 2
    assert scrape("mount_ledger_failing") == 0

    mounted.rtnfs("lock", mounted)
    assert error_of(os.mkdir, mounted / "new") == "ENOKEY"
    scrape = of_mount(mounted)
    assert scrape("mount_locked") == 1
    assert scrape("mount_denials_total", reason="locked") >= 1


@pytest.mark.tsan
def test_a_mounts_exporter_outlives_its_server_and_its_mount(
    server, volume, mount, make_proxy, export
):
    proxy = make_proxy(server)
    mounted = mount(volume, via=proxy, options="actimeo=600")
    exporter = export("metrics", mounted)
    with open(mounted / "file", "wb", buffering=0) as file, ThreadPoolExecutor(1) as pool:
        file.write(b"a")
        os.fsync(file.fileno())
        proxy.refusing = True
        proxy.cut()
        try:
            wait_until(lambda: exporter.scrape()("mount_connected") == 0)
            writing = pool.submit(os.pwrite, file.fileno(), b"w" * 1000, 0)
            wait_until(lambda: exporter.scrape()("mount_unwritten_bytes") == 1000)
            assert exporter.scrape()("mount_open_files") == 1
        finally:
            proxy.refusing = False
        writing.result()
        wait_until(lambda: exporter.scrape()("mount_unwritten_bytes") == 0)
    scrape = exporter.scrape()
    assert scrape("mount_connected") == 1 <= scrape("mount_reconnects_total")

    mounted.kill()
    for _ in range(2):
        assert [(s.name, s.value) for s in exporter.scrape().samples] == [("rtnfs_mount_up", 0)]
    mounted.start()
    scrape = exporter.scrape()
    assert (scrape("mount_up"), scrape("mount_written_bytes_total")) == (1, 0)
    assert exporter.stop().count("is not an rtnfs mount point") == 1


@pytest.mark.tsan
def test_a_servers_exporter_outlives_its_daemons(closed_server, make_volume, mount, export):
    def up():
        scrape = exporter.scrape()
        return [name for name in ("nfs", "policy", "kdc") if scrape("server_up", daemon=name)]

    def held():
        scrape = exporter.scrape()
        return scrape("server_connections"), scrape("server_contexts")

    server = closed_server
    exporter = export("server", "metrics", server.dir)
    mounted = mount(make_volume(server=server), options="nconnect=1")
    wait_until(lambda: held() == (2, 4))  # one connection is for leases
    (mounted / "file").write_bytes(b"x")
    mounted.rtnfs("acl", "set", mounted / "file")

    server.kill("policy")
    assert up() == ["nfs", "kdc"]
    assert error_of((mounted / "file").read_bytes) == "EACCES"
    assert exporter.scrape()("server_denials_total", reason="policy_unavailable") >= 1
    mounted.unmount()
    wait_until(lambda: held() == (0, 0))

    server.stop()
    assert up() == []
    assert not exporter.scrape().values("server_operations_total")
    assert of_server(server)("server_up") == 0
    server.start()
    assert up() == ["nfs", "policy", "kdc"]
    assert exporter.scrape()("server_operations_total", operation="write") == 0


def test_a_connection_over_a_limit_is_counted_as_dropped(server, cleanup):
    before = of_server(server)
    for _ in range(STRANGERS_PER_ADDRESS + 1):
        cleanup.enter_context(socket.create_connection((server.host, server.port)))
    wait_until(lambda: of_server(server).since(before)("server_dropped_connections_total") > 0)


def test_several_paths_of_any_name_share_one_text(mount_plain, scratch):
    mounted, other = mount_plain(), mount_plain()
    odd = os.fsdecode(bytes(scratch) + b'/a "b"\\\n\xff}')
    result = rtnfs("metrics", mounted, odd, other, "mnt/", cwd=mounted.path.parent)
    scrape = Scrape(result.stdout)
    up = {s.labels["mountpoint"]: s.value for s in scrape.samples if s.name == "rtnfs_mount_up"}
    assert [up.pop(str(mounted)), up.pop(str(other))] == [1, 1]
    ((name, value),) = up.items()
    assert name.startswith(f'{scratch}/a "b"\\') and name.endswith("xff}") and value == 0
    assert len(result.stderr.splitlines()) == 1
    assert not scrape.values("mount_locked") + scrape.values("mount_ticket_expiry_time_seconds")


def test_only_a_process_without_privilege_parses_http(scratch, export):
    exporter = export("metrics", scratch)
    parent = Path(f"/proc/{exporter.process.pid}")
    child = Path("/proc", (parent / f"task/{parent.name}/children").read_text().strip())
    status = dict(line.split(":", 1) for line in (child / "status").read_text().splitlines())
    assert status["Uid"].split() == status["Gid"].split() == [str(NOBODY)] * 4
    assert (status["Groups"].strip(), int(status["CapPrm"], 16)) == ("", 0)
    assert "libmicrohttpd" in (child / "maps").read_text()
    assert "microhttpd" not in run("ldd", RTNFS).stdout + (parent / "maps").read_text()

    address = ("127.0.0.1", exporter.port)
    with socket.create_connection(address) as idle, socket.create_connection(address) as rude:
        idle.sendall(b"GET /met")
        rude.sendall(b"\0\xff nonsense\r\n\r\n")
        assert exporter.request("/")[0].status == 404
        assert exporter.request(method="POST")[0].status == 405
        assert exporter.request(method="HEAD")[1] == ""
        assert exporter.scrape()("mount_up") == 0
    assert "in use" in refusal("metrics", scratch, "--listen", f"127.0.0.1:{exporter.port}")

    kill_and_wait(int(child.name))
    exporter.process.wait(30)
    assert "has ended" in exporter.stop(code=1)


def test_a_killed_exporter_frees_its_port(scratch, export):
    def is_refused():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", exporter.port)) != 0

    exporter = export("metrics", scratch)
    exporter.process.kill()
    wait_until(is_refused)
    exporter.stop(code=-signal.SIGKILL)


def test_mistakes_are_named(scratch, make_account, mount_plain):
    for address in ("9749", ":9749", "127.0.0.1", "127.0.0.1:0", "127.0.0.1:65536", "[:1", "::1:1"):
        assert "127.0.0.1:9749" in refusal("metrics", scratch, "--listen", address, code=2)
    assert "is not a server" in refusal("server", "metrics", scratch)
    account = make_account()
    mounted = mount_plain(account=account)
    assert Scrape(mounted.rtnfs("metrics", mounted).stdout)("mount_up") == 1
    stranger = ["setpriv", f"--reuid={account.uid + 1}", account.rtnfs, "metrics", mounted]
    assert f"mounted by user {account.uid}" in account.run(*stranger, root=True, code=7).stderr
