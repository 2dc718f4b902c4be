"""rtnfs verify reads a whole volume, and tells damage from outages and from what is denied."""

import os
import pty
import random
import shutil
import subprocess
import sys

from support.commands import CHECKOUT, RTNFS, rtnfs
from support.damage import report, spoil
from support.stored import BLOCK, HEADER_XATTR, place, stored_root
from support.waiting import wait_until

DATA = random.Random(5).randbytes(700 * BLOCK)
ODD_NAME = b"two\nlines \x1b[2J \xff"


def verify(volume, *more, code=0, user=None):
    result = rtnfs(
        "verify", volume.share, *volume.quick_access(user), *more, code=code, timeout=1000
    )
    return sorted(result.stdout.splitlines()), result.stderr


def test_every_object_and_byte_is_counted_once(volume, mounted):
    (mounted / "a/b").mkdir(parents=True)
    (mounted / "a/b/large").write_bytes(DATA)
    (mounted / "small").write_bytes(b"12345")
    (mounted / "empty").touch()
    for name in ("second", "a/third"):
        os.link(mounted / "a/b/large", mounted / name)
    os.symlink("t" * 4000, mounted / "link")
    os.mkfifo(mounted / "pipe")
    mounted.unmount()
    assert verify(volume) == ([f"No damage in 3 directories, 5 files, {len(DATA) + 5} bytes."], "")


