"""Those who read the daemon's log and its notifications can stop, and the daemon goes on."""

import contextlib
import fcntl
import os
import socket

from tests.native import harness


class StalledReaders(harness.DaemonTest):
    def test_a_log_that_nobody_reads_holds_nothing_up_and_loses_nothing(self):
        self.root = self.tree()
        self.configure("")
        daemon = self.spawn(self.daemon_command())
        daemon.expect("ready, with")
        fcntl.fcntl(daemon.stdout, fcntl.F_SETPIPE_SZ, 4096)
        for number in range(30):
            self.gpuvalet("drain", "0", "--reason", f"{'x' * 180} {number}")
        self.gpuvalet("reserve", "-g", "1", "--for", "1s")
        self.wait_state(1, "ready")
        for number in range(30):
            daemon.expect(f"x {number}\n")
        daemon.expect("its time ran out")

    def test_a_notification_waits_for_a_service_manager_that_is_not_reading(self):
        self.root = self.tree()
        self.configure("")
        address = f"\0gpuvalet-test-{os.getpid()}"
        self.notifications = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self.notifications.bind(address)
        with contextlib.suppress(BlockingIOError):
            while True:
                with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as filler:
                    filler.sendto(b"FILLER=1", address)
        self.daemon = self.spawn(self.daemon_command(), env={"NOTIFY_SOCKET": f"@{address[1:]}"})
        self.daemon.expect("ready, with")
        self.gpuvalet("run", "--", "true")
        self.assertEqual(self.wait_notification("READY=1"), ["READY=1"])
        self.stop_daemon()
