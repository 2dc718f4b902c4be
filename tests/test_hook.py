"""docs/reference/hook.md lists the stand-ins. A Ganesha that bypasses a vital one won't serve."""

import os
import re
import shutil
import signal
import struct
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from support.commands import BUILD, CHECKOUT, copy_of_the_build, run
from support.waiting import wait_until
from support.wire import Client, Status, walk

LIBRARIES = BUILD / "ganesha-fsal/hook"
ROWS = [
    (group.lower(), *row)
    for group, text in re.findall(
        r"(?ms)^## (\w+)$(.*?)(?=^## )", (CHECKOUT / "docs/reference/hook.md").read_text()
    )
    for row in re.findall(r"(?m)^\| `(\w+)` \| (\w+) \| (yes|no) \| \w.* \|$", text)
]
PROVED = [function for _, function, _, proved in ROWS if proved == "yes"]


def test_the_page_lists_each_exported_function_in_its_group():
    exported = []
    for path in LIBRARIES.glob("librtnfs-*.so"):
        symbols = run("nm", "--dynamic", "--defined-only", path).stdout
        exported += [(path.stem[9:], name) for name in re.findall(r"(?m) [TWi] (\w+)", symbols)]
    if not (LIBRARIES / "librtnfs-dlopen.so").exists():  # only a sanitizer build has it
        exported.append(("dlopen", "dlopen"))
    assert sorted(exported) == sorted((library, function) for _, function, library, _ in ROWS)
    for group, function, _, _ in ROWS:
        sources = (CHECKOUT / "ganesha-fsal/hook" / group).glob("*.c")
        definition = re.compile(rf"(?m)^\w.*[ *]{function}\(")
        assert any(definition.search(path.read_text()) for path in sources), (group, function)


def test_the_page_marks_what_the_self_test_requires():
    source = (CHECKOUT / "ganesha-fsal/hook/self_test.c").read_text()
    assert sorted(re.findall(r'\[STAND_IN_\w+\] = \{"(\w+)"', source)) == sorted(PROVED)


def hide(library, function):
    """Make the loader pass over a stand-in, as it would if Ganesha had bound that call itself."""
    symbols = run("readelf", "--wide", "--dyn-syms", library).stdout
    address, size = re.search(rf"(?m): (\w+) +(\d+) FUNC .* {function}$", symbols).groups()
    content = bytearray(library.read_bytes())
    visibility = content.index(struct.pack("=QQ", int(address, 16), int(size))) - 3
    content[visibility] = 2  # STV_HIDDEN, in the st_other of an Elf64_Sym
    library.write_bytes(content)


@pytest.mark.parametrize("function", PROVED)
def test_a_server_whose_ganesha_bypasses_a_stand_in_does_not_start(make_server, scratch, function):
    server = make_server()
    command = copy_of_the_build(scratch / "copy")
    hide(scratch / "copy/ganesha-fsal/hook/librtnfs-hook.so", function)
    (line,) = run(command, "server", "start", server.dir, code=1).stderr.splitlines()
    assert f"this Ganesha bypasses the hook's {function}, so " in line
    assert not any(server.pids().values())


@pytest.fixture
def start_by_hand(closed_server, cleanup):
    """Stop the server's Ganesha. start_by_hand(*wrapper) runs it again, as a site would its own."""
    server = closed_server
    arguments, settings = (
        Path(f"/proc/{server.pids()['nfs']}/{part}").read_text().split("\0")[:-1]
        for part in ("cmdline", "environ")
    )
    env = dict(setting.split("=", 1) for setting in settings)
    server.kill("nfs")

    def start(*wrapper):
        preload = f"LD_PRELOAD={env.pop('LD_PRELOAD')}"
        command = [*wrapper, "env", preload, *arguments]
        with (server.dir / "log/nfs.log").open("ab") as log:
            daemon = subprocess.Popen(command, cwd=server.dir, env=env, stdout=log, stderr=log)
        cleanup.callback(daemon.wait)
        cleanup.callback(daemon.kill)
        return daemon

    return start


def serves(server):
    """False if it hangs up on rt-privacy."""
    with suppress(ConnectionError), Client(server) as alice:
        return alice.status(*walk("/rtnfs")) == Status.OK
    return False


@pytest.mark.local_disk
def test_a_sites_own_ganesha_ends_too(closed_server, start_by_hand):
    hook = closed_server.dir / "run/plugins/librtnfs-hook.so"
    hook.unlink()
    shutil.copy(LIBRARIES / hook.name, hook)
    hide(hook, "nfs4_export_check_access")
    assert start_by_hand().wait(20) == 2
    assert "bypasses the hook's nfs4_export_check_access" in closed_server.log()


@pytest.mark.local_disk
def test_nobody_is_served_until_the_self_test_has_passed(closed_server, start_by_hand):
    inject = ["--trace=connect", "--inject=connect:error=EHOSTUNREACH", "--output=/dev/null"]
    daemon = start_by_hand("strace", "--daemonize", "--follow-forks", *inject)
    wait_until(lambda: "rt-privacy is off until" in closed_server.log())
    assert not serves(closed_server)

    tracer = re.search(r"TracerPid:\s*([1-9]\d*)", Path(f"/proc/{daemon.pid}/status").read_text())
    os.kill(int(tracer[1]), signal.SIGKILL)
    wait_until(lambda: serves(closed_server))


@pytest.mark.local_disk
def test_a_ganesha_without_version_4_0_serves_and_says_what_went_untested(
    closed_server, start_by_hand
):
    settings = closed_server.dir / "run/ganesha.conf"
    settings.write_text(settings.read_text().replace("NFSv4 {", "NFSv4 { Minor_Versions = 1, 2;"))
    start_by_hand()
    wait_until(lambda: "nfs4_export_check_access goes untested" in closed_server.log())
    assert serves(closed_server)


@pytest.mark.local_disk
def test_a_handle_is_tried_again_when_the_kernel_says_enomem(closed_server, make_volume, mount):
    """As ext4 does while it reuses the inode of a file that another client has removed."""
    volume = make_volume(server=closed_server)
    mounted = mount(volume)
    (mounted / "file").write_text("text")
    mounted.remount()
    with closed_server.traced("open_by_handle_at", "error=ENOMEM:when=1+2") as made:
        assert (mounted / "file").read_text() == "text"
    assert made
