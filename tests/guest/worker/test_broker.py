"""Brokered leases through the daemon and the library, and `gpuvalet selftest`. test_worker.py has the worker alone."""

import contextlib
import glob
import hashlib
import json
import os
import pathlib
import random
import signal

from tests.guest import harness

TENANT = harness.UIDS["tenant1"]


def descriptors(pid):
    links = []
    for path in glob.glob(f"/proc/{pid}/fd/*"):
        with contextlib.suppress(FileNotFoundError):
            links.append(os.readlink(path))
    return links


class Brokered(harness.GuestTest):
    def client(self, gpus, *scenarios, user="tenant1"):
        return self.spawn(["broker-client", gpus, *scenarios], user=user)

    def passes(self, client):
        self.assertEqual(client.finish(), 0, client.output)

    def worker(self, gpu):
        return self.log.events("acquire_vm", pci=self.unit(gpu)["pci"])[-1].pid

    def selftest(self, *arguments, status=0, user="tenant1"):
        report = json.loads(self.gpuvalet("selftest", "--json", *arguments, user=user, status=status).stdout)
        self.details = {step["name"]: step["detail"] for step in report["steps"]}
        return {step["name"]: step["result"] for step in report["steps"] if step["result"] != "passed"}


class Work(Brokered):
    machines = harness.BOTH_CHIPS_ON_BOTH_KERNELS

    def test_a_tenant_copies_and_fills_without_opening_a_device(self):
        home = pathlib.Path("/home/tenant1")
        data = random.Random(1).randbytes((9 << 20) + 13)
        (home / "in").write_bytes(data)
        self.addCleanup(self.execute, f"rm -f {home}/in {home}/out")
        self.execute(["gpuvalet-copy-example", "in", "out"], user="tenant1")
        self.assertEqual(hashlib.sha256((home / "out").read_bytes()).digest(), hashlib.sha256(data).digest())
        self.assertGreaterEqual(sum(event.bytes for event in self.log.events("work")), 2 * len(data))

        bar = "large-bar" if self.machine == "mi300x" else "small-bar"
        self.passes(self.client("1", "no-devices", "zeroed", "fill", bar, "polling", "wrap", "own-packets", "threads",
                                "misuse"))
        for name in "open", "kfd_open":
            self.assertEqual(self.log.events(name, uid=TENANT), [])
        self.assertEqual(self.log.events("vm_fault") + self.log.events("bad_packet"), [])

        self.assertIn("steps passed", self.gpuvalet("run", "-g", "1", "--", "kfd-smoke", user="tenant1").stdout)
        self.wait_state(1, "ready")
        unchecked = {"isolation": "skipped"} if self.machine == "workstation" else {}
        self.assertEqual(self.selftest("-g", "1"), unchecked, self.details)


class WithoutExport(Brokered):
    """KFD in Linux 6.1 cannot export memory."""

    machines = ("workstation@6.1",)

    def test_a_brokered_lease_is_refused_and_the_rest_works(self):
        refusal = self.execute(["gpuvalet-copy-example", "/etc/hostname", "/dev/null"], user="tenant1", status=None)
        self.assertNotEqual(refusal.returncode, 0)
        self.assertIn("sharing its memory needs 1.12", refusal.stderr)
        smoke = self.gpuvalet("run", "-g", "1", "--", "kfd-smoke", user="tenant1").stdout
        self.assertRegex(smoke, r"dma-buf +skipped(.|\n)* steps passed, 1 skipped")
        self.wait_state(1, "ready")
        unchecked = self.selftest("-g", "1")
        self.assertEqual((next(iter(unchecked)), set(unchecked.values())), ("brokered-lease", {"skipped"}), self.details)


