"""`rtnfs server volumes` and `remove-volume`, and counts that stay right whatever happens."""

import os
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from support.batches import START_WRITING, Holder
from support.bursts import Burst
from support.commands import RTNFS, refusal, rtnfs, run
from support.disk import fill
from support.metrics import of_server
from support.terminal import Terminal
from support.transactions import Writer, removal
from support.trees import error_of
from support.usage import KIB, MIB, check_count, listing, recount, reported, set_quota
from support.waiting import wait_until

pytest_plugins = ["support.disk_fixtures"]


@pytest.fixture
def own_server(make_server):
    server = make_server(options=())
    server.configure(lease=2)
    server.add_user("alice")
    server.start()
    return server


def restart(server):
    server.forget_clients()
    server.start()


def populate(server):
    """Make a volume with a few files, and leave no client."""
    with Writer(server) as alice:
        top = alice.make_volume()
        alice.make_file(alice.make_directory(top, "a"), "abc")
        return top, alice.make_file(top, "ab")


def plant(top):
    """Add a file behind the server's back, which only a walk can find."""
    (top.path / os.urandom(16).hex()).write_bytes(bytes(5000))


def test_the_list_and_the_metrics_agree_and_any_name_stays_text(server, volume, mounted):
    odd = os.fsdecode(b'odd "\\x01\xff\n' + os.urandom(4).hex().encode())
    rtnfs("init", f"{server.host}:/{odd}", *volume.access())
    (mounted / "file").write_bytes(bytes(MIB))
    set_quota(volume, "2G")
    used, files = check_count(volume)
    items = listing(server.dir)
    assert items[volume.name] == {
        "name": volume.name,
        "bytes": used,
        "files": 2,
        "quota": 2 << 30,
        "quota_is_default": False,
        "nameless_bytes": 0,
        "snapshot_bytes": 0,
        "volume_id": mounted.status()["volume_id"],
        "owner": server.users["alice"].principal,
        "owner_uid": server.users["alice"].uid,
    }
    (item,) = (each for each in items.values() if each.get("name_hex") == os.fsencode(odd).hex())
    assert (item["bytes"], item["files"], item["quota"]) == (8 * KIB, 1, None)
    rows = [line.split() for line in rtnfs("server", "volumes", server.dir).stdout.splitlines()]
    assert len(rows) == 1 + len(items)
    assert [volume.name, str(used), "2", "0", str(2 << 30), items[volume.name]["owner"]] in rows

    scrape = of_server(server)
    families = ("bytes", "files", "quota_bytes")
    values = [scrape(f"server_volume_{family}", volume=volume.name) for family in families]
    assert values == [used, files, 2 << 30]
    label = item["name"]
    assert [scrape.values(f"server_volume_{each}", volume=label) for each in families] == [
        [8 * KIB],
        [1],
        [],
    ]
    rtnfs("server", "remove-volume", server.dir, label, "--yes")


def test_commands_take_a_name_as_it_is_listed(server):
    start = os.urandom(4).hex()
    endings = {"\x01": r"\x01", r"\x01": r"\x5cx01", " ": r"\x20", "\x01" * 200: r"\x01" * 200}
    for ending in endings:
        populate(server)[0].path.rename(server.export / (start + ending))
    for ending, shown in endings.items():
        assert f"\n{start}{shown} " in rtnfs("server", "volumes", server.dir).stdout
        rtnfs("server", "quota", server.dir, start + shown, "1M")
        assert listing(server.dir)[start + shown]["quota"] == MIB
        rtnfs("server", "remove-volume", server.dir, start + shown, "--yes")
        assert not (server.export / (start + ending)).exists()


def test_counts_survive_stops_and_crashes_with_no_walk(own_server):
    server, (top, file) = own_server, populate(own_server)
    known = recount(top.path)
    plant(top)
    server.kill()
    assert reported(server.dir, top.name) == known
    restart(server)
    assert of_server(server)("server_volume_bytes", volume=top.name) == known[0]
    server.stop()
    assert reported(server.dir, top.name) == known
    restart(server)
    assert reported(server.dir, top.name) == known

    with Writer(server) as alice:
        alice.make_file(alice.node(top.path), "abcd")
        assert reported(server.dir, top.name, "--recount") == recount(top.path)
        alice.run(*removal(alice.node(top.path), file.name))
    known = recount(top.path)
    plant(top)
    server.kill()
    restart(server)
    assert reported(server.dir, top.name) == known

    server.stop()
    assert reported(server.dir, top.name, "--recount") == recount(top.path)
    restart(server)
    wait_until(lambda: of_server(server).values("server_volume_bytes", volume=top.name))
    assert reported(server.dir, top.name) == recount(top.path)


