"""Taking back opens and locks after the server restarts, and how long the grace period lasts."""

import fcntl
import os
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.descriptors import lock, obstacle
from support.rounds import Rounds
from support.trees import error_of
from support.waiting import wait_until

# At 100 ms these take a third of the default grace period.
ROUND_TRIPS_MAX = 100
STARTS = range(0, 10, 2)


def restart(server):
    server.kill()
    server.start()


def is_locked_throughout(path):
    with open(path, "rb") as file:
        return all(obstacle(file, start, 1) == fcntl.F_WRLCK for start in STARTS)


def lock_files(mounted, open_fd, count):
    """Give descriptors of new files, named by their index, each with a lock at all of STARTS."""
    held = [open_fd(mounted / str(number)) for number in range(count)]
    for fd in held:
        for start in STARTS:
            lock(fd, fcntl.F_WRLCK, start, 1)
    return held


def test_many_locks_take_few_round_trips(
    closed_server, make_volume, mount, make_proxy, open_fd, long
):
    count = 2000 if long else 200
    resource.setrlimit(resource.RLIMIT_NOFILE, 2 * resource.getrlimit(resource.RLIMIT_NOFILE)[1:])
    volume, proxy = make_volume(server=closed_server), make_proxy(closed_server)
    here = mount(volume, via=proxy)
    held = lock_files(here, open_fd, count)
    calls_before = here.status()["calls"]
    proxy.refusing = True
    restart(closed_server)

    def come_back():
        proxy.refusing = False
        lock(held[0], fcntl.F_WRLCK, 100, 1)

    round_trips = Rounds(proxy).of(come_back)
    proxy.on_sent = proxy.on_received = None

    assert round_trips <= ROUND_TRIPS_MAX
    assert here.status()["calls"] - calls_before < count * len(STARTS) / 4
    there = mount(volume)
    assert all(is_locked_throughout(there / str(number)) for number in range(count))


def test_a_refused_claim_costs_no_other(private_server, mount_plain, open_fd):
    private_server.configure(lease=60)
    held = lock_files(mount_plain(server=private_server), open_fd, 200)
    gone = {0, 1, 6, 7, 8, 199}
    private_server.kill()
    for number in gone:
        (private_server.plain / str(number)).unlink()
    private_server.start()

    there = mount_plain(server=private_server)
    for number, fd in enumerate(held):
        if number in gone:
            assert error_of(lock, fd, fcntl.F_UNLCK) == "EIO"
            os.dup2(held[2], fd)  # unlike close, this does not report the loss once more
            lock(fd, fcntl.F_UNLCK, 100, 1)
        else:
            assert is_locked_throughout(there / str(number))


@pytest.fixture
def interrupted_grace(private_server, make_volume, mount, make_proxy, open_fd):
    """A long grace period, in which one mount is back. Another, with a lock, is kept away."""
    private_server.configure(lease=120)
    volume, proxy = make_volume(server=private_server), make_proxy(private_server)
    prompt, late = mount(volume), mount(volume, via=proxy)
    lock(open_fd(late / "held"), fcntl.F_WRLCK)
    proxy.refusing = True
    restart(private_server)
    wait_until(lambda: any((private_server.store / "recovery/v4recov").iterdir()))
    return prompt, proxy


@pytest.mark.parametrize("crashes", [1, 2])
def test_more_crashes_neither_prolong_grace_nor_cost_a_lock(
    private_server, interrupted_grace, crashes
):
    prompt, proxy = interrupted_grace
    for _ in range(crashes):
        restart(private_server)
    proxy.refusing = False

    def look():
        with open(prompt / "held", "rb") as file:
            return obstacle(file)

    with ThreadPoolExecutor() as pool:
        looking = pool.submit(look)
        try:
            wait_until(looking.done, 40, "a grace period of three minutes to end early")
        finally:
            if not looking.done():
                prompt.kill()
    assert looking.result() == fcntl.F_WRLCK
