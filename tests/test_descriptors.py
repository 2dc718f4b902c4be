"""A server's descriptors last, however much its clients read and open."""

import os
import resource
import socket
from contextlib import ExitStack

import pytest

from support.metrics import of_server
from support.trees import error_of
from support.waiting import wait_until
from support.wire import Client, Status, walk

pytestmark = [pytest.mark.local_disk, pytest.mark.unsanitized]


def descriptors(server):
    return len(os.listdir(f"/proc/{server.pids()['nfs']}/fd"))


def limit(server, count):
    pid = server.pids()["nfs"]
    _, hard = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (count, hard))


def test_reading_many_files_leaves_few_open(closed_server, make_volume, mount):
    limit(closed_server, 256)
    mounted = mount(make_volume(server=closed_server))
    for number in range(300):
        (mounted / str(number)).write_text(str(number))
    mounted.remount()
    before = descriptors(closed_server)
    for number in range(300):
        assert (mounted / str(number)).read_text() == str(number)
    assert descriptors(closed_server) < before + 32


def test_opens_leave_room_for_everything_else(closed_server, make_volume, mount):
    limit(closed_server, 256)
    volume = make_volume(server=closed_server)
    greedy = mount(volume)
    (greedy / "file").touch()
    with ExitStack() as stack:

        def open_again():
            return stack.enter_context((greedy / "file").open("ab", buffering=0))

        first = open_again()
        assert {error_of(open_again) for _ in range(256)} == {None, "ENFILE"}
        first.write(b"text")
        os.fsync(first.fileno())
        other = mount(volume)
        (other / "folder").mkdir()
        assert (other / "file").stat().st_size == 4
    assert of_server(closed_server)("server_denials_total", reason="descriptors") > 50
    wait_until(lambda: "for lack of descriptors" in closed_server.log())
    wait_until(lambda: error_of((other / "file").read_text) is None)


def test_the_server_listens_on_after_it_had_no_descriptor(closed_server):
    limit(closed_server, 3)
    with socket.create_connection((closed_server.host, closed_server.port)):
        wait_until(lambda: "for lack of descriptors" in closed_server.log())
        limit(closed_server, 256)
    with Client(closed_server, "alice") as client:
        assert client.status(*walk("/rtnfs")) == Status.OK


def test_a_connection_is_served_whatever_its_number(closed_server, make_volume, mount):
    """The hook's tables come in chunks of 4,096."""
    volume = make_volume(server=closed_server)
    mounted = mount(volume)
    (mounted / "file").write_text("text")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    limit(closed_server, hard)
    with ExitStack() as stack:
        for _ in range(4200):
            stack.callback(os.close, os.open(mounted / "file", os.O_RDONLY))
        assert (mount(volume) / "file").read_text() == "text"
