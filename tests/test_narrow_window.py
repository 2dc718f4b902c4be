"""A server may announce any GSS window, and a call then waits for room before it is even sent."""

import uuid
from contextlib import ExitStack, closing

from support.gateway import Gateway
from support.trees import error_of
from support.waiting import wait_until

CONTEXTS = 8  # of one krb5p connection


def test_a_full_window_does_not_hold_a_soft_mount_past_its_time_out(server, mount_plain, cleanup):
    gateway = cleanup.enter_context(closing(Gateway(server, window=1)))
    mounted = mount_plain("krb5p", via=gateway, options="soft,timeo=20,nconnect=1")
    folder = mounted / uuid.uuid4().hex
    folder.mkdir()
    with ExitStack() as files:
        for number in range(CONTEXTS):
            files.enter_context(open(folder / str(number), "w"))
        gateway.silent = True
    # Nobody waits for a CLOSE, so nothing times these out.
    wait_until(lambda: gateway.lost >= CONTEXTS)

    assert error_of(folder.chmod, 0o700) == "ETIMEDOUT"
    gateway.silent = False
    assert "did not answer in time" in mounted.log()
    assert "has stopped answering" not in mounted.log(), "it waited for the limit on silence"
    wait_until(lambda: error_of(folder.chmod, 0o700) is None)
