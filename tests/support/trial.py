"""Workloads that a crash of the server interrupts."""

import multiprocessing
import random

from support.commands import rtnfs
from support.waiting import wait_until
from support.workload import Workload

WORKERS = 3
FORK = multiprocessing.get_context("fork")
_shared = []


def _share(*objects):
    _shared[:] = objects


def _work(workload):
    """Give the workload back, with the error that stopped it if there was one."""
    stop, done = _shared
    try:
        while not stop.is_set():
            workload.step()
            with done.get_lock():
                done.value += 1
    except OSError as error:
        return workload, f"{workload.pending}: {error}"
    return workload, None


class Trial:
    """Workloads on one mount of one volume, which last through many crashes."""

    def __init__(self, volume, mount, scratch, seed):
        self.server, self.volume, self.mount = volume.server, volume, mount
        self.random = random.Random(seed)
        self.workloads = [
            Workload(f"{seed}.{n}", mount / str(n), scratch / f"twin{n}") for n in range(WORKERS)
        ]

    def crash(self, crash, client_too):
        """Call crash() amid the work. A mount that lives must finish its steps with no error."""
        stop, done = FORK.Event(), FORK.Value("i")
        goal = self.random.randint(1, 30)
        # Processes, since starting a command closes our files, which waits for a server.
        with FORK.Pool(WORKERS, _share, (stop, done)) as pool:
            results = [pool.apply_async(_work, (workload,)) for workload in self.workloads]
            try:
                wait_until(lambda: done.value >= goal or any(r.ready() for r in results), 60)
                assert not [result.get()[1] for result in results if result.ready()]
                # So that the export is not always as far behind the log as it can be.
                if self.random.random() < 0.3 and not self.server.file_system:
                    self.server.sync()
                crash()
                stop.set()
                if client_too:
                    self.mount.kill()
                    self.server.forget_clients()
                self.server.start()
                self.workloads, errors = zip(*(result.get(60) for result in results), strict=True)
            except BaseException:
                self.mount.kill()
                raise
        if client_too:
            self.mount.start()
        else:
            assert not any(errors), errors

    def check(self):
        for workload in self.workloads:
            workload.check()
        rtnfs("verify", self.volume.share, *self.volume.quick_access())
        assert "integrity" not in self.mount.log()
