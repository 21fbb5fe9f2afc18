"""One user's many requests do not hold up another's. `./dev bench flood` measures how long the other waits."""

import os
import signal
import socket
import unittest

from tests.native import harness
from tests.support import wire


@unittest.skipUnless(os.geteuid() == 0, "only root can connect as two users")
class FairQueue(harness.DaemonTest):
    def connect_as(self, uid):
        os.seteuid(uid)
        try:
            return self.enterContext(wire.Connection(self.socket))
        finally:
            os.seteuid(0)

    def stop_daemon_for_now(self):
        self.daemon.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.daemon.pid, os.WSTOPPED)

    def test_all_that_came_between_two_polls_is_read(self):
        self.start_daemon()
        connection = self.connect_as(61001)
        self.stop_daemon_for_now()
        for _ in range(3):
            connection.send(wire.request(environment={}))
        connection.shutdown(socket.SHUT_WR)
        self.daemon.send_signal(signal.SIGCONT)
        self.assertEqual([bool(connection.recv(1 << 16)) for _ in range(4)], [True, True, True, False])

    def test_a_user_waits_for_few_of_another_s_many_connections(self):
        self.start_daemon()
        connections = [self.connect_as(61001) for _ in range(100)] + [self.connect_as(61002)]
        self.stop_daemon_for_now()
        for connection in connections:
            gpu = "1" if connection is connections[-1] else "0"
            connection.send(wire.request(acquire={"kind": "KIND_JOB", "gpus": [gpu]}))
        self.daemon.send_signal(signal.SIGCONT)
        for connection in connections:
            self.assertTrue(connection.recv(1 << 16))
        # Ids are given in the order of reading, and libevent needs a few polls to see so many sockets.
        self.assertLess(self.unit(1)["leases"][0]["id"], 10)
        self.assertEqual(len(self.status()["waiting"]), 99)
