"""A hand-over cleans LDS and registers, by firmware or by the scrub shader, and a canary shows whether that works."""

import errno
import json
import os
import pathlib
import re
import shlex
import struct

from tests.guest import harness
from tests.guest.programs import leftovers
from tests.guest.worker import test_worker
from tests.support import testkit
from tests.support.guest.tenants import GPU0, GPU1, TenantTest

SECRET = 0x5EC2E7
WORKER = pathlib.Path(test_worker.WORKER)
SCRUB, CANARY_SEARCH = 0, 3  # enum scrub_command
STAND_IN = """#!/usr/bin/python3 -IS
import _socket, posix, sys
start = _socket.socket(fileno=3)
if start.recv(8, _socket.MSG_PEEK) != {head!r}:
    posix.execv({real!r}, sys.argv)
posix.write(4, {answer!r})
"""
# Leaves a KFD context whose process has gone, until its standard input ends.
LEAVES_CONTEXT = """import os
os.open("/dev/kfd", os.O_RDWR)
if os.fork() == 0:
    os.read(0, 1)
"""
MEC_FIRMWARE = pathlib.Path("/usr/lib/firmware/amdgpu/gc_9_4_3_mec.bin")


def reply(result=0, found=(0, 0, 0), thorough=False, error=""):
    return test_worker.REPLY.pack(result, *found, thorough, error.encode())


class CleaningTest(TenantTest):
    def answer_for_worker(self, command, answer):
        """Puts a script in the worker's place, which gives that answer to one command. Returns what undoes that."""
        real = WORKER.rename(WORKER.with_name("real-worker"))
        self.addCleanup(lambda: real.exists() and real.rename(WORKER))
        WORKER.write_text(STAND_IN.format(head=struct.pack("<2I", 1, command), real=str(real), answer=answer))
        WORKER.chmod(0o755)
        return lambda: real.rename(WORKER)

    def swap(self, gpu, user, secret):
        """What that user's job finds in LDS, a vector register and a scalar one."""
        done = self.gpuvalet("run", "-g", gpu, "--", *leftovers.command(self.units[gpu]), secret, user=user)
        return [int(word) for word in done.stdout.split()[:3]]

    def workers(self, after=None):
        return [event for event in self.log.events("acquire_vm", after=after) if event.uid > 1 << 30]

    def cleaning_state(self, gpu):
        unit = self.unit(gpu)
        return unit["state"], unit["cleaning"], unit["verification"]