@pytest.mark.local_disk
def test_a_crash_between_saving_and_emptying_the_log_counts_nothing_twice(own_server):
    server, (top, _) = own_server, populate(own_server)
    log = server.dir / "journal/log"
    full = log.read_bytes()
    server.stop()
    log.write_bytes(full)
    known = recount(top.path)
    plant(top)
    assert reported(server.dir, top.name) == known
    restart(server)
    assert server.recovered()
    assert reported(server.dir, top.name) == known


@pytest.mark.local_disk
def test_a_count_stays_with_its_volume_among_copies(own_server):
    server, (top, _) = own_server, populate(own_server)
    known = recount(top.path)
    server.stop()
    for number in range(8):
        run("cp", "-a", top.path, f"{top.path}.{number}")
    # The volume takes the name that is listed last.
    last = server.export / [name for name in os.listdir(server.export) if top.name in name][-1]
    if last != top.path:
        shutil.rmtree(last)
        top.path.rename(last)
    plant(SimpleNamespace(path=last))
    restart(server)
    assert reported(server.dir, last.name) == known
    copy = next(name for name in listing(server.dir) if name != last.name)
    rtnfs("server", "remove-volume", server.dir, copy, "--yes")
    assert reported(server.dir, last.name) == known


@pytest.mark.local_disk
def test_a_count_that_may_be_stale_is_never_trusted(own_server, scratch):
    server, (top, _) = own_server, populate(own_server)

    def put_back_a_copy():
        run("cp", "-a", top.path, scratch / "copy")
        shutil.rmtree(top.path)
        run("cp", "-a", scratch / "copy", top.path)
        shutil.rmtree(scratch / "copy")

    def spoil_the_row():
        with open(server.dir / "journal/usage", "r+b") as rows:
            os.pwrite(rows.fileno(), b"\xff\x00", 60)

    put_back_a_copy()
    plant(top)
    assert reported(server.dir, top.name) == recount(top.path)
    for harm in (put_back_a_copy, spoil_the_row, (server.dir / "journal/log").unlink):
        server.stop()
        harm()
        plant(top)
        assert reported(server.dir, top.name) == recount(top.path)
        restart(server)
        assert reported(server.dir, top.name) == recount(top.path)


@pytest.mark.local_disk
def test_a_restored_server_has_its_quotas_and_counts_again(own_server, make_volume, mount, scratch):
    server, volume = own_server, make_volume(server=own_server)
    mounted = mount(volume)
    (mounted / "file").write_bytes(bytes(600 * KIB))
    mounted.unmount()
    set_quota(volume, "1M")
    rtnfs("server", "backup", server.dir, scratch / "backup")
    server.stop()
    shutil.rmtree(server.dir)
    rtnfs("server", "restore", scratch / "backup", server.dir)
    server.start()
    mounted.start()
    assert error_of((mounted / "more").write_bytes, bytes(600 * KIB)) == "EDQUOT"
    check_count(volume)


def crash_amid_random_work(server, crash, make_volume, mount, rounds):
    volume = make_volume(server=server)
    set_quota(volume, "1G")
    mounts = [mount(volume), mount(volume, options="nowritebehind")]
    bursts = [Burst(seed, each / str(seed)) for seed, each in enumerate(mounts)]
    rng = random.Random(16)

    def work(burst, stop):
        while not stop.is_set():
            burst.step()

    for _ in range(rounds):
        stop, goals = threading.Event(), [each.count + rng.randrange(100, 400) for each in bursts]
        with ThreadPoolExecutor() as pool:
            workers = [pool.submit(work, burst, stop) for burst in bursts]
            try:
                wait_until(
                    lambda goals=goals: all(map(int.__ge__, (b.count for b in bursts), goals))
                )
                crash()
                server.start()
            finally:
                stop.set()
        for worker, mounted in zip(workers, mounts, strict=True):
            worker.result()
            mounted.sync()
        counted = check_count(volume)
    assert reported(server.dir, volume.name, "--recount") == counted


@pytest.mark.long
def test_usage_equals_a_recount_after_kills(own_server, make_volume, mount, long):
    crash_amid_random_work(own_server, own_server.kill, make_volume, mount, 30 if long else 2)


