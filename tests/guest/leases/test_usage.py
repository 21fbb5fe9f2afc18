"""Idleness, the processes on a GPU, and adoption, on the real driver. tests/native/daemon/test_usage.py has the rest."""

import os
import pathlib
import signal

from tests.guest.programs import rocm_client
from tests.support.guest.tenants import GPU0, TenantTest, kfd_gpu_id
from tests.support.testkit import unit_of

QUICK = "[Daemon]\nReclaimIdle=1s\nWarnBefore=200ms\n"
MIB = 1 << 20


class UsageTest(TenantTest):
    def wait_lease(self, gpu, predicate):
        return unit_of(self.wait_status(lambda now: predicate(unit_of(now, gpu)["leases"][0])), gpu)["leases"][0]

    def wait_idle(self, gpu):
        return self.wait_lease(gpu, lambda lease: lease["idle_since_at"] and lease["used_ms"] is not None)

    def assert_is_use(self, gpu, work):
        """Work that is over before any check can see it running."""
        before = self.wait_idle(gpu)
        work()
        after = self.wait_lease(gpu, lambda lease: lease["used_ms"] > before["used_ms"] and lease["idle_since_at"])
        self.assertGreater(after["idle_since_at"], before["idle_since_at"])

    @staticmethod
    def ask(client, command):
        client.send_line(command)
        client.expect(f"^done {command}")


class Idleness(UsageTest):
    machines = ("workstation", "mi300x@newest")

    def test_a_queue_is_in_use_only_while_it_runs_kernels(self):
        self.reconfigure(QUICK + "DirectDoorbells=no\n")
        client = self.spawn(["sharing-client", "1"], user="tenant1")
        client.expect("^leased")
        self.assert_is_use(1, lambda: self.ask(client, "store"))
        worker, = self.unit(1)["processes"]
        self.assertEqual((worker["user"], worker["command"]), ("tenant1", "gpuvalet-worker"))

        # One long kernel moves no pointer.
        self.ask(client, "spin")
        used_ms = self.wait_lease(1, lambda lease: not lease["idle_since_at"])["used_ms"]
        waiter = self.waiter("-g", "1")
        self.assertIsNone(self.wait_lease(1, lambda lease: lease["used_ms"] > used_ms + 2500)["idle_since_at"])
        self.ask(client, "store")
        client.send_line("await-end")
        client.expect("ended: it stood idle")
        waiter.expect("granted")


class Partitions(UsageTest):
    def test_a_partition_is_idle_beside_a_busy_one(self):
        self.configure(QUICK + "DirectDoorbells=no\n", apply="reload")
        self.gpuvalet("partition", "1", "CPX")
        busy, idle = (self.spawn(["sharing-client", gpu], user="tenant1") for gpu in ("1.2", "1.5"))
        for client in busy, idle:
            client.expect("^leased")
        self.wait_idle("1.2")
        self.ask(busy, "spin")
        working = self.wait_lease("1.2", lambda lease: not lease["idle_since_at"])
        self.assert_is_use("1.5", lambda: self.ask(idle, "store"))
        self.assertIsNone(self.wait_lease("1.2", lambda lease: lease["used_ms"] > working["used_ms"])["idle_since_at"])


class DrmWork(UsageTest):
    machines = ("workstation",)

    def test_a_submission_is_use_and_a_monitor_left_open_lets_the_gpu_sleep(self):
        self.reconfigure(QUICK)
        self.addCleanup(self.gpuvalet, "release", "--force", user="tenant1")
        self.gpuvalet("reserve", "-g", "1", user="tenant1")
        holder = self.spawn(["gpu-holder", self.nodes[1], "pause", "submit"], user="tenant1")
        self.assert_is_use(1, holder.send_line)
        top = self.spawn("while gpuvalet top; do :; done", user="tenant2")
        top.expect(r"^GPU 1 .*\n +asleep\n.*tenant1.*\n +tenant1 runs gpu-holder")
        self.assertIsNotNone(self.unit(1)["leases"][0]["idle_since_at"])