class Firmware(CleaningTest):
    def test_cleaning_is_verified_once_and_the_result_outlives_the_daemon(self):
        self.assertEqual(self.cleaning_state(0), ("ready", "firmware", "verified"))
        self.assertIn("GPU 0, 1: cleaning is verified by a canary", self.gpuvalet("status").stdout)
        self.swap(0, "tenant1", SECRET)
        self.restart()
        self.assertEqual(self.swap(0, "tenant2", 0), [0, 0, 0])
        self.wait_state(0, "ready")
        self.assertEqual(self.cleaning_state(0), ("ready", "firmware", "verified"))
        self.assertEqual(self.workers(), [])

    def test_a_cleaner_that_silently_does_nothing_is_caught_until_a_canary_dies(self):
        self.reconfigure(f"[GPU {GPU1}]\nVerify=always\n")
        self.wait_state(1, "ready")
        job = self.hold("-g", "1", user="tenant1")
        self.log.fault(GPU1, "cleaner_noop")
        released = self.log.mark()
        job.finish()
        self.assertRegex(self.wait_state(1, "quarantined")["reason"], "canary survived the kernel's cleaner .* LDS")
        self.assertEqual(self.cleaning_state(1), ("quarantined", "firmware", "failed"))
        self.assertEqual(len({worker.pid for worker in self.workers(released)}), 3)

        self.reconfigure("[Daemon]\nVerify=off\n")
        self.restart()
        self.assertIn("canary survived", self.gpuvalet("clean", "1", status=os.EX_UNAVAILABLE).stderr)
        self.clear_faults()
        self.gpuvalet("clean", "1")
        self.assertEqual(self.cleaning_state(1), ("ready", "firmware", "verified"))

    @testkit.slow
    def test_the_canary_is_judged_after_the_context_of_an_exited_process_has_gone(self):
        self.reconfigure(f"[Daemon]\nCleanTimeout=10min\n[GPU {GPU1}]\nVerify=always\n")
        self.wait_state(1, "ready")
        # A canary that is not judged leaves the last verdict, so that must be another.
        self.log.fault(GPU1, "cleaner_noop")
        self.gpuvalet("clean", "1", status=os.EX_UNAVAILABLE)
        self.clear_faults()
        self.log.fault(GPU1, "cleaner_hang")
        since = self.log.mark()
        cleaning = self.spawn(["gpuvalet", "clean", "1"])
        self.log.wait("clean_start", after=since, pci=GPU1)
        leaver = self.spawn(["sh", "-c", 'python3 -IS -c "$0"; echo exited', LEAVES_CONTEXT])
        leaver.expect("exited")
        worker_has_gone = self.watch("/sys/fs/cgroup/gpuvalet.helpers", harness.IN_DELETE)
        self.clear_faults()
        worker_has_gone()
        contexts_were_listed = self.watch("/sys/class/kfd/kfd/proc", harness.IN_OPEN)
        contexts_were_listed()
        contexts_were_listed()
        leaver.send_line()
        self.assertEqual(cleaning.finish(), 0)
        self.assertEqual(self.cleaning_state(1), ("ready", "firmware", "verified"))

    def test_isolation_that_was_found_on_leaves_the_canary_inconclusive(self):
        isolation = f"/sys/bus/pci/devices/{GPU0}/enforce_isolation"
        self.addCleanup(self.gpuvalet, "clean", "0")
        self.addCleanup(self.execute, f"echo 0 >{isolation}")
        self.execute(f"echo 1 >{isolation}")
        self.status()
        self.reconfigure(f"[GPU {GPU0}]\nVerify=always\n")
        unit = self.wait_state(0, "ready")
        self.assertEqual((unit["verification"], unit["isolation"]), ("inconclusive", "on"))
        self.assertRegex(" ".join(self.gpuvalet("status").stdout.split()), "GPU 0: .* inconclusive: .*enforce_isolation")

    @testkit.slow
    @testkit.last
    def test_other_firmware_is_verified_anew(self):
        self.spoil(driver=True)
        self.addCleanup(MEC_FIRMWARE.write_bytes, firmware := MEC_FIRMWARE.read_bytes())
        MEC_FIRMWARE.write_bytes(firmware.replace(struct.pack("I", 177), struct.pack("I", 149)))
        self.reload_driver()
        self.wait_status(lambda now: [(unit["state"], unit["cleaning"]) for unit in now["gpus"]] == [("ready", "scrub")] * 2)
        self.assertIn("none after the scrub shader", self.unit(0)["verification_detail"])

    @testkit.slow
    def test_a_survivor_on_one_partition_puts_the_others_in_doubt(self):
        self.spoil()
        self.gpuvalet("partition", "1", "DPX")
        self.assertEqual((self.cleaning_state("1.1"), self.log.events("work", engine="aql")),
                         (("ready", "firmware", "verified"), []))
        self.log.fault(GPU1, "cleaner_noop")
        report = json.loads(self.gpuvalet("selftest", "--json", "-g", "1.0", user="tenant1", status=1).stdout)
        self.assertEqual([step["result"] for step in report["steps"][-2:]], ["passed", "failed"], report)
        self.assertIn("canary survived", self.wait_state("1.1", "quarantined")["reason"])
        self.clear_faults()
        self.gpuvalet("clean", "1.0")
        self.assertEqual([self.cleaning_state(unit)[2] for unit in ("1.0", "1.1")], ["verified", "failed"])


