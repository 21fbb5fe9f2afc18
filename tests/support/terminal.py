"""A program on a pseudo-terminal of its own."""

import fcntl
import os
import struct
import termios


class Terminal:
    """`process` has the usual expect() and finish(), and reads what the program writes to the terminal."""

    def __init__(self, case, command, rows=24, columns=80, env=None, **options):
        self.master, self.slave = os.openpty()
        case.addCleanup(os.close, self.slave)
        self.resize(rows, columns)
        self.process = case.spawn(command, stdin=self.slave, stdout=self.slave, stderr=self.slave,
                                  preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
                                  env={"TERM": "xterm", "NO_COLOR": "", **(env or {})}, **options)
        self.process.stdout = open(self.master, "rb", buffering=0)
        self.expect = self.process.expect
        self.finish = self.process.finish

    def type(self, keys):
        os.write(self.master, keys.encode())

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def is_cooked(self):
        """Whether it echoes and reads whole lines, as a shell expects."""
        wanted = termios.ECHO | termios.ICANON
        return termios.tcgetattr(self.slave)[3] & wanted == wanted
