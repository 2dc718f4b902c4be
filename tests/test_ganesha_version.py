"""The hook stops every Ganesha but the one that it was built for.

The others are copies of the installed one, whose libraries have been given other names.
"""

import re
import shutil
import struct
from pathlib import Path

import pytest

from support.commands import BUILD, RTNFS, run

HOOK = BUILD / "ganesha-fsal/hook/librtnfs-hook.so"
PROGRAM = Path("/usr/bin/ganesha.nfsd")
LIBRARY = Path("/usr/lib/ganesha/libganesha_nfsd.so").resolve()
NTIRPC = next(Path("/usr/lib").glob("*/libntirpc.so")).resolve()
REMEDY = "; install the rtnfs-server package that goes with it, or build rtnfs again"


def version_of(library):
    return library.name.split(".so.")[1]


def copy_ganesha(folder, renamed=None):
    """Give a ganesha.nfsd that loads copies of its libraries, with one of them at version 9.9."""
    changes = {b"/usr/lib/ganesha\0": b"$ORIGIN".ljust(len(b"/usr/lib/ganesha\0"), b"\0")}
    if renamed:
        changes[renamed.name.encode()] = renamed.name.replace(version_of(renamed), "9.9").encode()
    for path in (PROGRAM, LIBRARY, NTIRPC):
        content = path.read_bytes()
        for old, new in changes.items():
            content = content.replace(old, new)
        copy = folder / changes.get(path.name.encode(), path.name.encode()).decode()
        copy.write_bytes(content)
        shutil.copymode(path, copy)
    return folder / PROGRAM.name


def with_hook(*command, code=0, **env):
    """Run a command as a site would, whose unit has the hook in LD_PRELOAD."""
    runtimes = re.findall(r"=> (\S*/lib[at]san\.\S*)", run("ldd", HOOK).stdout)
    env |= {"LD_PRELOAD": " ".join([*runtimes, str(HOOK)]), "ASAN_OPTIONS": "detect_leaks=0"}
    return run(*command, code=code, env=env)


def test_the_right_ganesha_has_all_that_the_hook_needs(scratch):
    result = with_hook(copy_ganesha(scratch), "-v", LD_BIND_NOW=1, LD_LIBRARY_PATH=scratch)
    assert f"V{version_of(LIBRARY)}" in result.stdout
    assert result.stderr == ""


def test_nothing_of_ntirpc_is_taken_for_its_namesake_in_the_c_library():
    def names(library, which):
        return set(run("nm", "--dynamic", "--format=just-symbols", which, library).stdout.split())

    libc = re.search(r"=> (\S*/libc\.so\S*)", run("ldd", HOOK).stdout)[1]
    in_libc, in_ntirpc = (
        {name.split("@")[0] for name in names(library, "--defined-only")}
        for library in (libc, NTIRPC)
    )
    assert "svcerr_systemerr" in in_libc & in_ntirpc
    assert not names(HOOK, "--undefined-only") & in_libc & in_ntirpc


@pytest.mark.parametrize(("part", "library"), [("Ganesha", LIBRARY), ("ntirpc", NTIRPC)])
def test_another_version_ends_before_it_does_anything(scratch, part, library):
    program = copy_ganesha(scratch, library)
    assert "Release" in run(program, "-v", env={"LD_LIBRARY_PATH": scratch}).stdout
    result = with_hook(program, "-v", code=1, LD_LIBRARY_PATH=scratch)
    assert result.stdout == ""
    assert result.stderr.endswith(
        f"rtnfs was built for {part} {version_of(library)}, but this one is 9.9{REMEDY}\n"
    )


def test_a_build_with_other_structures_is_refused(scratch):
    program = copy_ganesha(scratch)
    for path in (program, scratch / LIBRARY.name):
        symbols = run("nm", "--dynamic", "--print-size", path).stdout
        for found in re.findall(r"(?m)^(\w+) (\w+) \w nfs_param$", symbols):
            address, size = (int(number, 16) for number in found)
            old, new = (struct.pack("=QQ", address, size + more) for more in (0, 8))
            path.write_bytes(path.read_bytes().replace(old, new))
    assert "built with other settings" in with_hook(program, "-v", code=1).stderr


def test_a_ganesha_without_those_libraries_is_refused(scratch):
    program = shutil.copy("/bin/true", scratch / PROGRAM.name)
    assert "of an unknown version" in with_hook(program, code=1).stderr


def test_the_shell_that_starts_ganesha_is_left_alone():
    result = with_hook("bash", "-c", f"{PROGRAM} -v; echo $?")
    assert (result.stdout.splitlines()[-1], result.stderr) == ("0", "")


def test_start_gives_the_cause_and_leaves_nothing_running(make_server, scratch):
    server = make_server()
    script = f'mount --bind "$0" {PROGRAM} && exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", script, copy_ganesha(scratch, LIBRARY)]
    result = run(
        *command, RTNFS, "server", "start", server.dir, code=1, env={"LD_LIBRARY_PATH": scratch}
    )
    (line,) = result.stderr.splitlines()
    assert line.endswith(f"built for Ganesha {version_of(LIBRARY)}, but this one is 9.9{REMEDY}")
    assert not any(server.pids().values())
