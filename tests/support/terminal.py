"""A person at a terminal."""

import os
import pty
import select
import subprocess
import termios

from support.commands import RTNFS

# A shell that starts the tests in the background has them ignore SIGINT.
AS_IN_A_TERMINAL = ("env", "--default-signal=INT", "setsid", "--ctty")


class Terminal:
    """rtnfs, or another program, run with a terminal of its own."""

    def __init__(self, cleanup, *arguments, program=RTNFS):
        self.master, self.slave = pty.openpty()
        self.shown = ""
        self._answered = 0
        ends = dict.fromkeys(["stdin", "stdout", "stderr"], self.slave)
        self.process = subprocess.Popen([*AS_IN_A_TERMINAL, program, *arguments], **ends)
        cleanup.callback(os.close, self.master)
        cleanup.callback(os.close, self.slave)
        cleanup.callback(self.process.kill)

    def expect(self, text):
        """Wait for the text to be shown, after the last question that was answered."""
        while text not in self.shown[self._answered :]:
            assert select.select([self.master], [], [], 30)[0], self.shown
            self.shown += os.read(self.master, 4096).decode()

    def answer(self, question, typed):
        self.expect(question)
        self._answered = self.shown.index(question, self._answered) + len(question)
        os.write(self.master, typed.encode())

    def echoes(self):
        return bool(termios.tcgetattr(self.slave)[3] & termios.ECHO)
