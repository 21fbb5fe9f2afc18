"""The daemon itself: its command line, what it finds, bad requests, limits and stored state."""

import collections
import os
import pwd
import socket

from tests.native import harness
from tests.support import wire
from tests.support.wire import field

# Root has no limits.
TENANT = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
AS_TENANT = {"user": TENANT.pw_uid, "group": TENANT.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}


class Start(harness.DaemonTest):
    def refuses_to_start(self, status, text):
        self.root = self.root or self.tree()
        self.assertIn(text, self.execute(self.daemon_command(), status=status).stderr)

    def test_mistakes_on_its_command_line_are_named(self):
        self.assertRegex(self.execute(["gpuvaletd", "--sokcet=x"], status=64).stderr, "(?s)--sokcet.*--socket PATH")
        self.assertIn("/no/such", self.execute(["gpuvaletd", "--root", "/no/such"], status=64).stderr)
        self.refuses_to_start(78, str(self.config))

    def test_a_tree_is_never_enforced_on(self):
        self.config.write_text("")
        self.refuses_to_start(78, "--root needs Enforce=no")

    def test_a_second_daemon_leaves_the_first_alone(self):
        self.start_daemon()
        self.refuses_to_start(69, "another gpuvaletd")
        self.assertEqual(len(self.status()["gpus"]), 2)

    def test_it_feeds_the_watchdog(self):
        self.start_daemon(env={"WATCHDOG_USEC": "100000"})
        self.assertEqual(self.wait_notification("WATCHDOG=1"), ["WATCHDOG=1"])

    def test_it_needs_no_privilege(self):
        for path in (self.directory, self.state):
            path.chmod(0o777)
        self.root = self.tree()
        os.chmod(self.root, 0o755)
        self.configure("")
        self.spawn(self.daemon_command(), **AS_TENANT).expect("ready, with 2 GPUs")
        self.assertEqual(self.gpuvalet("run", "-g", "1", "--", "printenv", "ROCR_VISIBLE_DEVICES").stdout, "1\n")


class SlowMachine(harness.DaemonTest):
    def test_a_wedged_gpu_holds_up_neither_status_nor_grants(self):
        tree = self.tree()
        self.start_daemon(tree)
        os.mkfifo(tree.root / "sys/bus/pci/devices" / tree.gpus[0] / "gpu_busy_percent")
        self.assertEqual(len(self.status()["gpus"]), 2)
        self.gpuvalet("run", "-g", "1", "--", "true")

    def test_it_is_ready_only_once_a_service_s_gpu_has_its_driver(self):
        self.root = self.tree()
        self.configure("[GPU 02:00.0]\nService=ollama\n[GPU 7f:00.0]\n")  # whose warning says that it has looked
        device = self.root.root / "sys/devices/pci0000:00/0000:02:00.0"
        (device / "driver").rename(device / "later")
        uevent = (device / "uevent").read_text()
        (device / "uevent").write_text(uevent.replace("DRIVER=amdgpu\n", ""))
        daemon = self.spawn(self.daemon_command())
        daemon.expect("no AMD GPU there")
        self.assertEqual(self.unit(1)["state"], "offline")
        (device / "later").rename(device / "driver")
        (device / "uevent").write_text(uevent)
        self.gpuvalet("reload")
        daemon.expect("(?s)leased to ollama.service.*ready, with 2 GPUs")


class CleaningOff(harness.DaemonTest):
    def test_a_clean_by_hand_that_fails_says_so_and_quarantines_nothing(self):
        self.start_daemon()
        self.assertRegex(self.gpuvalet("clean", "1", status=69).stderr, "was not cleaned: .*renderD136")
        self.assertEqual((self.unit(1)["state"], self.unit(1)["dirty"]), ("ready", True))


