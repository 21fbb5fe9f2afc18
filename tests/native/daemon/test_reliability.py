"""Clients that take too much, read nothing or vanish. docs/dev/reliability.md says which promise each case holds."""

import contextlib
import os
import pathlib
import pwd
import resource
import select
import socket
import time

from tests.native.clients import ADA, BRIAN, Client, ClientTest, limit_descriptors, needs_root
from tests.support import paths, testkit, wire
from tests.support.lease_driver import NATIVE, LeaseDriver
from tests.support.testkit import TIMEOUT


@needs_root
class Limits(ClientTest):
    def test_a_user_at_every_limit_stops_nobody_else_and_gets_it_all_back(self):
        self.start_daemon(config="MaxConnections=8\nMaxRequests=6\n")
        before = self.at_rest()
        for _ in range(2):
            clients = [self.connect(ADA) for _ in range(8)]
            leases = [client.acquire(gpus=["0"])["leases"][0]["id"] for client in clients[:6]]
            self.assert_refused(clients[6].acquire(), "BUSY", "MaxRequests=")
            self.assert_refused(self.connect(ADA, greet=False).greet(), "BUSY", "MaxConnections=")
            with self.connect(BRIAN) as other, self.connect() as root:
                self.assertEqual(other.acquire()["leases"][0]["state"], "ACTIVE")
                other.call(release={})
                for lease in reversed(leases):
                    self.assertIn("revoked", root.call(admin={"verb": "REVOKE", "lease": lease})["lines"][0])
            for client in clients:
                client.close()
            self.wait_until_back_to(before)

    def test_one_user_s_requests_start_only_so_many_helpers(self):
        self.start_daemon()
        os.mkfifo(self.root.root / "sys/bus/pci/devices" / self.root.gpus[0] / "available_compute_partition")
        clients = [self.connect(ADA) for _ in range(9)]
        for client in clients:
            client.post(partition={"gpu": "0"})
        [refused] = select.select(clients, [], [], TIMEOUT)[0]
        self.assert_refused(refused.receive(), "BUSY", "8 such requests")
        self.assertIn("partitioning", self.connect(BRIAN).call(partition={"gpu": "1"}))

    def places_in_the_queue(self):
        """Takes them all, which with a long queue is a flood, and returns once the daemon has got through them."""
        places = 0
        with self.daemon_stopped(), contextlib.suppress(BlockingIOError):
            while True:
                with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK) as client:
                    client.connect(str(self.socket))
                places += 1
        with Client.unconnected() as last:
            last.connect(str(self.socket))
            self.assertIn("hello", last.greet())
        return places

    def test_a_flood_of_connections_shortens_the_queue_until_a_quiet_second(self):
        self.start_daemon()
        deadline = time.monotonic() + TIMEOUT
        long = self.places_in_the_queue()
        self.assertGreater(long, 1024)
        while self.places_in_the_queue() > 2:
            self.assertLess(time.monotonic(), deadline, "The queue stays long")
        while self.places_in_the_queue() < long:
            self.assertLess(time.monotonic(), deadline, "The queue stays short")
            time.sleep(1)  # nothing tells of the quiet second's end, and asking would break it

    def test_all_users_together_leave_descriptors_for_root(self):
        self.start_daemon(preexec_fn=limit_descriptors(320))
        replies = [self.connect(ADA + number, greet=False).greet() for number in range(20)]
        self.assertIn("hello", replies[0])
        self.assert_refused(replies[-1], "BUSY", "LimitNOFILE=")
        self.gpuvalet("run", "--", "true")

    @testkit.slow
    def test_unread_replies_are_bounded_for_each_user(self):
        self.start_daemon(self.tree(1), "MaxRequests=2000\nMaxConnections=2000\n")
        self.addCleanup(resource.setrlimit, resource.RLIMIT_NOFILE, limits := resource.getrlimit(resource.RLIMIT_NOFILE))
        resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
        # The status must be longer than the kernel takes at once.
        waiters = int(pathlib.Path("/proc/sys/net/core/wmem_default").read_text()) // 200
        for _ in range(min(waiters, 1500)):
            self.connect().acquire(note="n" * 200)
        deaf = [self.connect(ADA) for _ in range(80)]
        for client in deaf:
            client.post(status={})
            client.await_input()
        self.assert_refused(deaf[-1].receive(), "BUSY", "16 MiB of replies unread")
        self.assertIn("status", self.connect(BRIAN).call(status={}))
        self.assertIn("status", deaf[0].receive())
        for client in deaf:
            client.close()
        self.at_rest()
        self.assertIn("status", self.connect(ADA).call(status={}))

    def test_unread_descriptors_keep_their_connection_counted(self):
        self.start_daemon(config="MaxConnections=2\n")
        before = self.at_rest()
        clients = [self.connect(ADA) for _ in range(2)]
        for client in clients:
            client.post(history={})
            client.await_input()
            client.shutdown(socket.SHUT_WR)
            client.await_input(select.POLLRDHUP)
        self.assert_refused(self.connect(ADA, greet=False).greet(), "BUSY", "MaxConnections=")
        self.assertEqual(clients[0].receive().keys(), {"serial", "uid", "admin"})
        clients[1].close()
        self.wait_until_back_to(before)
        self.connect(ADA)

    def test_too_many_descriptors_in_flight_is_a_refusal(self):
        nobody = pwd.getpwnam("nobody")
        unprivileged = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self.root = self.tree()
        for path in (self.directory, self.state, self.root):
            os.chmod(path, 0o777)
        self.configure("")
        daemon = self.spawn(self.daemon_command(), preexec_fn=limit_descriptors(300), **unprivileged)
        daemon.expect("ready, with")
        parked = self.enterContext(contextlib.ExitStack())
        sender, _ = map(parked.enter_context, socket.socketpair())
        os.setresuid(nobody.pw_uid, 0, 0)  # the kernel counts them for the real uid
        try:
            for _ in range(2):
                socket.send_fds(sender, [b"x"], [0] * 200)
        finally:
            os.setresuid(0, 0, 0)
        self.assertIn("descriptors in flight", self.gpuvalet("history", status=os.EX_TEMPFAIL).stderr)
        parked.close()
        self.gpuvalet("history")


