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
