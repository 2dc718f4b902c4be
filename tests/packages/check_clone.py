"""A clone's ./quickstart, and an installation that outlives it. ./ci/check-packages runs this."""

from contextlib import ExitStack

import pytest

from support.commands import CHECKOUT, run


@pytest.mark.time_limit(3600)
def test_a_clone_runs_quickstart_and_its_installation_outlives_it(scratch, cleanup):
    clone, folder, prefix = scratch / "clone", scratch / "demo", scratch / "prefix"
    key = ["--passfile", scratch / "pass"]
    own = {"env": {"RTNFS_BUILD": "", "XDG_STATE_HOME": ""}, "cwd": clone, "timeout": None}
    (scratch / "pass").write_text("a passphrase for the clone\n")
    run("git", "clone", "--quiet", CHECKOUT.as_uri(), clone)
    with ExitStack() as stack:
        stack.callback(run, "./quickstart", "--stop", folder, code=None, **own)
        assert "Only you can read this." in run("./quickstart", folder, *key, **own).stdout
        run("./ci/build", "--prefix", prefix, **own)
    run("rm", "-rf", "--one-file-system", clone)

    rtnfs = ["env", "-i", f"XDG_STATE_HOME={folder}/state", prefix / "bin" / "rtnfs"]
    cleanup.callback(run, *rtnfs, "server", "stop", folder / "server")
    run(*rtnfs, "server", "start", folder / "server")
    share = ["127.0.0.1:/quickstart", "--profile", folder / "profile", *key]
    run(*rtnfs, "mount", *share, folder / "mnt")
    cleanup.callback(run, *rtnfs, "unmount", folder / "mnt")
    assert (folder / "mnt" / "hello.txt").read_text() == "Only you can read this.\n"
    (folder / "mnt" / "more").write_text("written with no checkout")
    run(*rtnfs, "verify", *share)