class Life(Brokered):
    machines = ("mi300x", "mi300x@newest")

    def test_the_example_takes_an_empty_file_and_destroys_nothing(self):
        self.addCleanup(self.execute, "rm -f /home/tenant1/empty /home/tenant1/out")
        self.execute(": >empty; echo old >out", user="tenant1")
        self.execute(["gpuvalet-copy-example", "out", "./out"], user="tenant1", status=64)
        self.execute(["gpuvalet-copy-example", "/etc", "out"], user="tenant1", status=1)
        self.assertEqual(pathlib.Path("/home/tenant1/out").read_text(), "old\n")
        self.execute(["gpuvalet-copy-example", "empty", "out"], user="tenant1")
        self.assertEqual(pathlib.Path("/home/tenant1/out").read_text(), "")

    def test_two_gpus_share_gtt_and_a_release_wakes_waiters(self):
        client = self.client("0,1", "two-gpus", "release")
        client.expect("^woken ECANCELED: .*released")
        self.passes(client)

    def test_a_fault_wakes_waiters_with_its_address(self):
        client = self.client("0", "fault")
        client.expect("^woken EFAULT: the GPU faulted at address 0x12345000")
        self.passes(client)
        self.wait_state(0, "ready")

    def test_a_reset_wakes_waiters(self):
        client = self.client("0", "stuck")
        client.expect("^waiting")
        self.reset_gpu(self.unit(0)["pci"])
        client.expect("^woken EIO: the GPU was reset")
        self.passes(client)
        self.wait_state(0, "ready")

    def test_the_worker_s_death_ends_only_its_lease(self):
        victim, bystander = self.client("0", "stuck"), self.client("1", "stream", user="tenant2")
        victim.expect("^waiting")
        bystander.send_line("before")
        bystander.expect("^copying before")
        os.kill(self.worker(0), signal.SIGKILL)
        victim.expect("^woken ECANCELED: .*worker")
        self.assertEqual(self.wait_state(0, "ready")["leases"], [])
        bystander.send_line("after")
        bystander.expect("^copying after")
        self.passes(victim)
        self.passes(bystander)

    def test_a_revoked_client_is_told_and_its_gtt_blocks_nobody(self):
        client = self.client("0", "keep", "stuck", "still-kept")
        client.expect("^waiting")
        worker = self.worker(0)
        self.gpuvalet("revoke", "0", "--reason", "the rack is moving")
        client.expect("^woken ECANCELED: .*the rack is moving")
        client.expect("^keeping")
        self.passes(self.client("0", "zeroed", user="tenant2"))
        self.log.wait("clean", after=self.log.wait("kfd_release", pid=worker), cleaned=1)
        self.assertTrue(any("dmabuf" in link for link in descriptors(client.pid)))
        self.passes(client)

    def test_copies_go_on_without_the_daemon_which_holds_nothing_of_the_gpu(self):
        client = self.client("0", "stream")
        client.send_line("at first")
        client.expect("^copying at first")
        worker, lease, daemons = self.worker(0), self.unit(0)["leases"][0]["id"], [self.daemon_pid()]

        self.assertIn("/dev/kfd", descriptors(worker))
        self.assertEqual([link for link in descriptors(daemons[0]) if "kfd" in link or "dmabuf" in link], [])
        status = pathlib.Path(f"/proc/{worker}/status").read_text()
        self.assertNotRegex(status, rf"Uid:\s+(0|{TENANT})\s")
        self.assertRegex(status, r"CapPrm:\s+0+\n")
        self.assertEqual(os.stat(f"/proc/{worker}/mem").st_uid, 0, "the worker is dumpable")

        self.restart()
        client.send_line("after a restart")
        client.expect("^copying after a restart")
        daemons.append(self.daemon_pid())
        harness.wait_exit(daemons[-1], send=signal.SIGKILL)
        client.send_line("after a kill")
        client.expect("^copying after a kill")

        self.assertEqual([held["id"] for held in self.unit(0)["leases"]], [lease])
        self.assertEqual([event.pid for event in self.log.events("kfd_open") if event.pid in (worker, *daemons)], [worker])
        self.assertEqual([event.pid for event in self.log.events("acquire_vm")], [worker])
        self.passes(client)
        self.wait_state(0, "ready")
        self.log.wait("kfd_release", pid=worker)


class Selftest(Brokered):
    def test_root_is_told_that_the_gate_was_not_checked(self):
        text = " ".join(self.gpuvalet("selftest").stdout.split())
        self.assertIn("gate-refuses skipped root is exempt", text)
        self.assertRegex(text, r"The hand-over wiped 643\d{7} of .* at \d+\.\d+ GiB/s")
        self.assertIn("14 passed, 0 failed, 2 could not be checked here", text)
        self.assertIn("GPU", self.gpuvalet("selftest", "-g", "7", status=64).stdout)

    def test_it_fails_when_the_driver_does(self):
        pci = self.unit(0)["pci"]
        self.gpuvalet("clean", "0")  # or the grant may clean again
        self.log.fault(pci, "clocks_refused")
        self.refuse_writes(pci, "run_cleaner_shader")
        results = self.selftest("-g", "0", status=1)
        self.assertEqual([results.get(step) for step in ("power", "native-end")], ["failed", "failed"], self.details)
        self.assertIn("quarantined", self.details["native-end"])
        self.clear_faults()
        self.gpuvalet("clean", "0")
