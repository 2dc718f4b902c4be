"""Exports that are full, unfit or restricted."""

import os
import re
import signal

import pytest

from support import wire
from support.commands import run
from support.disk import fill
from support.transactions import (
    BLOCK,
    COMMIT,
    Writer,
    blocks_of,
    new_name,
    removal,
    volume_ops,
)
from support.waiting import wait_until
from support.wire import Status, write


@pytest.fixture
def mount_export(make_server, cleanup):
    """mount_export(*mount arguments) gives a stopped Server with that file system as its export."""

    def make(*arguments):
        server = make_server(options=())
        server.add_user("alice")
        # Once, so that there is a configuration.
        server.start()
        server.stop()
        run("mount", *arguments, server.export)
        cleanup.callback(run, "umount", "--lazy", server.export)
        server.export.chmod(0o1777)
        return server

    return make


def ext4_image(folder, block_size):
    image = folder / "image"
    run("mkfs.ext4", "-q", "-b", block_size, "-m", "0", image, "16M")
    return ["-o", "loop", image]


@pytest.mark.parametrize("kind", ["tmpfs", "ext4"])
@pytest.mark.local_disk
def test_a_full_disk_leaves_the_old_state(mount_export, scratch, kind):
    tmpfs = ["-t", "tmpfs", "-o", "size=4m", "tmpfs"]
    server = mount_export(*(tmpfs if kind == "tmpfs" else ext4_image(scratch, BLOCK)))
    server.start()
    with Writer(server) as alice:
        top = alice.make_volume()
        alice.run(*top.update(blocks=1), write(0, blocks_of("d")), COMMIT)
        file, sparse = alice.make_file(top, "ab"), alice.make_file(top, "a", blocks=16)
        alice.run(*sparse.update(), write(15 * BLOCK, blocks_of("z")), COMMIT)
        directory = alice.make_directory(top, "a")
        fill(server.export / "filler", spare_blocks=3)

        much = blocks_of("x" * 14)
        overwrite = [*file.update(blocks=16), wire.deallocate(0, BLOCK), write(BLOCK, much[:BLOCK])]
        for ops in (
            [*overwrite, write(2 * BLOCK, much), COMMIT],
            [*overwrite, wire.allocate(0, 16 * BLOCK), COMMIT],
            [*overwrite, *alice.creation(top, new_name(), much)],
            [*overwrite, *alice.creation(top, new_name(), much, directory=True)],
            [*overwrite, *sparse.update(), write(0, much), COMMIT],
        ):
            assert alice.refusal(top, *ops) == Status.NOSPC
        assert alice.status(*volume_ops("big", *alice.new_root(slots=2000))) == Status.NOSPC
        assert not (server.export / "big").exists()

    fill(server.export / "more", spare_blocks=0)
    server.restart()
    with Writer(server) as alice:
        for node in (directory, sparse):
            alice.run(*removal(top, node.name, write(0, blocks_of("e"))))
        assert top.body_path.read_bytes() == blocks_of("e")
        assert sorted(os.listdir(top.path)) == [file.name, "rtnfs.dir", "rtnfs.volume"]


@pytest.mark.local_disk
def test_ganesha_refuses_to_start_without_what_the_plugin_needs(mount_export, scratch):
    server = mount_export(*ext4_image(scratch, 1024))
    command = ["ganesha.nfsd", "-F", "-f", "run/ganesha.conf", "-L", "STDERR", "-p", "run/test.pid"]
    sanitizer = (server.dir / "run/plugins/librtnfs-dlopen.so").exists()
    runtime = run("cc", "-print-file-name=libasan.so").stdout.strip()
    preload = f"run/plugins/librtnfs-dlopen.so {runtime} " if sanitizer else ""
    settings = server.dir / "run/ganesha.conf"
    generated = settings.read_text()
    for hook, dropped, message in [
        ("run/plugins/librtnfs-hook.so", "", "cannot hold a user xattr of 3584 bytes"),
        ("run/plugins/librtnfs-hook.so", "Dir_Chunk = 0;", "put Dir_Chunk = 0;"),
        ("", "", "needs the librtnfs-hook.so"),
    ]:
        settings.write_text(generated.replace(dropped, ""))
        env = {
            "LD_PRELOAD": preload + hook,
            "ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0",
            "RTNFS_USERS": server.dir / "users",
            "RTNFS_POLICY": server.dir / "policy",
        }
        assert message in run(*command, cwd=server.dir, env=env, code=2, timeout=20).stderr


def test_a_reloaded_export_keeps_to_its_new_limits(private_server):
    def reload(setting, value):
        path = private_server.dir / "run/ganesha.conf"
        path.write_text(re.sub(rf"{setting} = \w+;", f"{setting} = {value};", path.read_text()))
        os.kill(private_server.pids()["nfs"], signal.SIGHUP)

    with Writer(private_server) as alice:
        top = alice.make_volume()
        long_write = [*top.update(blocks=16), write(0, blocks_of("a" * 16))]
        reload("MaxWrite", 8 * BLOCK)
        wait_until(lambda: alice.status(*long_write) != Status.OK)
        assert alice.refusal(top, *long_write, COMMIT) == Status.INVAL

        reload("Access_Type", "RO")
        wait_until(lambda: alice.status(*top.update()) != Status.OK)
        assert alice.refusal(top, *top.update(), COMMIT) == Status.ROFS
        assert alice.refusal(top, wire.putfh(top.body), wire.setxattr("note")) == Status.ROFS
