"""Fixtures of the ACL tests, which each of their modules loads as a plug-in."""

import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.acl import USERS, PolicyClient, Team
from support.mount import Mount, Volume

HUNG_S = 100


@pytest.fixture(scope="session")
def shared_mounts(session_server, scratch_root):
    """A Volume with a Mount for each user. Tests share them."""

    def folder():
        return Path(tempfile.mkdtemp(prefix="team", dir=scratch_root))

    volume = Volume(session_server, folder(), "alice", ())
    with ExitStack() as stack:
        mounts = []
        for user in USERS:
            mounts.append(
                Mount(folder(), volume.share, [*volume.quick_access(user), "-o", "actimeo=0"])
            )
            stack.callback(mounts[-1].close)
            mounts[-1].start()
        mounts[0].path.chmod(0o777)
        yield volume, mounts


@pytest.fixture
def team(shared_mounts, server):
    volume, mounts = shared_mounts
    rescue = threading.Timer(HUNG_S, lambda: [mount.kill() for mount in mounts])
    rescue.start()
    yield Team(volume, mounts)
    rescue.cancel()


@pytest.fixture
def policy(server, cleanup):
    """policy(user, server=server) gives a PolicyClient."""
    return lambda user, server=server: cleanup.enter_context(PolicyClient(server, user))
