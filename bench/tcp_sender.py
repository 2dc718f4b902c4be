"""Send SIZE bytes to HOST and PORT, wait for a byte in return, and print the seconds it took."""

import socket
import sys
import time

PIECE = bytes(1 << 20)

if __name__ == "__main__":
    with socket.create_connection((sys.argv[1], int(sys.argv[2]))) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        began = time.perf_counter()
        for _ in range(int(sys.argv[3]) // len(PIECE)):
            connection.sendall(PIECE)
        connection.recv(1)
        print(time.perf_counter() - began)
