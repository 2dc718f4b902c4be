"""What killed mounts leave in a frozen set: a laptop's work on `away`, and a burst on `burst`."""

import os

from freeze_maker import pick, put
from support.commands import rtnfs
from support.conflicts import contents, shell
from support.frozen import describe_tree
from support.network import Host
from support.proxy import Proxy
from support.stored import BLOCK, HEADER_XATTR
from support.waiting import wait_until

# Every kind of operation that a spool can hold. An append shows if it is done twice.
CHANGES = """echo more >>log; mkdir made; echo new >made/file; ln -s file made/link
    mv old renamed; rm doomed; rmdir empty; truncate -s 2 cut; chmod 600 cut; ln cut made/cut"""


def fill(tree):
    tree.mkdir()
    shell(tree, "echo first | tee log old doomed cut both; mkdir empty")


def change(tree):
    shell(tree, CHANGES)
    os.setxattr(tree / "made/file", "user.set", b"behind")
    os.removexattr(tree / "log", "user.removed")


def make_away(maker):
    """The laptop has had a conflict, and was killed while it worked offline again."""
    maker.init("away")
    other, state = maker.mount("away"), maker.work / "laptop"
    fill(other / "tree")
    os.setxattr(other / "tree/log", "user.removed", b"")
    for name in ("tree/pinned", "cached"):
        put(other / name, pick.randbytes(3 * BLOCK))
    other.sync()
    laptop = maker.mount("away", key="alice.key", options="rw", state=state, keeps_cache=True)
    tree, nowhere = laptop / "tree", Host(maker.cleanup)
    laptop.rtnfs("pin", tree)
    laptop.unmount()
    with nowhere.entered():
        laptop.start()
        (tree / "both").write_text("the laptop's\n")
        laptop.unmount()
    (other / "tree/both").write_text("the other's\n")
    other.unmount()

    laptop.start()
    wait_until(lambda: not laptop.status()["offline"], 60, "the backlog to be delivered")
    laptop.rtnfs("pin", tree)
    maker.manifest["cached"] = (laptop / "cached").read_bytes()[:16].hex()
    wait_until(lambda: any(laptop.cache.glob("rtnfs/*.recent/*")), what="the cache to fill")
    laptop.unmount()
    with nowhere.entered():
        laptop.start()
        change(tree)
        maker.manifest["away"] = describe_tree(tree)
        status = laptop.status()
        laptop.kill()
    assert status["offline_operations"] and status["conflicts"] and status["pins"], status
    maker.manifest["laptop"] = {key: status[key] for key in ("conflicts", "pins")}
    for pattern in ("spool/*.spool", "spool/*.conflicts", "pins/*"):
        assert any(state.glob(f"rtnfs/{pattern}")), f"no {pattern}"
    assert any(laptop.cache.glob("rtnfs/*.pinned/*")), "nothing pinned is cached"


def begin_burst(maker):
    """Leave a killed mount's numbers and a count, for the next checkpoint to save."""
    maker.init("burst")
    rtnfs("server", "quota", maker.server.dir, "burst", "64M")
    mount = maker.mount("burst")
    fill(mount / "tree")
    os.setxattr(mount / "tree/log", "user.removed", b"")
    mount.sync()
    mount.kill()


def cut_burst_short(maker):
    """The server logs a batch whose reply is lost, and the rest is only in the spool."""
    link = Proxy(maker.server.host, maker.server.port)
    maker.cleanup.callback(link.close)
    state, body = maker.work / "desk", (maker.stored("burst") / "tree" / "log").body
    mount = maker.mount("burst", options=f"port={link.port}", state=state)
    tree = mount / "tree"
    contents(tree)
    mount.begin_burst(mount.path, tree, *tree.iterdir())
    wait_until(lambda: not mount.status()["spooled_operations"])
    link.on_received = lambda _: b""
    header = os.getxattr(body, HEADER_XATTR)
    shell(tree, "echo once >>log")
    wait_until(lambda: os.getxattr(body, HEADER_XATTR) != header, what="the batch")
    change(tree)
    maker.manifest["burst"] = describe_tree(tree)
    assert mount.status()["spooled_operations"] > 10
    mount.kill()
    stored = maker.stored("burst") / "tree"
    assert (stored / "log").contents() == b"first\nonce\n", "not just the first batch has arrived"
    assert any(state.glob("rtnfs/spool/*.spool")), "no spool"
    assert any(maker.server.export.glob("rtnfs.new/writer-*")), "no note of the burst"