class Clients(ClientTest):
    def setUp(self):
        super().setUp()
        self.start_daemon()

    def test_a_connection_has_one_unread_reply_with_descriptors(self):
        client = self.connect()
        client.post(history={})
        client.await_input()
        with self.daemon_stopped():
            client.post(history={})
        self.at_rest()
        self.assertEqual(client.receive(), {"serial": 1, "uid": os.getuid(), "admin": True})
        self.assert_refused(client.receive(), "BUSY", "read the last reply")
        self.assertEqual(client.call(history={}), {"serial": 1, "uid": os.getuid(), "admin": True})

    def test_one_that_never_reads_is_dropped_while_others_are_served(self):
        before = self.at_rest()
        deaf, bystander = self.connect(), self.connect()
        request = wire.request(status={})
        with self.assertRaises((BrokenPipeError, ConnectionResetError)):
            for count in range(1000000):
                deaf.send(request)
                if count % 1000 == 0:
                    self.assertIn("status", bystander.call(status={}))
        bystander.close()
        self.wait_until_back_to(before)

    @testkit.slow
    def test_one_that_says_nothing_is_dropped_and_one_that_said_hello_is_not(self):
        greeted, silent = self.connect(), self.connect(greet=False)
        self.assert_refused(silent.receive(), "INVALID", "no Hello came within 30 seconds")
        self.assertIn("status", greeted.call(status={}))

    def test_those_that_leave_before_their_replies_leave_nothing_behind(self):
        before = self.at_rest()
        for body in ({"status": {"fresh": True, "follow": True}}, {"history": {}}, {"admin": {"verb": "RELOAD"}},
                     {"partition": {"gpu": "0"}}, {"environment": {}}):
            with self.connect() as client, self.daemon_stopped():
                client.post(**body)
                client.close()
        self.wait_until_back_to(before)

    def test_no_request_takes_a_path_for_a_gpu(self):
        client = self.connect()
        for name in ("/dev/dri/renderD128", "../0000:01:00.0", "0000:01:00.0/../0000:02:00.0", "0/", "renderD128"):
            for body in ({"acquire": {"kind": "KIND_JOB", "gpus": [name]}}, {"release": {"gpus": [name]}},
                         {"extend": {"gpus": [name]}}, {"partition": {"gpu": name}},
                         {"admin": {"verb": "DRAIN", "gpus": [name]}}):
                with self.subTest(body):
                    self.assert_refused(client.call(**body), "INVALID", "there is no GPU")

    def test_one_that_exits_before_it_is_accepted_gets_nothing(self):
        for body in ({"acquire": {"kind": "KIND_RESERVATION"}}, {"admin": {"verb": "DRAIN", "gpus": ["0"]}}):
            client = self.enterContext(Client.unconnected())
            with self.daemon_stopped():
                if (child := os.fork()) == 0:
                    os._exit(client.connect_ex(str(self.socket)))
                self.assertEqual(os.waitpid(child, 0)[1], 0)
            reply = client.greet()
            self.assert_refused(client.call(**body) if "hello" in reply else reply, "DENIED", "")
        self.assertEqual([unit["state"] for unit in self.status()["gpus"]], ["ready", "ready"])

    def test_a_client_with_a_full_descriptor_table_is_told(self):
        self.gpuvalet("history", preexec_fn=limit_descriptors(8))
        self.assertIn("Too many open files", self.gpuvalet("history", status=None, preexec_fn=limit_descriptors(4)).stderr)


