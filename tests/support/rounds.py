"""Counting round trips, where calls that are in flight together count as one."""

import time

QUIET_S = 0.04


class Rounds:
    """Makes a Proxy hold replies until the client has stopped calling, and counts the waits.

    The server then seems far away. A busy machine can split one round trip in two but never joins
    two, so the least of several counts is the true one or above it.
    """

    def __init__(self, proxy):
        self.count = 0
        self._quiet_s = QUIET_S
        self._called = None
        proxy.on_sent, proxy.on_received = self._on_sent, self._on_received

    def _on_sent(self, data):
        self._called = time.monotonic()
        return data

    def _on_received(self, data):
        if self._called is not None:
            while (left := self._called + self._quiet_s - time.monotonic()) > 0:
                time.sleep(left)
            self._called = None
            self.count += 1
        return data

    def of(self, action):
        """Give the round trips that pass while action() runs."""
        while True:  # until what was left running, such as a CLOSE, is over
            before = self.count
            time.sleep(1.5 * QUIET_S)
            if self._called is None and self.count == before:
                break
        action()
        return self.count - before

    def least(self, budget, prepare, tries=6):
        """Count actions that prepare(try number) gives, until one keeps the budget."""
        counts = []
        while len(counts) < tries and min(counts, default=budget + 1) > budget:
            self._quiet_s = QUIET_S * 2 ** (len(counts) // 2)
            counts.append(self.of(prepare(len(counts))))
        return min(counts)
