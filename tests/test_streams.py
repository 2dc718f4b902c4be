"""How streams share a link: the queue that they leave, bwlimit, and added connections."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.waiting import wait_until

MIB = 1 << 20
DATA = random.Random(20).randbytes(3 * MIB)


def test_a_slow_link_gets_a_short_queue_either_way(mount, volume, make_proxy):
    proxy = make_proxy(volume.server, delay=0.02, rate=MIB)
    far = mount(volume, via=proxy, options="disk_cache=0")
    (far / "large").write_bytes(DATA)
    far.remount()
    assert (far / "large").read_bytes() == DATA
    assert 0 < proxy.longest_queue < MIB
    assert far.status()["connections"] == 1


def test_a_reader_that_stops_has_fetched_little_more(mount, volume, make_proxy):
    (mount(volume) / "large").write_bytes(DATA * 3)
    proxy = make_proxy(volume.server, delay=0.02, rate=MIB)
    far = mount(volume, via=proxy)
    with (far / "large").open("rb") as file:
        assert file.read(2 * MIB) == DATA[: 2 * MIB]
    assert far.log() == ""
    far.unmount()
    assert len(proxy.received) < 3.5 * MIB


@pytest.mark.parametrize("sec", ["krb5rt", "sys"])
def test_bwlimit_holds_each_direction(mount, mount_plain, volume, sec):
    options, name = "bwlimit=2M,disk_cache=0", f"limited-{os.getpid()}"
    limited = mount(volume, options=options) if sec == "krb5rt" else mount_plain(options=options)
    began = time.monotonic()
    (limited / name).write_bytes(DATA)
    assert time.monotonic() - began > 1
    limited.remount()
    began = time.monotonic()
    assert (limited / name).read_bytes() == DATA
    assert time.monotonic() - began > 1
    (limited / name).unlink()


@pytest.mark.long
def test_waiting_for_bwlimit_is_no_time_out(mount, volume):
    limited = mount(volume, options="bwlimit=256K,soft,timeo=20")
    with (limited / "log").open("ab", buffering=0) as file:
        for at in range(0, len(DATA), MIB):  # an append is never split
            file.write(DATA[at : at + MIB])
        os.fsync(file.fileno())
    assert (mount(volume) / "log").read_bytes() == DATA
    assert (limited.status()["last_error"], limited.log()) == (None, "")


@pytest.mark.long
def test_a_wait_for_bwlimit_may_outlast_a_calls_lifetime(mount, volume):
    limited = mount(volume, options="bwlimit=32K,soft")

    def append(number):
        with (limited / str(number)).open("ab") as file:
            file.write(DATA[:1_000_000])

    with ThreadPoolExecutor(7) as pool:  # the last waits for over 180 s
        list(pool.map(append, range(7)))
    other = mount(volume)
    assert all((other / str(number)).read_bytes() == DATA[:1_000_000] for number in range(7))


@pytest.mark.long
def test_a_burst_under_bwlimit_is_all_there_for_the_next_reader(mount, volume):
    limited, other = mount(volume, options="bwlimit=64K"), mount(volume)
    (limited / "folder").mkdir()
    names = {str(number) for number in range(40)}
    for name in names:
        (limited / "folder" / name).write_bytes(DATA[:20_000])
    assert limited.status()["write_behind"] == "running"
    assert set(os.listdir(other / "folder")) == names


def stream_until(far, condition):
    def has_streamed_enough():
        (far / "large").write_bytes(DATA * 4)
        return condition()

    wait_until(has_streamed_enough, 60, "a stream to fill one connection")


@pytest.mark.tsan
def test_a_long_fast_link_gets_more_connections_and_may_lose_them(mount, volume, make_proxy):
    proxy = make_proxy(volume.server, delay=0.15)
    far = mount(volume, via=proxy)
    stream_until(far, lambda: any(len(each.sent) > MIB // 2 for each in proxy.connections[1:]))
    assert far.status()["connections"] > 1
    proxy.refusing = True
    with (far / "other").open("wb") as file:
        file.write(DATA)
        for added in proxy.connections[1:]:
            added.cut()
        file.write(DATA)
    assert (mount(volume) / "other").read_bytes() == DATA * 2
    status = far.status()
    assert (status["reconnects"], status["last_error"], far.log()) == (0, None, "")


@pytest.mark.long
def test_nconnect_fixes_the_number_and_unused_connections_go(mount, volume, make_proxy):
    proxies = [make_proxy(volume.server, delay=0.15) for _ in range(2)]
    fixed, free = mount(volume, via=proxies[0], options="nconnect=1"), mount(volume, via=proxies[1])
    (fixed / "fixed").write_bytes(DATA * 12)
    assert len(proxies[0].connections) == 1
    stream_until(free, lambda: free.status()["connections"] > 1)
    wait_until(lambda: free.status()["connections"] == 1, 60, "the added connections to close")
    assert (free / "fixed").read_bytes() == DATA * 12