def test_each_kind_of_damage_is_listed(volume, mounted, vast):
    for folder in ("bucket", "body", "sound"):
        (mounted / folder).mkdir()
        (mounted / folder / "inside").write_bytes(b"data")
    for name in ("last block", "page", "header", "gone", "xattr", os.fsdecode(ODD_NAME)):
        (mounted / name).write_bytes(DATA)
    os.setxattr(mounted / "xattr", "user.large", DATA[:20000])
    os.symlink("t" * 4000, mounted / "link")
    with open(mounted / "sparse", "wb") as file:
        for offset in (0, vast, 15 * vast):
            os.pwrite(file.fileno(), b"x", offset)
    mounted.unmount()
    assert verify(volume)[0][0].startswith("No damage in 4 directories, 11 files")

    root = stored_root(volume)
    spoil(root / "last block", place(0, 699))
    spoil(root / "page", place(1, 3))
    spoil(root / "sparse", place(0, 15 * vast // BLOCK))
    spoil(root / "xattr", (root / "xattr").body.stat().st_size // BLOCK - 1)
    spoil(root / ODD_NAME, 0)
    for name in ("bucket", "link"):
        spoil(root / name, 0)
    os.removexattr((root / "header").body, HEADER_XATTR)
    for name in ("gone", "body"):
        (root / name).body.unlink()

    lines, reasons = verify(volume, code=6)
    names = ["body", "bucket", "gone", "header", "last block", "link", "page", "sparse"]
    names += ["two\\x0alines \\x1b[2J \\xff", "xattr"]
    assert lines == [f"damaged: /{name}" for name in names]
    assert all(f"integrity: /{name}: " in reasons for name in names)
    assert reasons.endswith(
        "damaged paths: 10; restore them from a backup, or save what is left with --repair\n"
    )


def test_a_directory_that_went_back_shows_in_a_link_count(volume, mount, scratch):
    mounted = mount(volume, options="noledger")
    (mounted / "folder").mkdir()
    (mounted / "file").write_bytes(b"data")
    mounted.unmount()
    body = (stored_root(volume) / "folder").body
    shutil.copy2(body, scratch / "old")
    mounted.start()
    os.link(mounted / "file", mounted / "folder/twin")
    mounted.unmount()
    shutil.copy2(scratch / "old", body)
    lines, reasons = verify(volume, code=6)
    assert lines == ["damaged: /file"]
    assert "link count" in reasons


def test_a_wide_and_deep_tree_is_read_to_its_end(volume, mounted, long):
    width, depth = (20000, 1000) if long else (1100, 20)
    folder = os.open(mounted, os.O_RDONLY)
    (mounted / "0").touch()
    for number in range(1, width):
        os.link(mounted / "0", mounted / str(number))
    for _ in range(depth):
        os.mkdir("d" * 255, dir_fd=folder)
        above, folder = folder, os.open("d" * 255, os.O_RDONLY, dir_fd=folder)
        os.close(above)
    os.close(folder)
    mounted.unmount()
    assert verify(volume)[0] == [f"No damage in {depth + 1} directories, 1 files, 0 bytes."]


def test_changes_during_the_check_are_not_damage(volume, mounted, cleanup, long):
    churn = """
import os, random, shutil
random.seed(1)
while True:
    folder = str(random.randrange(20))
    shutil.rmtree(folder, ignore_errors=True)
    os.makedirs("new/inner")
    for name in "abc":
        with open(f"new/inner/{name}", "wb") as file:
            file.write(bytes(random.randrange(2 << 20)))
    os.link("new/inner/a", "new/twin")
    os.rename("new", folder)
"""
    writer = cleanup.enter_context(subprocess.Popen([sys.executable, "-c", churn], cwd=mounted))
    cleanup.callback(writer.kill)
    wait_until(lambda: len(os.listdir(mounted)) > 8)
    for _ in range(20 if long else 1):
        assert verify(volume)[0][0].startswith("No damage")
    assert writer.poll() is None


def test_what_the_caller_may_not_read_is_listed_apart(volume, mounted):
    (mounted / "closed").mkdir(0o700)
    (mounted / "closed/inside").touch()
    for name, mode in (("private", 0o600), ("public", 0o644)):
        (mounted / name).write_bytes(DATA)
        (mounted / name).chmod(mode)
    mounted.unmount()
    # The server then takes the owner for somebody else.
    for name in ("closed", "private", "public"):
        stored = stored_root(volume) / name
        for path in {stored.path, stored.body}:
            os.chown(path, volume.server.users["bob"].uid, -1)
    assert verify(volume, code=7)[0] == ["denied: /closed", "denied: /private"]
    spoil(stored_root(volume) / "public", 3)
    assert verify(volume, code=6)[0] == ["damaged: /public", "denied: /closed", "denied: /private"]


def test_an_outage_is_not_damage(volume, mounted, make_proxy, server):
    (mounted / "file").write_bytes(DATA * 3)
    mounted.unmount()
    proxy = make_proxy(server)

    def fail_midway(data):
        if len(proxy.connections[0].received) > len(DATA):
            proxy.refusing = True
            proxy.cut()
        return data

    proxy.on_received = fail_midway
    lines, reason = verify(volume, "-o", f"port={proxy.port},timeo=10", code=5)
    assert lines == []
    assert "the check is incomplete" in reason


def test_a_terminal_shows_progress(volume, mounted, make_proxy, server):
    (mounted / "file").write_bytes(DATA * 3)
    mounted.unmount()
    proxy = make_proxy(server)

    def make_the_check_last(data):
        if len(proxy.connections) < 6 and len(proxy.connections[-1].received) > 1 << 19:
            proxy.cut()
        return data

    proxy.on_received = make_the_check_last
    ours, theirs = pty.openpty()
    command = [RTNFS, "verify", volume.share, *volume.quick_access(), "-o", f"port={proxy.port}"]
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        subprocess.run(command, stdout=terminal, stderr=terminal, timeout=60, check=True)
        shown = b""
        while b"No damage" not in shown:
            shown += screen.read(4096)
    assert shown.startswith(b"\r\x1b[K")
    assert b"\r\x1b[K1 directories, 1 files, " in shown


def test_json_has_the_documented_keys_and_keeps_odd_names_exact(volume, mounted):
    (mounted / os.fsdecode(ODD_NAME)).write_bytes(b"12345")
    mounted.unmount()
    spoil(stored_root(volume) / ODD_NAME, 0)
    found = report(volume, code=6)
    assert found.pop("error").startswith("damaged paths: 1; ")
    assert found == {
        "complete": True,
        "directories": 1,
        "files": 1,
        "bytes": 0,
        "findings": [
            {
                "kind": "damaged",
                "path": "/two\\x0alines \\x1b[2J \\xff",
                "path_hex": (b"/" + ODD_NAME).hex(),
                "ranges": [],
                "reason": "its data is damaged or was changed on the server",
            }
        ],
        "repairs": [],
        "forgotten": 0,
        "discarded": 0,
        "held": 0,
    }
    (event,) = report(volume, "--repair")["repairs"]
    manual = (CHECKOUT / "docs/reference/verify.md").read_text()
    assert [
        key for key in (*found, *found["findings"][0], *event) if f"`{key}`" not in manual
    ] == []


def test_only_a_clean_walk_makes_the_ledger_forget(volume, mounted):
    for name in ("one", "two", "stays"):
        (mounted / name).write_bytes(b"data")
    assert report(volume)["forgotten"] == 0
    for name in ("one", "two"):
        (mounted / name).unlink()
    mounted.unmount()
    stays = stored_root(volume) / "stays"
    spoil(stays, 0)
    assert report(volume, code=6)["forgotten"] == 0
    spoil(stays, 0)
    assert [report(volume)["forgotten"] for _ in range(2)] == [2, 0]
