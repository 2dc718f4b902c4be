"""A TCP proxy that records what passes, and can hold or cut it."""

import queue
import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress

IP_PKTOPTIONS = 9
URGENT_CLASS = 0x48


def _is_urgent(client):
    """Whether its first packet had the mark of a mount's connection for leases."""
    message = client.getsockopt(socket.IPPROTO_IP, IP_PKTOPTIONS, 64)
    return struct.unpack_from("i", message, socket.CMSG_LEN(0))[0] & 0xFC == URGENT_CLASS


class Connection:
    """`sent` holds the bytes from the client so far, and `received` those from the server."""

    def __init__(self, client, server):
        self.sent = bytearray()
        self.received = bytearray()
        self.sockets = (client, server)
        self.is_cut = False

    def cut(self):
        self.is_cut = True
        for end in self.sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy:
    """Listens on loopback at `port`, and passes each connection on to the target.

    `connections` lists them in order. While `refusing` is true, new ones are closed at once.
    `on_sent` and `on_received`, if set, are called with each piece of the stream after it is
    recorded, and return the bytes to pass on instead: b"" loses it. Each piece is held for half
    of `delay` seconds. With a delay, `rate` limits each direction to so many bytes a second, and
    `longest_queue` is the most bytes that have waited for that.

    A mount's connection for leases is in `urgent` instead, and those two hooks do not see it.
    """

    def __init__(self, host, port, delay=0, rate=0):
        self._rate = rate
        self._free_at = {"sent": 0, "received": 0}
        self.longest_queue = 0
        self.connections = []
        self.urgent = []
        self._delay = delay
        self.refusing = False
        self.on_sent = self.on_received = None
        self._target = (host, port)
        self._flowing = threading.Event()
        self._flowing.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setsockopt(socket.IPPROTO_IP, socket.IP_RECVTOS, 1)
        self.port = self._listener.getsockname()[1]
        self._pumps = []
        self._admitting = threading.Lock()
        self._acceptor = self._start(self._accept)

    @property
    def sent(self):
        """All that clients have sent, one connection after another."""
        return b"".join(bytes(connection.sent) for connection in self.connections)

    @property
    def received(self):
        """All that the server has sent, one connection after another."""
        return b"".join(bytes(connection.received) for connection in self.connections)

    def saw(self, data):
        """Say whether these bytes have passed in either direction."""
        return any(data in c.sent or data in c.received for c in self.connections + self.urgent)

    def clear(self):
        """Forget what has been recorded."""
        for connection in self.connections + self.urgent:
            connection.sent.clear()
            connection.received.clear()

    def cut(self):
        """Break every connection that is open now, and none that the client makes in its place."""
        with self._admitting:
            for connection in self.connections + self.urgent:
                connection.cut()

    def unplug(self):
        """Break every connection, and take no more until plug_in()."""
        self.refusing = True
        self.cut()

    def plug_in(self):
        self.refusing = False

    def pause(self):
        """Hold all traffic until resume(), as a stalled network would."""
        self._flowing.clear()

    def resume(self):
        self._flowing.set()

    @contextmanager
    def paused(self, at_most):
        """Pause for the scope, or for so many seconds, so that a call which waits is only late."""
        timer = threading.Timer(at_most, self.resume)
        self.pause()
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            self.resume()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self.cut()
        self.resume()
        for pump in self._pumps:
            pump.join()
        for connection in self.connections + self.urgent:
            for end in connection.sockets:
                end.close()

    @staticmethod
    def _start(function, *arguments):
        thread = threading.Thread(target=function, args=arguments, daemon=True)
        thread.start()
        return thread

    def _accept(self):
        with suppress(OSError):  # close() has shut the listener
            while True:
                client, _ = self._listener.accept()
                with self._admitting:
                    self._connect(client)

    def _connect(self, client):
        server = socket.socket()
        if self.refusing or server.connect_ex(self._target) != 0:
            Connection(client, server).cut()  # a forked child may hold a copy
            client.close()
            server.close()
            return
        connection = Connection(client, server)
        (self.urgent if _is_urgent(client) else self.connections).append(connection)
        for source, sink, direction in ((client, server, "sent"), (server, client, "received")):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._pumps.append(self._start(self._pump, connection, source, sink, direction))

    def _pass_late(self, connection, line, sink):
        with suppress(OSError):
            for due, data in iter(line.get, None):
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(data)
        connection.cut()

    def _leaves_at(self, direction, size):
        now = time.monotonic()
        if not self._rate:
            return now
        free_at = self._free_at[direction] = max(self._free_at[direction], now) + size / self._rate
        self.longest_queue = max(self.longest_queue, (free_at - now) * self._rate)
        return free_at

    def _pump(self, connection, source, sink, direction):
        line = queue.SimpleQueue()
        late = self._delay and self._start(self._pass_late, connection, line, sink)
        with suppress(OSError):
            while data := source.recv(1 << 20):
                getattr(connection, direction).extend(data)
                self._flowing.wait()
                if connection.is_cut:  # what was left on it is not for a hook that is set later
                    break
                change = connection not in self.urgent and getattr(self, f"on_{direction}")
                data = change(data) if change else data
                if late:
                    line.put((self._leaves_at(direction, len(data)) + self._delay / 2, data))
                else:
                    sink.sendall(data)
        if late:
            line.put(None)
            late.join()
        connection.cut()