class Recordings(harness.DaemonTest):
    def units(self, name):
        self.start_daemon(self.recording(name))
        return self.status()["gpus"]

    def test_eight_mi300x_in_cpx(self):
        units = self.units("mi300x-cpx")
        self.assertEqual(list(collections.Counter(unit["pci"] for unit in units).values()), [8] * 7 + [7])
        self.assertEqual([unit["pci"] for unit in units], sorted(unit["pci"] for unit in units))
        self.assertEqual({(unit["state"], unit["cleaning"]) for unit in units}, {("ready", "firmware")})
        self.assertEqual((units[11]["id"], units[11]["partition"]), ("1.3", 3))
        self.assertEqual(self.gpuvalet("run", "-g", "7", "--", "printenv", "GPUVALET_GPUS").stdout.count(","), 6)

    def test_eight_mi210(self):
        self.assertEqual([(unit["id"], unit["partition"], unit["cleaning"]) for unit in self.units("mi210")],
                         [(str(index), None, "firmware") for index in range(8)])

    def test_an_integrated_gpu_is_open_and_can_be_leased(self):
        self.assertEqual([unit["mode"] for unit in self.units("phoenix")], ["open"])
        self.gpuvalet("run", "--", "true")

    def test_an_integrated_gpu_has_the_memory_that_kfd_hands_out(self):
        [unit] = self.units("phoenix")
        used = (self.root / f"sys/bus/pci/devices/{unit['pci']}/mem_info_gtt_used").read_text()
        self.assertEqual((unit["vram_bytes"], unit["vram_used_bytes"]), (31433977856, int(used.strip("\0\n"))))
        receipt = self.gpuvalet("run", "--min-vram", "29G", "--", "gpuvalet", "receipt", "--json", status=1).stdout
        self.assertIn(f'"vram_bytes": {4 << 30},', receipt)  # the carve-out, which is all that a wipe covers

    def test_a_radeon_without_kfd_says_so(self):
        [unit] = self.units("rx7900xtx")
        self.assertIn("KFD", unit["reason"])

    def test_another_driver_s_card_is_offline(self):
        [unit] = self.units("hd7870")
        self.assertEqual((unit["id"], unit["state"]), ("0", "offline"))
        self.assertIn("radeon", self.gpuvalet("run", "--", "true", status=69).stderr)


class BadRequests(harness.DaemonTest):
    def setUp(self):
        super().setUp()
        self.start_daemon()

    def connect(self, greet=True):
        return self.enterContext(wire.Connection(self.socket, greet))

    def test_each_ends_its_own_connection_only(self):
        job, bystander = self.hold(), self.connect()
        status, acquire = wire.request(status={}), wire.request(acquire={"kind": "KIND_JOB", "gpus": ["0"]})
        for name, greet, frames, words in (
            ("no message", True, [b"\0\xff\xff\xff"], b"no gpuvalet request"),
            ("only flags", True, [b"\0"], b"no gpuvalet request"),
            ("empty", True, [b""], b""),
            ("unknown flags", True, [b"\x80" + status[1:]], b"unknown flags"),
            ("in pieces", True, [b"\1" + status[1:]], b"4096 bytes at most"),
            ("oversized", True, [status + field(99, bytes(60000))], b"4096 bytes at most"),
            ("swelling", True, [status + field(15, 0) * 2000], b"no gpuvalet request"),
            ("serial 0", True, [wire.request(status={}, serial=0)], b"no gpuvalet request"),
            ("before Hello", False, [status], b"starts with Hello"),
            ("Hello twice", True, [wire.request(hello={"version": 1})], b"starts with Hello"),
            ("power before a lease", True, [wire.request(set_power={"level": "POWER_STANDARD"})], b"Acquire first"),
            ("two leases", True, [acquire, acquire], b"one lease at most"),
        ):
            with self.subTest(name):
                connection = self.connect(greet)
                for frame in frames:
                    connection.send(frame)
                self.assertIn(words, connection.last_words())
                self.assertIn(b"0000:01:00.0", bystander.ask(status={}))
        self.assertEqual(self.status()["waiting"], [])
        self.assertEqual(job.finish(), 0)

    def test_descriptors_are_refused_and_closed(self):
        reader, writer = os.pipe()
        self.addCleanup(os.close, reader)
        for count in (1, 2, 253):
            connection = self.connect()
            try:
                socket.send_fds(connection, [wire.request(status={})], [writer] * count)
                self.assertIn(b"descriptors", connection.last_words())
            except PermissionError:
                pass  # from Linux 6.16 the kernel refuses them for the daemon
        os.close(writer)
        self.assertEqual(os.read(reader, 1), b"")

    def test_wrong_values_get_an_answer_and_keep_the_connection(self):
        connection = self.connect()

        def acquire(**options):
            return wire.request(acquire={"kind": "KIND_JOB", **options})

        # The schema has no name for these values, so they are written by number: acquire is field 4, and admin 9.
        for frame, words in (
            (wire.request() + field(4, field(1, 77)), b"unknown kind"),
            (acquire(kind="KIND_SERVICE"), b"unknown kind"),
            (acquire(count=0), b"at least one"),
            (acquire(count=2**32 - 1), b"this host has 2"),
            (wire.request() + field(4, field(1, 1) + field(7, 9)), b"unknown power level"),
            (acquire(gpus=["../../dev/dri/renderD128"]), b"there is no GPU"),
            (acquire(gpus=["99999999999999999999"]), b"there is no GPU"),
            (acquire(note="n" * 201), b"200 at most"),
            (wire.request(attach={"lease": 1, "token": b"guess"}), b"not its token"),
            (wire.request() + field(9, field(1, 99)), b"does not know"),
            (wire.request() + field(99, b""), b"does not know that request"),
        ):
            with self.subTest(words):
                connection.send(frame)
                self.assertIn(words, connection.recv(1 << 16))