def test_usage_equals_a_recount_after_power_cuts(disk_server, make_volume, mount, long):
    crash_amid_random_work(
        disk_server, disk_server.cut_power, make_volume, mount, 30 if long else 1
    )


def test_a_volume_is_removed_from_under_its_mounts(server, make_volume, volume, mount):
    mounted, neighbour = mount(volume), mount(make_volume())
    volume.access("bob")
    volume_id, stored = mounted.status()["volume_id"], volume.stored
    mounted.begin_burst()
    (mounted / "/".join("d" * 50)).mkdir(parents=True)
    with open(mounted / "open", "wb", buffering=0) as file:
        file.write(b"bytes")
        os.fsync(file.fileno())
        rtnfs("server", "remove-volume", server.dir, volume.name, "--yes")
        assert error_of(os.ftruncate, file.fileno(), MIB) == "ESTALE"
    assert error_of((mounted / "new").touch) == "ESTALE"
    assert error_of(os.listdir, mounted) == "ESTALE"
    wait_until(lambda: "the server no longer has this volume" in mounted.log())
    mounted.unmount()
    (neighbour / "file").write_text("as before")

    assert not stored.exists() and not list(server.export.glob("rtnfs.new/removed-*"))
    assert volume.name not in listing(server.dir)
    assert volume_id not in rtnfs("server", "list-users", server.dir).stdout
    assert not (server.store / "policy/members" / volume_id).exists()
    assert "has no volume" in refusal("verify", volume.share, *volume.access())
    rtnfs("init", volume.share, *volume.access())
    assert check_count(volume) == (8 * KIB, 1)


def test_removal_asks_first(server, cleanup):
    top, _ = populate(server)
    Holder(cleanup.enter_context(Writer(server)), top.handle).report(START_WRITING)
    (note,) = server.export.glob(f"rtnfs.new/writer-{top.header.volume.hex()}*")
    command = ("server", "remove-volume", server.dir, top.name)
    assert "add --yes" in refusal(*command, code=2, input=f"{top.name}\n")
    for name in ("absent", "..", "", "rtnfs.new", f"{top.name}/.."):
        assert "has no volume" in refusal(*command[:3], name, "--yes")
        assert "has no volume" in refusal("server", "quota", server.dir, name, "1G")
    for typed, code in (("yes", 1), (top.name, 0)):
        assert top.path.exists()
        terminal = Terminal(cleanup, *command)
        terminal.expect("Type its name")
        assert top.name in listing(server.dir), "other commands go on meanwhile"
        terminal.answer("Type its name", f"{typed}\n")
        assert terminal.process.wait(30) == code
    assert not top.path.exists() and not note.exists()


@pytest.mark.local_disk
def test_a_crashed_server_removes_a_volume_and_a_rerun_finishes_that(own_server):
    server, (top, _), (kept, _) = own_server, populate(own_server), populate(own_server)
    command = ["server", "remove-volume", server.dir, top.name, "--yes"]
    server.kill()
    failing = ["strace", "-o", "/dev/null", "--inject=unlinkat:error=EIO:when=2", RTNFS]
    result = run(*failing, *command, code=1, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert "run this command again" in result.stderr
    restart(server)
    assert list(listing(server.dir)) == [kept.name]
    assert "interrupted" in rtnfs("server", "volumes", server.dir).stderr

    kept.path.rename(top.path)
    assert "a newer volume has that name" in refusal(*command)
    assert not list(server.export.glob("rtnfs.new/removed-*"))
    assert reported(server.dir, top.name) == recount(top.path)
    server.stop()
    rtnfs(*command)
    restart(server)
    assert listing(server.dir) == {}


def test_removal_frees_a_full_disk(make_disk_server, make_volume, mount):
    server = make_disk_server(size="64M")
    volume = make_volume(server=server)
    mounted = mount(volume)
    (mounted / "file").write_bytes(bytes(4 * MIB))
    mounted.remount()
    assert (mounted / "file").read_bytes() == bytes(4 * MIB)
    mounted.unmount()
    (server.dir / "journal/usage").unlink()
    fill(server.disk / "filler")
    server.restart()
    fill(server.disk / "more")
    mounted.start()
    set_quota(volume, "1M")
    assert (mounted / "file").read_bytes() == bytes(4 * MIB)
    check_count(volume)
    rtnfs("server", "remove-volume", server.dir, volume.name, "--yes")
    wait_until(lambda: server.sync() or shutil.disk_usage(server.disk).free > 3 * MIB)
