"""The gate: the kernel refuses to open a managed GPU for a process that has no lease."""

import contextlib
import os
import pathlib
import signal
import socket
import struct

from tests.guest import harness
from tests.support import wire
from tests.support.guest.tenants import TenantTest, card_node, kfd_gpu_id

TRY = 'for node; do (exec 3<>"$node") 2>/dev/null && echo "$node"; done; true'
CONTAINER = ["unshare", "--pid", "--fork", "--mount-proc"]


class GateTest(TenantTest):
    def opened(self, prefix=(), **options):
        """Which of /dev/kfd and the render nodes a process can open."""
        nodes = ["/dev/kfd", *filter(None, self.nodes)]
        return self.execute([*prefix, "sh", "-c", TRY, "sh", *nodes], **options).stdout.split()


class Gate(GateTest):
    def test_without_a_lease_the_kernel_answers_eperm_and_status_says_why(self):
        for node in ("/dev/kfd", *self.nodes):
            self.assertFalse(self.can_open(node, "tenant3"))
        self.assertTrue(self.can_open("/dev/null", "tenant3"))
        [refusal] = self.status(user="tenant3")["refusals"]
        self.assertEqual((refusal["user"], refusal["device"]), ("tenant3", self.nodes[1]))
        self.assertIn("gpuvalet run", refusal["explanation"])
        self.assertNotIn("tenant3", [refusal["user"] for refusal in self.status(user="tenant1")["refusals"]])

    def test_the_gpu_that_is_leased_is_the_one_that_opens(self):
        for unit, node in zip(self.units, self.nodes):
            run = ["gpuvalet", "run", "-g", unit["pci"].upper(), "--"]
            self.assertEqual(self.opened(run, user="tenant1"), ["/dev/kfd", node])
            self.assertEqual({event.pci for event in self.log.events("open", uid=1001)}, {unit["pci"]})
            self.log.forget()
        self.assertEqual(self.opened(["gpuvalet", "run", "-n", "2", "--"], user="tenant1"), ["/dev/kfd", *self.nodes])

    def test_a_job_s_lease_is_not_its_user_s(self):
        job = self.job_holding(0, "kfd")
        self.assertEqual(self.opened(user="tenant1"), [])
        self.assertEqual([path.name for path in pathlib.Path(f"/sys/class/kfd/kfd/proc/{job.pid}").glob("vram_*")],
                         [f"vram_{kfd_gpu_id(self.units[0])}"])

    def test_a_job_s_child_may_lease_another_gpu_but_never_waits_for_the_job_s_own(self):
        nested = "gpuvalet run -- printenv GPUVALET_GPUS; gpuvalet run -g 0 -- true; echo $?"
        self.assertEqual(self.gpuvalet("run", "-g", "0", "--", "sh", "-c", nested, user="tenant1").stdout, "1\n75\n")

    def test_root_is_exempt_outside_jobs_and_containers(self):
        self.assertEqual(self.opened(), ["/dev/kfd", *self.nodes])
        self.assertEqual(self.opened(["systemd-run", "--quiet", "--pipe", "--property=ProtectSystem=strict"]),
                         ["/dev/kfd", *self.nodes])
        self.assertEqual(self.opened(["gpuvalet", "run", "-g", "1", "--"]), ["/dev/kfd", self.nodes[1]])
        for container in (CONTAINER, ["unshare", "--cgroup"], ["unshare", "--map-root-user"]):
            self.assertEqual(self.opened(container), [], container)
        self.assertIn("container", str(self.status()["refusals"]))
        self.execute([*CONTAINER, "gpuvalet", "drain", "0"], status=os.EX_NOPERM)
        self.assertEqual(self.opened([*CONTAINER, "gpuvalet", "run", "-g", "0", "--"]), ["/dev/kfd", self.nodes[0]])

    def test_a_card_node_is_never_granted_and_mknod_passes(self):
        card = card_node(self.units[0])
        done = self.gpuvalet("run", "-g", "0", "--", "sh", "-c", 'exec 3<>"$0"', card, status=2)
        self.assertIn("Operation not permitted", done.stderr)
        self.addCleanup(os.unlink, "/dev/own-node")
        self.execute([*CONTAINER, "mknod", "-m", "666", "/dev/own-node", "c", 226, self.units[0]["render_minor"]])
        self.assertFalse(self.can_open("/dev/own-node", "tenant1"))

    def test_a_job_stays_in_its_login_session_and_leaves_no_cgroup(self):
        outside, inside = self.execute(self.login(
            "tenant1", "cat /proc/self/cgroup; gpuvalet run -- cat /proc/self/cgroup")).stdout.split()
        self.assertRegex(outside, r"/user-1001.slice/session-\w+.scope$")
        self.assertRegex(inside, f"^{outside}/gpuvalet-job-\\d+$")
        job = self.hold("-g", "1", user="tenant1")
        cgroup = pathlib.Path("/sys/fs/cgroup" + pathlib.Path(f"/proc/{job.job_pid}/cgroup").read_text().strip()[3:])
        self.assertTrue(cgroup.exists())
        job.finish()
        self.wait_state(1, "ready")
        self.assertFalse(cgroup.exists())

    def test_exempt_names_users_and_units(self):
        as_monitor = ["systemd-run", "--quiet", "--pipe", "--collect", "--uid=tenant2"]
        self.reconfigure("[Daemon]\nExempt=tenant3 monitor.service\n")
        self.assertEqual(self.opened(user="tenant3"), ["/dev/kfd", *self.nodes])
        self.assertEqual(self.opened([*as_monitor, "--unit=monitor"]), ["/dev/kfd", *self.nodes])
        self.assertEqual(self.opened([*as_monitor, "--unit=other"]), [])
        self.assertEqual(self.opened(), [])
        self.assertEqual(self.opened(["gpuvalet", "run", "-g", "0", "--"], user="tenant1"), ["/dev/kfd", self.nodes[0]])
        self.reconfigure(None)
        self.assertEqual(self.opened(user="tenant3"), [])

    def test_a_pod_gets_nothing_by_having_a_user_s_uid(self):
        def opened_in(path, uid):
            cgroup = pathlib.Path("/sys/fs/cgroup")
            for name in path.split("/"):
                cgroup /= name
                if not cgroup.exists():
                    cgroup.mkdir()
                    self.addCleanup(cgroup.rmdir)
            return self.opened(["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', cgroup, *CONTAINER, "setpriv", f"--reuid={uid}"])

        self.reconfigure("[Daemon]\nExempt=tenant3\n")
        self.gpuvalet("reserve", "-g", "0", user="tenant1")
        self.addCleanup(self.gpuvalet, "release", user="tenant1")
        for uid, nodes in (1001, self.nodes[:1]), (1003, self.nodes):
            self.assertEqual(opened_in("sandbox/kubepods", uid), ["/dev/kfd", *nodes])
            for pod in "kubepods/besteffort/pod1", "kubepods.slice/kubepods-pod1.slice/main.scope":
                self.assertEqual(opened_in(pod, uid), [], pod)
        self.assertEqual(self.opened(["unshare", "--map-root-user"], user="tenant1"), ["/dev/kfd", self.nodes[0]])

    def test_the_journal_has_the_fields_of_a_lease_and_its_note_stays_text(self):
        self.gpuvalet("run", "-g", "1", "--note", "a\x1b[2J\nMESSAGE=forged", "--", "true", user="tenant1")
        self.wait_state(1, "ready")
        entries = [entry for entry in self.journal() if entry.get("GPUVALET_USER") == "tenant1"][-3:]
        self.assertEqual([entry.get("GPUVALET_RESULT") for entry in entries], [None, "exited", "firmware"])
        self.assertEqual(len({entry["MESSAGE_ID"] for entry in entries}), 3)
        self.assertEqual({(entry["GPUVALET_GPU"], entry["GPUVALET_UID"]) for entry in entries}, {("1", "1001")})
        self.assertEqual(entries[0]["GPUVALET_NOTE"], r"a\x1b[2J\x0aMESSAGE=forged")


class Workstation(GateTest):
    machines = ("workstation",)

    def test_the_display_gpu_is_open_and_outside_the_pool(self):
        self.assertEqual([(unit["mode"], unit["state"]) for unit in self.units],
                         [("open", "ready"), ("managed", "ready"), ("managed", "ready"), ("managed", "offline")])
        self.assertIn("pci-stub", self.units[3]["reason"])
        self.assertEqual(self.opened(user="tenant2"), ["/dev/kfd", self.nodes[0]])
        self.assertEqual(self.opened(["gpuvalet", "run", "-n", "2", "--"], user="tenant1"), ["/dev/kfd", *self.nodes[1:3]])
        self.assertIn("has 2", self.refused("-n", "3", user="tenant1"))
        self.assertIn("pci-stub", self.refused("-g", "3", user="tenant1"))

    def test_a_lease_of_the_open_gpu_fences_nobody_and_kills_no_compositor(self):
        compositor = self.holder(0, user="tenant1")
        job = self.hold("-g", "0", user="tenant1")
        self.assertTrue(self.can_open(self.nodes[0], "tenant2"))
        job.finish()
        self.wait_state(0, "ready")
        self.assertEqual(compositor.finish(), 0)


class Abuse(harness.GuestTest):
    """On Linux 6.12 the kernel cannot refuse descriptors for the daemon."""

    def lingering_socket(self):
        """Its last close takes an hour, as its data is never read."""
        listener = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        sender = socket.create_connection(listener.getsockname())
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 3600))
        sender.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while True:
                sender.send(bytes(1 << 16))
        return sender

    def test_a_lingering_socket_sent_to_the_daemon_stalls_nobody(self):
        daemon = self.daemon_pid()
        for before in ([], [b""], [b"\0\xff"]):
            connection = self.enterContext(wire.Connection("/run/gpuvalet/socket"))
            os.kill(daemon, signal.SIGSTOP)
            with self.lingering_socket() as lingering:
                for frame in before:
                    connection.send(frame)
                if before:
                    connection.send(b"")
                socket.send_fds(connection, [wire.request(status={})], [lingering.fileno()])
            os.kill(daemon, signal.SIGCONT)
            connection.last_words()
        self.gpuvalet("run", "--", "true", user="tenant1")
        self.assertEqual(self.daemon_pid(), daemon)

    def test_root_in_a_container_does_not_use_up_root_s_connections(self):
        self.reconfigure("[Daemon]\nMaxConnections=2\n")
        follow = [*CONTAINER, "gpuvalet", "status", "--json", "--follow"]
        for _ in range(2):
            self.spawn(follow).expect("gpus")
        self.assertIn("root in a container already has", self.execute(follow[:-1], status=os.EX_TEMPFAIL).stderr)
        self.gpuvalet("resume", "0")