class Scrub(CleaningTest):
    machines = ("workstation", "workstation@6.1", "mi300x-oldfw")

    def spread(self, user, *steps):
        """Runs leftovers.spread on GPU 1 for each (sought, left), in one job, and returns what the last one found."""
        script = " && ".join(shlex.join(map(str, leftovers.spread(self.units[1], *step))) for step in steps)
        done = self.gpuvalet("run", "-g", 1, "--", "sh", "-c", script, user=user)
        return [int(word) for word in done.stdout.split()[-3:]]

    def test_a_scrubbed_gpu_passes_to_another_user_without_the_secret(self):
        self.assertEqual(self.cleaning_state(1), ("ready", "scrub", "verified"))
        self.assertEqual(self.status()["warnings"], [])
        self.assertNotIn(0, self.spread("tenant1", (0, SECRET), (SECRET, SECRET)))
        self.assertEqual(self.spread("tenant2", (SECRET, 0)), [0, 0, 0])
        self.wait_state(1, "ready")
        worker = self.workers(self.log.events("work", uid=harness.UIDS["tenant1"])[-1])[0]
        gone = self.log.wait("kfd_release", pid=worker.pid)
        self.assertLess(gone.seq, self.log.wait("open", uid=harness.UIDS["tenant2"]).seq)
        self.assertEqual({event.pci for event in self.log.events("open", pid=worker.pid)}, {GPU1})
        history = json.loads(self.gpuvalet("history", "--json").stdout)
        self.assertIn("scrub", [gpu["cleaned"] for lease in history["leases"] for gpu in lease["gpus"]])


class OldFirmware(CleaningTest):
    machines = ("mi300x-oldfw",)

    def test_a_canary_left_only_in_scalar_registers_condemns_the_scrub(self):
        self.spoil()
        self.answer_for_worker(CANARY_SEARCH, reply(found=(0, 0, 16), thorough=True))
        self.reconfigure(f"[GPU {GPU1}]\nVerify=always\n")
        self.wait_state(1, "ready")
        self.assertEqual(self.cleaning_state(1), ("ready", "none", "failed"))
        self.assertRegex(self.unit(1)["verification_detail"], "survived the scrub .* 16 of scalar registers")

    @testkit.slow
    def test_each_partition_is_scrubbed_and_its_neighbour_is_not_disturbed(self):
        self.spoil()
        self.reconfigure(harness.USERS_SIDE_BY_SIDE)
        self.gpuvalet("partition", "1", "DPX")
        first, second = self.unit("1.0"), self.unit("1.1")
        plant, search = (shlex.join(map(str, leftovers.spread(first, *step))) for step in ((0, SECRET), (SECRET, 0)))
        neighbour = self.spawn(["gpuvalet", "run", "-g", "1.0", "--", "sh", "-c",
                                f"{plant}; echo left; read -r _; {search}"], user="tenant3")
        neighbour.expect("left\n")
        for user, step in ("tenant1", (0, SECRET)), ("tenant2", (SECRET, 0)):
            found = self.gpuvalet("run", "-g", "1.1", "--", *leftovers.spread(second, *step), user=user).stdout
        self.assertEqual(found.split(), ["0"] * 3)
        neighbour.send_line()
        self.assertNotIn("0", [neighbour.read_line() for _ in leftovers.PLACES])


