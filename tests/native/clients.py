"""The base of the native tests that speak the protocol themselves, as any user."""

import contextlib
import os
import pathlib
import re
import resource
import select
import signal
import socket
import time
import unittest

from tests.native import harness
from tests.support import schema, wire
from tests.support.testkit import TIMEOUT

ADA, BRIAN = 61001, 61002
needs_root = unittest.skipUnless(os.geteuid() == 0, "it connects as other users")


class Client(wire.Connection):
    """Requests and replies are dictionaries."""

    @classmethod
    def unconnected(cls):
        client = cls.__new__(cls)
        socket.socket.__init__(client, socket.AF_UNIX, socket.SOCK_SEQPACKET)
        return client

    def post(self, **body):
        self.send(wire.request(**body))

    def receive(self):
        frames = []
        while not frames or frames[-1][0]:
            with contextlib.suppress(ConnectionResetError):  # which comes ahead of the daemon's last words
                frames.append(self.recv(1 << 16))
            if frames and not frames[-1]:
                return None
        return schema.decode("wire.Reply", b"".join(frame[1:] for frame in frames))

    def call(self, **body):
        """The reply, or the event that says why there is none."""
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            self.post(**body)
        while (reply := self.receive()) and not reply["serial"] and "error" not in reply:
            pass
        return reply

    def greet(self):
        return self.call(hello={"version": 1})

    def acquire(self, **options):
        return self.call(acquire={"kind": "KIND_PROCESS", **options})

    def await_input(self, events=select.POLLIN):
        poller = select.poll()
        poller.register(self, events)
        if not poller.poll(TIMEOUT * 1000):
            raise AssertionError("Nothing came from the daemon")


@contextlib.contextmanager
def as_user(uid, groups=()):
    before = os.getgroups()
    os.setgroups(groups)
    os.setegid(uid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(before)


def limit_descriptors(count):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))


class ClientTest(harness.DaemonTest):
    def connect(self, uid=None, groups=(), greet=True):
        with as_user(uid, groups) if uid else contextlib.nullcontext():
            client = self.enterContext(Client(self.socket, greet=False))
        if greet:
            self.assertIn("hello", client.greet())
        return client

    def assert_refused(self, reply, code, words):
        self.assertEqual(reply.get("error", {}).get("code"), code, reply)
        self.assertIn(words, reply["error"]["message"])

    def descriptors(self, pid=None):
        return sorted(map(int, os.listdir(f"/proc/{pid or self.daemon.pid}/fd")))

    def idle_helpers(self):
        """How many helpers the daemon has a pidfd of, up to the four that it may keep."""
        count = 0
        for info in pathlib.Path(f"/proc/{self.daemon.pid}/fdinfo").iterdir():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if pid := re.search(r"^Pid:\s*(\d+)", info.read_text(), re.M):
                    count += pathlib.Path(f"/proc/{pid[1]}/comm").read_text() == "gpuvalet-helper\n"
        return min(count, 4)

    def at_rest(self):
        """The daemon's descriptors once its tasks have finished, less two for this connection and each idle helper."""
        with self.connect() as client:
            client.call(status={"fresh": True})
            client.call(status={})
            return len(self.descriptors()) - 2 * (1 + self.idle_helpers())

    def wait_until_back_to(self, count):
        """Each round trip lets the daemon take in more of what has happened."""
        deadline = time.monotonic() + TIMEOUT
        while (now := self.at_rest()) != count:
            self.assertLess(time.monotonic(), deadline, f"The daemon keeps {now} descriptors, not {count}")

    @contextlib.contextmanager
    def daemon_stopped(self):
        self.daemon.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.daemon.pid, os.WSTOPPED)
        try:
            yield
        finally:
            self.daemon.send_signal(signal.SIGCONT)
