"""Fixtures for the system tests, which drive the real binaries as root.

    RTNFS_BUILD=build /usr/bin/python3 -m pytest [-n 2] [--long] [tests/test_x.py]
    RTNFS_BUILD=build ci/ceph /usr/bin/python3 -m pytest --ceph ...

A test fails if any process prints a sanitizer report, if a daemon dies, if a mount raises an
alarm about integrity that the test is not marked for, or after 120 seconds;
@pytest.mark.time_limit(SECONDS) changes that, and --long allows ten times as much, --ceph three.
./ci/test runs each in the ordinary build. With --long it runs them again under the sanitizers, as
the markers below say.
"""

import faulthandler
import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from support import ceph, waiting
from support.account import Account, force_unmount
from support.commands import RTNFS, assert_no_report, run
from support.filling import note_runs
from support.mount import Mount, Volume
from support.proxy import Proxy
from support.server import Server

USERS = ("alice", "bob", "carol")
TIME_LIMIT_S = 120
# These go first, so that no worker is left with them when the others have finished.
SLOW_FILES = (
    "backup",
    "published",
    "crash",
    "snapshot_model",
    "spool",
    "users",
    "signals",
    "sharing",
    "rekey",
    "quickstart",
    "programs",
    "outage",
)

# What must be done to unblock the running test, should its time run out.
_rescues = []


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run all tests, at their full size")
    parser.addoption("--small-cache", action="store_true", help="keep the disk caches evicting")
    parser.addoption("--compress", action="store_true", help="make volumes and data that compress")
    parser.addoption("--ceph", action="store_true", help="keep the servers' data on CephFS")
    parser.addoption("--nfsd", action="store_true", help="run the tests against Linux's nfsd")
    parser.addoption("--samba", action="store_true", help="run the tests of a Samba gateway")


def pytest_configure(config):
    waiting.slowness = 3 if config.option.ceph else 1
    Volume.has_real_cost = config.option.long
    Volume.compresses = config.option.compress
    config.addinivalue_line("markers", "compresses: also run with --compress, and then store a run")
    config.addinivalue_line("markers", "time_limit(seconds): fail the test after this long")
    config.addinivalue_line("markers", "alarms: damages a volume, so its mounts may raise alarms")
    config.addinivalue_line("markers", "tsan: also run under ThreadSanitizer")
    config.addinivalue_line("markers", "unsanitized: do not run under ASan")
    config.addinivalue_line("markers", "long: run only with --long")
    config.addinivalue_line("markers", "ceph: run only with --ceph")
    config.addinivalue_line("markers", "nfsd: run only with --nfsd")
    config.addinivalue_line("markers", "samba: run only with --samba")
    config.addinivalue_line("markers", "local_disk: about a local disk, so not run with --ceph")


def pytest_collection_modifyitems(config, items):
    def is_left_out(item):
        if item.get_closest_marker("long") and not config.option.long:
            return True
        if item.get_closest_marker("nfsd"):
            return not config.option.nfsd
        if item.get_closest_marker("samba"):
            return not config.option.samba
        if not config.option.ceph:
            return item.get_closest_marker("ceph")
        return item.get_closest_marker("local_disk") or "make_disk_server" in item.fixturenames

    config.hook.pytest_deselected(items=[item for item in items if is_left_out(item)])
    items[:] = [item for item in items if not is_left_out(item)]
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in SLOW_FILES)


def pytest_sessionstart(session):
    if session.config.option.ceph and not ceph.is_test_cluster():
        raise pytest.UsageError("--ceph needs the cluster of ci/ceph; run ./ci/test --ceph")
    if os.geteuid() != 0:
        raise pytest.UsageError("the system tests need root; run ./ci/test, which uses sudo")
    if not RTNFS.exists():
        raise pytest.UsageError(f"{RTNFS} is missing; run ./ci/build, or set RTNFS_BUILD")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item):
    """Enforce the time limit. It takes a thread, since no signal gets through a hung mount."""
    marker = item.get_closest_marker("time_limit")
    limit = (marker.args[0] if marker else TIME_LIMIT_S) * (10 if item.config.option.long else 1)
    limit *= waiting.slowness
    expired = threading.Event()

    def expire():
        expired.set()
        faulthandler.dump_traceback(sys.stderr)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        for rescue in _rescues[::-1]:
            rescue()

    def fail(*_):
        pytest.fail(f"timed out after {limit} s")

    signal.signal(signal.SIGUSR1, fail)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR1])
    timer = threading.Timer(limit, expire)
    timer.start()
    outcome = yield
    signal.signal(signal.SIGUSR1, lambda *_: None)
    timer.cancel()
    timer.join()
    if expired.is_set() and not outcome.excinfo:
        fail()