class Radeon(CleaningTest):
    machines = ("workstation",)

    def test_an_open_gpu_gets_no_canary_while_it_is_in_use(self):
        compositor = self.holder(0, user="tenant1")
        before = self.unit(0)["verification"]
        self.assertIn("1 process still had it open", self.gpuvalet("clean", "0").stdout)
        self.assertEqual((len(self.workers()), self.unit(0)["verification"]), (1, before))
        self.assertEqual(compositor.finish(), 0)
        self.gpuvalet("clean", "0")
        self.assertEqual(self.cleaning_state(0), ("ready", "scrub", "verified"))

    def test_a_kernel_in_the_way_ends_the_scrub_with_its_coverage(self):
        command = leftovers.command(self.units[0])
        spinner = self.spawn([command[0], "spin", *command[2:], 1], user="tenant1")
        spinner.expect("spinning")
        refusal = " ".join(self.gpuvalet("clean", "0", status=os.EX_UNAVAILABLE).stderr.split())
        self.assertRegex(refusal, r"was not cleaned: .* registers of (\d|1[0-5]) of 16 compute units")
        self.assertEqual(self.cleaning_state(0)[:2], ("ready", "scrub"))

    def test_a_scrub_that_lacks_memory_or_is_killed_is_tried_again(self):
        job = self.hold("-g", "2", user="tenant1")
        mend = self.answer_for_worker(SCRUB, reply(-errno.ENOMEM, error="no GTT"))
        job.finish()
        self.wait_journal("the scrub failed: no GTT")
        WORKER.with_name("killed").write_text("#!/bin/sh\nkill -9 $$\n")
        WORKER.with_name("killed").chmod(0o755)
        WORKER.with_name("killed").rename(WORKER)
        self.wait_journal("the helper process for cleaning died")
        mend()
        self.assertFalse(self.wait_state(2, "ready")["dirty"])

    def test_a_worker_of_another_release_holds_up_the_scrub_and_condemns_no_gpu(self):
        job = self.hold("-g", "2", user="tenant1")
        mend = self.answer_for_worker(SCRUB, b"not a reply of this release")
        job.finish()
        self.wait_journal("the scrub failed: gpuvaletd and gpuvalet-worker are from different releases")
        self.assertTrue(self.unit(2)["dirty"])
        mend()
        self.assertFalse(self.wait_state(2, "ready")["dirty"])

    def test_a_scrub_that_fails_quarantines_and_one_that_a_canary_survives_is_given_up(self):
        job = self.hold("-g", "2", user="tenant1")
        mend = self.answer_for_worker(SCRUB, reply(-errno.EAGAIN, error="too few slots"))
        job.finish()
        self.assertIn("the scrub failed: too few slots", self.wait_state(2, "quarantined")["reason"])
        mend()

        mend = self.answer_for_worker(SCRUB, reply())
        self.gpuvalet("clean", "2", status=None)  # which has a canary already if the GPU has slept
        self.reconfigure(f"[GPU {self.units[2]['pci']}]\nVerify=always\n")
        self.assertTrue(self.wait_state(2, "ready")["dirty"])
        self.assertEqual(self.cleaning_state(2), ("ready", "none", "failed"))
        self.assertRegex(self.refused("-g", "2"), "cannot be cleaned: .* canary survived the scrub")
        self.reconfigure("[Daemon]\nClean=best-effort\n")
        self.assertIn("GPU 2 was not cleaned", self.gpuvalet("run", "-g", "2", "--", "true", user="tenant2").stderr)
        self.wait_state(2, "ready")
        mend()
        self.gpuvalet("clean", "2")
        self.assertEqual(self.cleaning_state(2), ("ready", "scrub", "verified"))

    def test_kfd_smoke_counts_the_canary_and_the_scrub(self):
        output = self.gpuvalet("run", "-g", "1", "--", "kfd-smoke", "canary", "scrub", user="tenant1").stdout
        counts = [(int(found), int(all)) for found, all in re.findall(r"(\d+) of (\d+)", output)]
        self.assertEqual([words for _, words in counts], [8 * 32768, 32 * 1536 * 32, 512 * 108] * 2, output)
        # The shader keeps a few registers of each wave for itself.
        for (found, words), least in zip(counts, (0.99, 0.9, 0.8) * 2):
            self.assertTrue(least * words < found <= words, output)
        self.assertIn("verified: gone after the scrub", output)
