"""Idleness, notices and the processes on a GPU, with KFD's files written into a tree for real processes."""

import json
import os
import shutil
import signal
import struct
import sys
import unittest

from tests.native import harness
from tests.support.testkit import unit_of

# Prints the address of a write pointer, and advances that at each line of input.
SUBMITTER = """
import ctypes, sys
pointer = ctypes.c_uint64()
print(ctypes.addressof(pointer), flush=True)
for _ in sys.stdin:
    pointer.value += 1
"""
GPU_ID = 1000
WRITE_POINTER_WORD = 141
NOBODY = 65534
as_root = unittest.skipUnless(os.geteuid() == 0, "it needs a second user")


class UsageTest(harness.DaemonTest):
    def start_on_radeon(self, config=""):
        tree = self.tree(1, gc=(11, 0, 0))
        self.device = f"sys/bus/pci/devices/{tree.gpus[0]}"
        tree.write(self.device, gpu_busy_percent=0)
        self.start_daemon(tree, config)

    def add_context(self, pid, vram_bytes=0):
        self.root.write(f"sys/class/kfd/kfd/proc/{pid}", **{f"vram_{GPU_ID}": vram_bytes})

    def run_submitter(self):
        job = self.spawn(["gpuvalet", "run", "--", sys.executable, "-c", SUBMITTER])
        words = [0] * 512
        words[WRITE_POINTER_WORD:WRITE_POINTER_WORD + 2] = struct.unpack("II", struct.pack("Q", int(job.read_line())))
        dump = [f"    {4 * at:08x}: " + " ".join(f"{word:08x}" for word in words[at:at + 8]) for at in range(0, 512, 8)]
        self.root.write("sys/kernel/debug/kfd", mqds="\n".join(
            [f"Process {job.pid} PASID 0x8001:", f"  Compute queue on device {GPU_ID:x}", *dump]))
        self.root.write(f"sys/class/kfd/kfd/proc/{job.pid}/queues/0", gpuid=GPU_ID)
        self.add_context(job.pid)
        return job

    def wait_lease(self, predicate):
        return unit_of(self.wait_status(lambda now: predicate(unit_of(now, 0)["leases"][0])), 0)["leases"][0]


class Idleness(UsageTest):
    def test_time_used_follows_the_write_pointer_and_outlives_the_daemon(self):
        self.start_on_radeon("ReclaimIdle=1s\n")
        job = self.run_submitter()
        before = self.wait_lease(lambda lease: lease["idle_since_at"] and lease["used_ms"])
        job.send_line()
        used_ms = self.wait_lease(lambda lease: lease["used_ms"] > before["used_ms"])["used_ms"]
        self.restart_daemon(signal.SIGKILL)
        self.assertGreaterEqual(self.unit(0)["leases"][0]["used_ms"], used_ms)
        self.assertEqual(job.finish(), 0)
        self.wait_state(0, "ready")
        self.assertGreaterEqual(json.loads(self.gpuvalet("history", "--json").stdout)["leases"][0]["used_ms"], used_ms)

    @as_root
    def test_a_queue_that_cannot_be_read_counts_as_use(self):
        self.start_on_radeon("ReclaimIdle=100ms\n")
        job = self.run_submitter()
        (self.root.root / "sys/kernel/debug/kfd/mqds").unlink()
        self.gpuvalet("run", "--wait", "2500ms", "--", "true", user=NOBODY, status=os.EX_TEMPFAIL)
        self.assertIsNone(self.unit(0)["leases"][0]["idle_since_at"])
        shutil.rmtree(self.root.root / f"sys/class/kfd/kfd/proc/{job.pid}")
        self.gpuvalet("run", "--", "true", user=NOBODY)
        job.expect("has been idle for .* another user waits")

    @as_root
    def test_one_waiter_ends_one_idle_lease(self):
        self.start_daemon(config="ReclaimIdle=100ms\n")
        for _ in range(2):
            self.gpuvalet("reserve")
        self.hold(user=NOBODY)
        self.assertEqual(sorted(unit["leases"][0]["kind"] for unit in self.status()["gpus"]), ["job", "reservation"])