class Limits(harness.DaemonTest):
    def refusal(self, status, *arguments):
        return self.gpuvalet(*arguments, status=status, **AS_TENANT).stderr

    def test_gpus_and_duration_per_user(self):
        self.start_daemon(self.tree(3), f"MaxGPUs=2\n[User {TENANT.pw_name}]\nMaxGPUs=1\nMaxDuration=2h\n")
        self.assertIn("MaxGPUs=", self.refusal(77, "run", "-n", "2", "--", "true"))
        self.assertIn("2h at most", self.refusal(77, "reserve", "--for", "3h"))
        self.gpuvalet("reserve", **AS_TENANT)
        [lease] = self.unit(0)["leases"]
        self.assertAlmostEqual(lease["expires_at"] - lease["since_at"], 2 * 3600 * 1000, delta=1000)
        self.assertIn("MaxDuration=", self.refusal(77, "extend", "1min"))
        self.assertIn("MaxGPUs=", self.refusal(75, "run", "-g", "1", "--wait", "0", "--", "true"))

    def test_a_group_s_limit_and_who_may_use_which_gpu(self):
        self.start_daemon(self.tree(3), f"[Group {TENANT.pw_gid}]\nMaxGPUs=2\n[GPU 01:00.0]\nAllowUsers=daemon\n"
                                        f"[GPU 02:00.0]\nAllowGroups={TENANT.pw_gid}\n")
        self.assertIn("may not use GPU 0", self.refusal(77, "run", "-g", "0", "--", "true"))
        self.assertIn("MaxGPUs=", self.refusal(77, "run", "-n", "3", "--", "true"))
        self.assertEqual(self.gpuvalet("run", "-n", "2", "--", "printenv", "GPUVALET_GPUS", **AS_TENANT).stdout, "1,2\n")

    def test_requests_and_connections_per_user(self):
        self.start_daemon(config="MaxRequests=2\nMaxConnections=8\n")
        jobs = [self.hold(), self.hold()]
        self.assertIn("MaxRequests=", self.gpuvalet("run", "--", "true", status=75).stderr)
        connections = [self.enterContext(wire.Connection(self.socket, greet=False)) for _ in range(7)]
        self.assertIn(b"MaxConnections=", connections[-1].last_words())
        self.assertEqual([job.finish() for job in jobs], [0, 0])