@pytest.hookimpl(hookwrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """A test that is meant to show something about compression must have used it."""
    outcome = yield
    if Volume.compresses and pyfuncitem.get_closest_marker("compresses") and not outcome.excinfo:
        assert any(map(note_runs, pyfuncitem.volumes)), "nothing was stored compressed"


@pytest.fixture(scope="session")
def long(request):
    """Whether --long was given, for tests to scale themselves by."""
    return request.config.option.long


@pytest.fixture(scope="session")
def vast(request):
    """A unit for offsets in sparse files: 1 TiB, or less on CephFS, whose files end there."""
    return 1 << (31 if request.config.option.ceph else 40)


def _take_reports(folder):
    """Give and remove what sanitizers have written. Each file is named for its program and pid."""
    text = ""
    for path in list(folder.iterdir()):
        text += f"{path.name}:\n{path.read_text(errors='backslashreplace')}\n"
        path.unlink()
    print(text, end="")
    return text


@pytest.fixture(scope="session")
def scratch_root(request):
    """The session's folder, under $RTNFS_SCRATCH or /var/tmp, which Ganesha must be able to export.

    It also keeps every process away from this machine's Kerberos settings and rtnfs state.
    """
    os.umask(0o022)
    parent = os.environ.get("RTNFS_SCRATCH", "/var/tmp")
    root = Path(tempfile.mkdtemp(prefix="rtnfs-test-", dir=parent)).resolve()
    root.chmod(0o755)
    (root / "reports").mkdir()
    (root / "reports").chmod(0o1777)
    (root / "krb5.conf").write_text(
        "[libdefaults]\ndns_lookup_kdc = false\ndns_lookup_realm = false\n"
        "dns_canonicalize_hostname = false\nrdns = false\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KRB5_CONFIG", str(root / "krb5.conf"))
        patch.setenv("KRB5CCNAME", f"FILE:{root}/no-tickets")
        patch.setenv("XDG_STATE_HOME", str(root / "state"))
        patch.setenv("XDG_CONFIG_HOME", str(root / "config"))
        patch.setenv("XDG_CACHE_HOME", str(root / "cache"))
        # A daemon in the background has no standard error to report on.
        for name in ("ASAN_OPTIONS", "TSAN_OPTIONS"):
            options = f"log_path={root}/reports/report:log_exe_name=1"
            patch.setenv(name, f"{options}:{os.environ.get(name, '')}")
        patch.setenv("UBSAN_OPTIONS", "halt_on_error=1:print_stacktrace=1")
        if request.config.option.ceph:
            ceph.session = ceph.FileSystem(root / "cephfs")
        yield root
        if ceph.session:
            ceph.session.close()
    force_unmount(root)
    reports = _take_reports(root / "reports")
    # shutil fails on a tree a thousand deep, and --long leaves enough to take minutes.
    run("rm", "-rf", "--one-file-system", root, timeout=None)
    assert_no_report(reports, "a process that the tests shared")


@pytest.fixture(autouse=True)
def scratch(scratch_root, monkeypatch):
    """The test's own empty folder, which any uid can enter. Mounts left under it are cleared."""
    folder = Path(tempfile.mkdtemp(prefix="t", dir=scratch_root))
    folder.chmod(0o755)
    monkeypatch.setenv("XDG_STATE_HOME", f"{folder}.state")
    monkeypatch.setenv("XDG_CONFIG_HOME", f"{folder}.config")
    monkeypatch.setenv("XDG_CACHE_HOME", f"{folder}/.cache")
    _rescues.append(lambda: force_unmount(folder))
    yield folder
    _rescues.clear()
    force_unmount(folder)
    shutil.rmtree(folder)
    assert_no_report(_take_reports(scratch_root / "reports"), "this test or a process it shares")


@pytest.fixture
def cleanup(scratch):
    """An ExitStack, unwound when the test ends."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def new_folder(scratch):
    """new_folder(kind) makes another folder in scratch, which any uid can enter."""
    numbers = itertools.count(1)

    def make(kind):
        folder = scratch / f".{kind}{next(numbers)}"
        folder.mkdir()
        return folder

    return make


@pytest.fixture
def open_fd(cleanup):
    """open_fd(path, flags) gives a descriptor, closed before the mounts that were made earlier."""

    def make(path, flags=os.O_RDWR | os.O_CREAT):
        fd = os.open(path, flags, 0o666)
        cleanup.callback(os.close, fd)
        return fd

    return make


def _populate(server):
    for name in USERS:
        server.add_user(name)
    server.start()
    return server


@pytest.fixture(scope="session")
def session_server(scratch_root):
    """What `server` gives, for fixtures of a wider scope than one test."""
    server = Server(Path(tempfile.mkdtemp(prefix="server", dir=scratch_root)))
    yield _populate(server)
    server.close()


@pytest.fixture
def server(session_server):
    """The running Server that tests share, with /plain and users alice, bob and carol.

    Leave it running and use names of your own. To stop or kill one, take private_server.
    """
    yield session_server
    session_server.check()


@pytest.fixture
def make_server(cleanup, new_folder):
    """make_server(name="server", options=("--plain",)) gives a Server, stopped, with no users."""

    def make(*arguments, **options):
        server = Server(new_folder("server"), *arguments, **options)
        cleanup.callback(server.close)
        return server

    return make


@pytest.fixture
def private_server(make_server):
    """Like `server`, but this test's alone. Its lease is 4 seconds, and so its grace period 6."""
    server = make_server()
    server.configure(lease=4)
    return _populate(server)


@pytest.fixture
def closed_server(make_server):
    """This test's alone, as for the internet: no /plain, the default lease, and only alice."""
    server = make_server(options=())
    server.add_user("alice")
    server.start()
    return server


@pytest.fixture
def make_volume(request, server, new_folder, cleanup):
    """make_volume(*init_options, user="alice", server=server) gives a new Volume."""
    request.node.volumes = []

    def make(*options, user="alice", server=server):
        request.node.volumes.append(Volume(server, new_folder("volume"), user, options))
        return request.node.volumes[-1]

    return make


@pytest.fixture
def volume(make_volume):
    """A new Volume of alice's on the shared server."""
    return make_volume()


@pytest.fixture
def make_account(cleanup, new_folder):
    """make_account(uid=61001) gives an Account: an ordinary local user who can mount."""

    def make(uid=61001):
        account = Account(new_folder("account"), uid)
        cleanup.callback(account.close)
        return account

    return make


@pytest.fixture
def make_proxy(cleanup, monkeypatch):
    """make_proxy(server, ...) gives a recording Proxy for its NFS port, to mount `via`."""
    # vfork stops the proxy's threads, while the child may need them to close a file on the mount.
    monkeypatch.setattr(subprocess, "_USE_VFORK", False)

    def make(server, delay=0, rate=0):
        proxy = Proxy(server.host, server.port, delay, rate)
        cleanup.callback(proxy.close)
        return proxy

    return make


@pytest.fixture
def mount_share(request, server, cleanup, new_folder):
    """mount_share(share, arguments, options="", via=None, **more) gives a running Mount.

    `mount` and `mount_plain` are built on it, and take its keywords too:
      options  what goes after -o
      via      a Proxy to connect through
      account  an Account to mount as; then touch the mount only through account.call or .run
      state    the `state` of an earlier mount; by default each mount is an independent client
      env      more environment for the daemon
      keeps_cache  whether the disk cache lasts as long as the state; by default each start has none
    """

    def make(share, arguments, options="", via=None, **more):
        if account := more.get("account"):
            arguments = [account.own_copy(a) if isinstance(a, Path) else a for a in arguments]
        if request.config.option.small_cache:
            options, more["keeps_cache"] = f"disk_cache=1M,{options}", True
        if options := ",".join(filter(None, [options, via and f"port={via.port}"])):
            arguments = [*arguments, "-o", options]
        more.setdefault("may_alarm", bool(request.node.get_closest_marker("alarms")))
        mount = Mount(new_folder("mount"), share, arguments, **more)
        if request.config.option.small_cache and not more.get("account"):
            mount.crowd_cache()
        cleanup.callback(mount.close)
        _rescues.append(mount.kill)
        mount.start()
        return mount

    return make


@pytest.fixture
def mount(mount_share):
    """mount(volume, user=its creator, options="", ...) gives a running Mount of a Volume.

    It opens the volume as Volume.quick_access() does, or with by_passphrase=True as access() does.
    """

    def make(volume, user=None, *, by_passphrase=False, **more):
        access = volume.access if by_passphrase else volume.quick_access
        return mount_share(volume.share, access(user), **more)

    return make


@pytest.fixture
def mount_plain(server, mount_share):
    """mount_plain(sec="sys", user="alice", server=server, options="", ...) mounts /plain.

    Its files are those in server.plain, which tests share.
    """

    def make(sec="sys", user="alice", server=server, options="", **more):
        options = ",".join(filter(None, ["plain", f"sec={sec}", options]))
        arguments = ["--profile", server.users[user].profile]
        return mount_share(f"{server.host}:/plain", arguments, options, **more)

    return make


@pytest.fixture
def mounted(mount, volume):
    """A Mount of `volume`, as alice and root."""
    return mount(volume)