class Notices(UsageTest):
    def start_with_command(self, text):
        command = self.directory / "command"
        command.write_text(f"#!/bin/sh\n{text}\n")
        command.chmod(0o755)
        self.start_daemon(config=f"NotifyCommand={command}\n")
        return self.spawn(["tail", "-n", "+1", "-f", self.log])

    def test_the_command_gets_a_job_s_warning_and_its_end_as_data(self):
        log = self.start_with_command('printf "%s|" "$GPUVALET_EVENT" "$GPUVALET_GPUS" "$GPUVALET_NOTE" "$(cat)" >&2')
        self.hold("-g", "1", "--for", "600ms", "--note", "$(id)\n; x")
        log.expect(r"expiring\|1\|\$\(id\)\\n; x\|your lease of GPU 1 ends in")
        log.expect(r"ended\|1\|.*\|your lease of GPU 1 has ended: its time ran out\|")

    def test_a_failure_is_logged_and_a_flood_is_cut_off(self):
        log = self.start_with_command("exit 3")
        for _ in range(12):
            self.gpuvalet("reserve", "-g", "0")
            self.gpuvalet("revoke", "0")
        log.expect("has run 10 times")
        log.position = 0
        for _ in range(10):
            log.expect("NotifyCommand=.* failed .*: it exited with 3")
        self.stop_daemon()
        self.assertEqual(self.daemon_log().count("it exited with 3"), 10)

    def test_the_command_is_a_path_alone(self):
        self.start_daemon()
        self.configure("NotifyCommand=/usr/bin/mail -s GPU\n")
        self.assertIn("with no arguments", " ".join(self.gpuvalet("reload", status=os.EX_CONFIG).stderr.split()))

    @as_root
    def test_the_next_status_shows_its_user_what_ended_once(self):
        self.start_daemon()
        self.gpuvalet("reserve", "-g", "0", "--note", "thesis", user=NOBODY)
        self.gpuvalet("revoke", "0", "--reason", "the fan")
        self.gpuvalet("run", "--", "true", user=NOBODY)
        self.restart_daemon(signal.SIGKILL)
        self.assertNotIn("thesis", self.gpuvalet().stdout)
        self.assertEqual([ending["note"] for ending in self.status(user=NOBODY)["ended"]], ["thesis"])
        self.assertRegex(" ".join(self.gpuvalet(user=NOBODY).stdout.split()),
                         r'your reservation lease 1 of GPU 0 \("thesis"\), at .*the fan')
        self.restart_daemon()
        self.assertNotIn("thesis", self.gpuvalet(user=NOBODY).stdout)


class Watching(UsageTest):
    @as_root
    def test_processes_are_shown_as_far_as_the_host_s_proc_shows_them(self):
        self.start_on_radeon()
        ours, theirs = self.spawn(["cat"], user=NOBODY), self.spawn(["cat"])
        self.add_context(ours.pid, 1 << 30)
        self.add_context(theirs.pid, 2 << 30)

        def seen(*wrapper, user=NOBODY):
            unit = json.loads(self.execute([*wrapper, "gpuvalet", "status", "--json"], user=user).stdout)["gpus"][0]
            return [process["pid"] for process in unit["processes"]], unit["other_processes"]

        self.assertEqual(seen(), ([theirs.pid, ours.pid], 0))
        for command in ("status", "top"):
            self.assertIn(f"root runs cat (pid {theirs.pid}), 2G of VRAM", self.gpuvalet(command, user=NOBODY).stdout)
        self.assertEqual(seen("unshare", "--user"), ([], 0))
        self.root.write("proc/1", mounts="proc /proc proc rw,hidepid=invisible 0 0")
        self.assertEqual((seen(), seen(user=0)), (([ours.pid], 1), ([theirs.pid, ours.pid], 0)))
        self.root.write("proc/1", mounts=f"proc /proc proc rw,gid={os.getgid()},hidepid=invisible 0 0")
        self.assertEqual(seen(), ([theirs.pid, ours.pid], 0))

    def test_top_shows_sensors_unless_that_would_keep_the_gpu_awake(self):
        self.start_on_radeon()
        self.root.write(f"{self.device}/hwmon/hwmon3", temp1_input=61000, power1_average=212 * 10**6, fan1_input=1450,
                        power1_cap=339 * 10**6, freq1_input=2304 * 10**6, freq2_input=1249 * 10**6)
        self.assertIn("temp 61C  power 212/339W  shader 2304MHz  memory 1249MHz  fan 1450rpm",
                      self.gpuvalet("top").stdout)
        self.root.write(f"{self.device}/power", control="auto", runtime_status="active")
        self.assertIsNone(self.unit(0)["sensors"]["celsius"])
        self.root.write(f"{self.device}/power", runtime_status="suspended")
        self.assertIn("asleep", self.gpuvalet("top").stdout)