class Rocm(UsageTest):
    volumes = ("rocm",)

    def test_a_notebook_is_idle_between_its_copies(self):
        self.reconfigure(QUICK)
        program = pathlib.Path(rocm_client.__file__).with_name("notebook.py")
        notebook = self.spawn(["gpuvalet", "run", "-g", "1", "--", "python3", "-S", program], user="tenant1")
        notebook.expect("^ready")
        self.assert_is_use(1, notebook.send_line)
        self.assertRegex(self.gpuvalet("top", user="tenant2").stdout, r"power \d+/\d+W  shader \d+MHz")
        self.gpuvalet("run", "-g", "1", "--", "true", user="tenant2")
        self.assertEqual(notebook.finish(), -signal.SIGTERM)


class Notices(UsageTest):
    def test_the_command_runs_outside_the_daemon_s_sandbox(self):
        script, mailbox = pathlib.Path("/root/notify"), pathlib.Path("/root/mailbox")
        script.write_text(f'#!/bin/sh\necho "$GPUVALET_EVENT $GPUVALET_USER $GPUVALET_NOTE $(cat)" >>{mailbox}\n')
        script.chmod(0o755)
        mailbox.write_text("")
        self.reconfigure(f"[Daemon]\nNotifyCommand={script}\nWarnBefore=0\n")
        self.gpuvalet("reserve", "--for", "100ms", "--note", "$(id) %h ${HOME}", user="tenant1")
        self.spawn(["tail", "-f", mailbox]).expect(r"^ended tenant1 \$\(id\) %h \$\{HOME\} your reservation .* ran out")


class AlreadyRunning(UsageTest):
    def test_they_are_seen_and_can_lease_where_they_stand(self):
        self.configure("[Daemon]\nEnforce=no\n")
        for node in ("/dev/kfd", *self.nodes):
            os.chmod(node, 0o666)
        first = self.holder(0, "vram=64", "bind", user="tenant1")
        stranger = self.holder(0, user="tenant3")
        compute = self.holder(1, f"kfd-vram={kfd_gpu_id(self.units[1])}", user="tenant2")
        seen = [{process["pid"]: process for process in unit["processes"]} for unit in self.status()["gpus"]]
        self.assertEqual([seen[0][holder.pid]["user"] for holder in (first, stranger)], ["tenant1", "tenant3"])
        self.assertAlmostEqual(seen[0][first.pid]["vram_bytes"], 64 * MIB, delta=4 * MIB)
        self.assertGreater(seen[1][compute.pid]["vram_bytes"], MIB)
        self.assertEqual(compute.finish(), 0)

        self.configure("")
        self.wait_state(0, "occupied")
        self.log.forget()
        self.gpuvalet("reserve", "-g", "0", "--wait", "0", user="tenant1", status=os.EX_TEMPFAIL)
        self.assertEqual(stranger.finish(), 0)
        self.wait_reason(0, "gpuvalet reserve -g 0")
        self.gpuvalet("reserve", "-g", "0", "--wait", "0", user="tenant3", status=os.EX_TEMPFAIL)
        self.assertIn("was not cleaned", self.gpuvalet("reserve", user="tenant1").stderr)
        receipt = self.gpuvalet("receipt", user="tenant1", status=1).stdout
        self.assertIn("running there already", " ".join(receipt.split()))
        self.assertEqual((first.poll(), self.log.events("clean", pci=GPU0)), (None, []))
        self.assertTrue(self.can_open(self.nodes[0], "tenant1"))

        self.gpuvalet("release", "--force", user="tenant1")
        self.assertEqual(first.finish(), -signal.SIGTERM)
        self.gpuvalet("run", "-g", "0", "--", "gpuvalet", "receipt", user="tenant1")
        self.assertTrue(self.log.events("clean", pci=GPU0, cleaned=1))