class Daemon(ClientTest):
    def seconds_of_cpu(self):
        return int(pathlib.Path(f"/proc/{self.daemon.pid}/schedstat").read_text().split()[0]) / 1e9

    def test_out_of_descriptors_it_waits_without_spinning_and_ends_no_lease(self):
        self.start_daemon()
        holder = self.connect()
        holder.acquire()
        self.at_rest()
        holder.call(status={})
        lowest_free = min(set(range(1000)) - set(self.descriptors()))
        limits = resource.prlimit(self.daemon.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(self.daemon.pid, resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
        late, used = self.connect(greet=False), self.seconds_of_cpu()
        late.post(hello={"version": 1})
        self.assertEqual(select.select([late], [], [], 1)[0], [])
        self.assertLess(self.seconds_of_cpu() - used, 0.05)
        self.assertEqual(holder.call(status={"fresh": True})["status"]["gpus"][0]["state"], "LEASED")
        resource.prlimit(self.daemon.pid, resource.RLIMIT_NOFILE, limits)
        self.assertIn("hello", late.receive())

    def test_every_descriptor_of_the_daemon_and_the_library_closes_on_exec(self):
        self.start_daemon()
        driver = LeaseDriver(self, paths.built("lease-driver"))
        driver.must("acquire", NATIVE)
        self.connect().call(history={})
        self.at_rest()
        for pid in (self.daemon.pid, driver.process.pid):
            self.assertGreater(len(descriptors := self.descriptors(pid)), 6)
            for fd in descriptors[3:]:
                with contextlib.suppress(FileNotFoundError):
                    flags = pathlib.Path(f"/proc/{pid}/fdinfo/{fd}").read_text().split("flags:")[1].split()[0]
                    self.assertTrue(int(flags, 8) & os.O_CLOEXEC, os.readlink(f"/proc/{pid}/fd/{fd}"))

    def test_it_gives_systemd_no_descriptor_to_keep(self):
        self.start_daemon()
        self.gpuvalet("run", "--", "true")
        self.gpuvalet("reserve")
        self.daemon.terminate()
        self.notifications.settimeout(TIMEOUT)
        message = b""
        while b"STOPPING=1" not in message:
            message, fds, _, _ = socket.recv_fds(self.notifications, 4096, 8)
            self.assertEqual((fds, b"FDSTORE" in message), ([], False))
        self.assertEqual(self.daemon.wait(TIMEOUT), 0)

    @needs_root
    def test_groups_are_the_socket_s_however_many_and_outlast_a_restart(self):
        groups = list(range(70000, 72000))
        self.start_daemon(config=f"MaxDuration=1h\n[GPU 01:00.0]\nAllowGroups={groups[-1]}\n"
                                 f"[Group {groups[-2]}]\nMaxDuration=3h\n")
        self.assert_refused(self.connect(ADA, groups[:-1]).acquire(gpus=["0"]), "DENIED", "may not use GPU 0")
        [lease] = self.connect(ADA, groups).acquire(gpus=["0"], duration_ms=60000)["leases"]
        self.restart_daemon()
        self.assertIn("leases", self.connect(ADA, groups).call(extend={"lease": lease["id"], "by_ms": 2 * 3600 * 1000}))


@testkit.slow
class Endurance(ClientTest):
    def leases(self, count):
        """In fives: one released, one given up in line, one revoked, one refused, and a reservation."""
        for _ in range(count // 5):
            with Client(self.socket) as first, Client(self.socket) as second, Client(self.socket) as third:
                self.assertEqual(first.acquire(note="first")["leases"][0]["state"], "ACTIVE")
                with Client(self.socket) as leaver:
                    self.assertEqual(leaver.acquire()["leases"][0]["state"], "WAITING")
                [revoked] = second.acquire()["leases"]
                self.assertIn("error", third.acquire(count=2))
                self.assertIn("leases", first.call(release={}))
                self.assertIn("lines", third.call(admin={"verb": "REVOKE", "lease": revoked["id"]}))
                self.assertIn("leases", third.acquire(kind="KIND_RESERVATION"))
                self.assertIn("leases", third.call(release={"force": True}))

    def footprint(self, descriptors):
        """Its own memory in KiB, and the size of its stored state."""
        self.wait_until_back_to(descriptors)
        status = pathlib.Path(f"/proc/{self.daemon.pid}/status").read_text()
        return int(status.split("RssAnon:")[1].split()[0]), (self.state / "state").stat().st_size

    def test_after_100000_leases_it_is_as_after_1000(self):
        # A sanitizer holds freed memory back.
        self.execute([paths.TOP / "tests/tools/build.sh", "default"], timeout=900)
        self.start_daemon(self.tree(1), "HistorySize=64K\n", env={"PATH": str(paths.built("gpuvaletd", "default").parent)})
        self.leases(1000)
        descriptors = self.at_rest()
        memory, stored = self.footprint(descriptors)
        self.leases(99000)
        memory_then, stored_then = self.footprint(descriptors)
        print(f"{descriptors} descriptors; {memory} KiB, then {memory_then} KiB")
        self.assertEqual(stored_then, stored)
        self.assertLessEqual(memory_then, memory + 64)  # less than a byte for each lease
        self.assertGreater(self.connect().acquire()["leases"][0]["id"], 100000)
