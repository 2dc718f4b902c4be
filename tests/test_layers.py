"""The build's check of the dependencies between folders."""

import shutil

import pytest

from support.commands import BUILD, CHECKOUT, run

CHECK = ["/usr/bin/python3", CHECKOUT / "ci" / "check_layers.py"]


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("common/x.c", '"format/header.h"'),
        ("client-module/nfs/x.h", "<keymgmt/secret.h>"),
        ("client-module/volume/x.c", "<fuse_lowlevel.h>"),
        ("ganesha-fsal/x.c", '"keymgmt/keyring.h"'),
        ("ganesha-fsal/hook/x.c", '"common/../keymgmt/keyring.h"'),
        ("unplanned/x.c", "<stdio.h>"),
    ],
)
def test_include_against_the_order(scratch, source, header):
    (scratch / source).parent.mkdir(parents=True)
    (scratch / source).write_text(f"#include {header}\n")
    assert source in run(*CHECK, scratch, code=1).stderr


def test_key_code_in_the_server(scratch):
    (scratch / "keymgmt").symlink_to(BUILD / "keymgmt")
    (scratch / "policy").symlink_to(BUILD / "policy")
    (scratch / "ganesha-fsal" / "hook").mkdir(parents=True)
    shutil.copy(BUILD / "ganesha-fsal" / "libfsalrtp.so", scratch / "ganesha-fsal")
    spoiled = "ganesha-fsal/hook/librtnfs-hook.so"
    run("ld", "-r", "-u", "secret_new", "keymgmt/libkeymgmt.a", "-o", spoiled, cwd=scratch)
    complaints = run(*CHECK, scratch, scratch, code=1).stderr
    assert "librtnfs-hook.so links secret_new" in complaints
    assert "libfsalrtp.so" not in complaints
    assert "rtnfs-policyd" not in complaints


@pytest.mark.parametrize(
    ("folder", "call", "named"),
    [
        pytest.param("format", "open(text, 0)", "open", marks=pytest.mark.long),
        ("format", 'printf("%d", *text)', "printf"),
        pytest.param("keymgmt", "isatty(0)", "isatty", marks=pytest.mark.long),
        pytest.param("keymgmt", "fork()", "fork", marks=pytest.mark.long),
        ("keymgmt", "!getenv(text)", "getenv"),
    ],
)
def test_input_or_output_in_the_core(scratch, folder, call, named):
    checkout, build = scratch / "checkout", scratch / "build"
    checkout.mkdir()
    (build / folder).mkdir(parents=True)
    for product in [*BUILD.iterdir(), *(BUILD / folder).iterdir()]:
        if not (link := build / product.relative_to(BUILD)).exists():
            link.symlink_to(product)
    run(*CHECK, checkout, build)

    headers = "".join(f"#include <{name}.h>\n" for name in ("fcntl", "stdio", "stdlib", "unistd"))
    (scratch / "x.c").write_text(f"{headers}int stray(char *text) {{ return {call}; }}\n")
    run("cc", "-O2", "-D_FORTIFY_SOURCE=2", "-c", "x.c", cwd=scratch)
    run("ar", "rc", build / folder / "libstray.a", "x.o", cwd=scratch)
    (complaint,) = run(*CHECK, checkout, build, code=1).stderr.splitlines()
    assert f"{folder}/libstray.a calls" in complaint
    assert named in complaint
