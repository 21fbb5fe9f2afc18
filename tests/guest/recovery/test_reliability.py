"""Passed descriptors and reused pids neither leak a lease nor keep one alive."""

import os
import pathlib
import signal
import socket

from tests.guest import harness
from tests.support import testkit, wire
from tests.support.guest import tenants

SOCKET = "/run/gpuvalet/socket"
PYTHON = ["python3", "-c"]
IMPORTS = "import os, socket, sys; from tests.support import wire\n"


class Descriptors(harness.GuestTest):
    def test_a_worker_s_socket_that_is_read_only_after_the_expiry_is_dead(self):
        connection = self.enterContext(wire.Connection(SOCKET))
        connection.send(wire.request(acquire={"kind": "KIND_BROKERED", "gpus": ["0"], "duration_ms": 3000}))
        worker = self.log.wait("acquire_vm").pid
        self.wait_journal("its time ran out")
        self.assertEqual(self.wait_state(0, "ready")["leases"], [])
        self.assertFalse(tenants.is_running(worker))
        fds = []
        while not fds:
            _, fds, _, _ = socket.recv_fds(connection, 1 << 16, 8)
        with socket.socket(fileno=fds[0]) as worker_socket:
            self.assertEqual(worker_socket.recv(1), b"")

    def test_a_worker_inherits_nothing_of_the_daemon_s(self):
        connection = self.enterContext(wire.Connection(SOCKET))
        connection.ask(acquire={"kind": "KIND_BROKERED"})
        worker = self.log.wait("acquire_vm").pid

        def files(pid):
            links = (os.readlink(fd) for fd in pathlib.Path(f"/proc/{pid}/fd").iterdir() if int(fd.name) > 2)
            return {link for link in links if not link.startswith("anon_inode:") or "bpf" in link or "pidfd" in link}

        self.wait_status(lambda now: [lease["state"] for lease in now["gpus"][0]["leases"]] == ["active"])
        self.assertIn("/dev/kfd", files(worker))
        self.assertEqual({link for link in files(worker) if "bpf" in link or link in files(self.daemon_pid())}, set())
        connection.ask(release={})

    @testkit.slow
    def test_a_client_that_sends_its_own_socket_and_exits_loses_its_lease(self):
        client = self.spawn([*PYTHON, IMPORTS + f"""
connection = wire.Connection({SOCKET!r})
connection.ask(acquire=dict(kind="KIND_JOB", gpus=["0"]))
input()
socket.send_fds(connection, [wire.request(status=dict())], [connection.fileno()])
"""], user="tenant1")
        self.wait_status(lambda now: [lease["state"] for lease in now["gpus"][0]["leases"]] == ["active"])
        client.send_line()
        self.assertEqual(client.finish(), 0, client.output)
        self.assertEqual(self.wait_state(0, "ready")["leases"], [])


@testkit.slow
class DescriptorsInFlight(harness.GuestTest):
    daemon = False

    def test_a_grant_whose_socket_cannot_be_sent_is_taken_back(self):
        self.configure("[Daemon]\nEnforce=no\nClean=off\n", apply=None)
        self.addCleanup(self.execute, "rm -rf /run/gpuvalet")
        daemon = self.spawn("mkdir -p /run/gpuvalet; ulimit -n 400; "
                            "exec setpriv --bounding-set=-sys_admin,-sys_resource gpuvaletd")
        daemon.expect("ready, with")
        sender, receiver = map(self.enterContext, socket.socketpair())
        for _ in range(2):
            socket.send_fds(sender, [b"x"], [0] * 250)
        connection = self.enterContext(wire.Connection(SOCKET))
        connection.send(wire.request(acquire={"kind": "KIND_BROKERED", "gpus": ["0"]}))
        self.assertIn(b"descriptors in flight", connection.last_words())
        harness.wait_exit(self.log.wait("acquire_vm").pid)
        self.assertEqual(self.wait_state(0, "ready")["leases"], [])


class ReusedPids(harness.GuestTest):
    def stranger_with(self, pid):
        for _ in range(20):  # another process may start in between
            pathlib.Path("/proc/sys/kernel/ns_last_pid").write_text(str(pid - 1))
            if (stranger := self.spawn(["cat"], user="tenant2")).pid == pid:
                return stranger
        self.fail(f"No new process got pid {pid}")

    def test_a_connection_does_not_pass_to_the_next_owner_of_its_pid(self):
        connection = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        opener = self.spawn([*PYTHON, f"import socket; socket.socket(fileno={connection.fileno()}).connect({SOCKET!r}); "
                             "print('connected', flush=True); input()"], user="tenant1", pass_fds=[connection.fileno()])
        opener.expect("connected")
        connection.send(wire.request(hello={"version": 1}))
        connection.recv(4096)
        opener.close()
        stranger = self.stranger_with(opener.pid)
        connection.send(wire.request(acquire={"kind": "KIND_JOB"}))
        self.assertIn(b"has exited", connection.recv(4096))
        self.assertNotIn("gpuvalet", pathlib.Path(f"/proc/{stranger.pid}/cgroup").read_text())

    @testkit.slow
    def test_a_stored_lease_does_not_either(self):
        job = self.hold("-g", "0", user="tenant1")
        self.systemctl("stop", *harness.UNITS)
        self.addCleanup(self.start_daemon)
        self.end_tenants()
        self.assertEqual(job.wait(), -signal.SIGKILL)
        harness.wait_exit(job.pid)
        stranger = self.stranger_with(job.pid)
        self.start_daemon()
        self.assertEqual(self.wait_state(0, "ready")["leases"], [])
        self.assertEqual(stranger.finish(), 0)

    def test_a_client_that_exits_before_it_is_accepted_is_refused(self):
        connection = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        daemon = self.daemon_pid()
        os.kill(daemon, signal.SIGSTOP)
        try:
            self.execute([*PYTHON, f"import socket; socket.socket(fileno={connection.fileno()}).connect({SOCKET!r})"],
                         pass_fds=[connection.fileno()])
        finally:
            os.kill(daemon, signal.SIGCONT)
        self.assertIn(b"has exited", connection.recv(4096))
