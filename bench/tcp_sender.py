"""Send to HOST and PORT until SIZE bytes or SECONDS are used up, and wait for a byte in return.

It prints the bytes that it sent, and the seconds that all this took.
"""

import socket
import sys
import time

PIECE = bytes(1 << 20)

if __name__ == "__main__":
    with socket.create_connection((sys.argv[1], int(sys.argv[2]))) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        began, sent = time.perf_counter(), 0
        while sent < int(sys.argv[3]) and time.perf_counter() - began < float(sys.argv[4]):
            connection.sendall(PIECE)
            sent += len(PIECE)
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1)
        print(sent, time.perf_counter() - began)
