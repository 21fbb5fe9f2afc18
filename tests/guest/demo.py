#!/usr/bin/python3
"""./dev demo: two tenants share a GPU. Each command is real, and each claim is checked."""

import grp
import hashlib
import os
import pathlib
import signal
import sys
import textwrap

from tests.guest import harness
from tests.guest.programs import leftovers

FILE = pathlib.Path("/usr/bin/bash")
COPY = pathlib.Path("/home/tenant1/bash.copy")
PEEK = pathlib.Path("/usr/local/bin/leftovers")
SECRET = "0x5ec2e7"


class Demo(harness.GuestTest):
    def say(self, text):
        print(text, flush=True)

    def step(self, text):
        self.steps += 1
        self.say("\n" + textwrap.fill(f"{self.steps}. {text}", 100, subsequent_indent="   "))

    def prompt(self, user, command):
        self.say(f"   {user}{'#' if user == 'root' else '$'} {command}")

    def quote(self, output):
        for line in output.splitlines():
            self.say(f"     {line}".rstrip())

    def show(self, user, command, status=0, **options):
        self.prompt(user, command)
        done = self.execute(command, user=user, status=status, **options)
        self.quote(done.stderr + done.stdout)
        return done.stderr + done.stdout

    def show_start(self, user, command, until):
        self.prompt(user, f"{command} &")
        process = self.spawn(f"exec {command}", user=user)
        process.expect(until)
        self.quote(process.output)
        return process

    def power_level(self):
        return self.show("root", f"cat /sys/bus/pci/devices/{self.pci}/power_dpm_force_performance_level").strip()

    def runTest(self):
        self.steps = 0
        self.step("This guest runs Debian's kernel with its own amdgpu driver, and gpuvalet. Its two MI300X are "
                  "emulated.")
        unit = self.wait_state(0, "ready")
        self.pci, self.node = unit["pci"], harness.render_node(unit)
        self.show("tenant1", "gpuvalet status")
        first = self.lease()
        second = self.refuse_and_queue()
        self.copy()
        self.check_power()
        self.kill_and_hand_over(first, second)
        self.leak_and_no_leak(unit)
        self.wipe_and_receipt()
        self.say("\nEvery step did what it says.")

    def lease(self):
        self.step("tenant1 leases GPU 0, with the stable power state, and opens it.")
        first = self.show_start("tenant1", "gpuvalet run -g 0 --stable-power --note training -- "
                                f"sh -c 'exec 3<>{self.node}; echo job $$ has it open; exec sleep 1h'", "has it open\n")
        self.assertEqual([lease["user"] for lease in self.unit(0)["leases"]], ["tenant1"])
        return first

    def refuse_and_queue(self):
        self.step("tenant2 has no lease, so the kernel refuses the device, whatever its mode says.")
        self.show("tenant2", f"ls -l {self.node}")
        self.assertIn("Operation not permitted", self.show("tenant2", f"cat {self.node}", status=1))
        self.step("tenant2 asks for the same GPU, and waits in line.")
        second = self.show_start("tenant2", f"gpuvalet run -g 0 -- sh -c 'exec 3<>{self.node}; echo my turn'", "\n")
        self.wait_status(lambda status: [lease["user"] for lease in status["waiting"]] == ["tenant2"])
        self.show("tenant2", "gpuvalet status")
        return second

    def copy(self):
        self.step("Meanwhile tenant1 copies a file through the other GPU's memory, with the library's example. That "
                  "program opens no device: it is handed buffers and a queue.")
        self.show("tenant1", f"gpuvalet-copy-example {FILE} {COPY}")
        sums = self.show("tenant1", f"sha256sum {FILE} {COPY}")
        self.assertEqual(sums.split()[::2], [hashlib.sha256(FILE.read_bytes()).hexdigest()] * 2)
        moved = sum(event.bytes for event in self.log.events("work", engine="sdma"))
        self.assertGreaterEqual(moved, 2 * FILE.stat().st_size)
        self.say("   The checksums match, and the GPU's log shows that its copy engine did the work.")

    def check_power(self):
        self.step("tenant1 still holds GPU 0's stable power state.")
        self.assertEqual(self.power_level(), "perf_determinism")

    def kill_and_hand_over(self, first, second):
        self.step("tenant1 is killed, with no chance to tidy up.")
        killed = self.log.mark()
        self.show("root", f"kill -KILL {first.pid}")
        self.assertEqual(first.finish(), -signal.SIGKILL)

        self.step("gpuvalet restores the power level, runs the cleaner and wipes VRAM. Only then does tenant2 get the "
                  "GPU.")
        seen = len(second.output)
        self.assertEqual(second.finish(), 0)
        self.quote(second.output[seen:])
        self.assertIn("my turn", second.output)
        closed = self.log.wait("close", after=killed, pci=self.pci, uid=1001)
        restored = self.log.wait("clock", after=killed, pci=self.pci, determinism=0)
        cleaned = self.log.wait("clean", after=closed, pci=self.pci, cleaned=1)
        opened = self.log.wait("open", pci=self.pci, uid=1002)
        self.assertLess(max(restored.seq, cleaned.seq), opened.seq)
        self.say("   What the driver and the GPU saw:")
        for event in sorted((closed, restored, cleaned, opened), key=lambda event: event.seq):
            self.quote(event.line)
        self.assertEqual(self.power_level(), "auto")
        self.wait_state(0, "ready")
        self.show("tenant2", "gpuvalet status")

    def pass_secret(self, prefix, **options):
        self.show("tenant1", f"{prefix}leftovers {SECRET} >/dev/null", **options)
        return self.show("tenant2", f"{prefix}leftovers 0", **options)

    def leak_and_no_leak(self, unit):
        form = ", ".join(f"%#x in {place}" for place in leftovers.PLACES)
        command = " ".join(map(str, leftovers.command(unit)))
        PEEK.write_text(f'#!/bin/sh -e\nwords=$({command} $(($1)))\nprintf "found {form}%.0s\\n" $words\n')
        PEEK.chmod(0o755)
        self.addCleanup(PEEK.unlink)

        self.step("What was the cleaning for? `leftovers N` runs a kernel that prints what it finds in LDS and "
                  "registers, and leaves N there. With gpuvalet stopped and removed, and both users in the render "
                  "group as on any host, tenant1's secret reaches tenant2.")
        self.stop_daemon()
        found = self.pass_secret("", extra_groups=[grp.getgrnam("render").gr_gid])
        self.assertEqual(found.count(SECRET), len(leftovers.PLACES))

        self.step("With gpuvalet back, it does not.")
        self.start_daemon()
        self.assertRegex(self.pass_secret("gpuvalet run -g 0 -- "), "found 0 in LDS, 0 in .*, 0 in ")
        self.assertEqual(self.unit(0)["verification"], "verified")
        self.say(textwrap.fill(f"gpuvalet checked that itself at its start: {self.unit(0)['verification_detail']}.", 100,
                               initial_indent="   ", subsequent_indent="   "))

    def wipe_and_receipt(self):
        self.step("tenant2 leaves marks in VRAM, in a buffer that the driver drops without a wipe. They are gone before "
                  "tenant1's job starts, and its receipt says what was done.")
        self.execute(["gpuvalet", "run", "-g", "0", "--", "gpu-holder", self.node, "vram=200", "mark", "crowd-out"],
                     user="tenant2")
        left = self.log.find(self.pci, leftovers.MARK)[0]
        self.show("tenant1", "gpuvalet run -g 0 -- gpuvalet receipt")
        self.assertEqual((left > 0, self.log.find(self.pci, leftovers.MARK)[0]), (True, 0))
        self.say(f"   The emulated VRAM had {left} marked pages after tenant2's job, and has none now.")


if __name__ == "__main__":
    result = Demo().run()
    for _, problem in result.errors + result.failures:
        print(f"\nThe demo failed.\n{problem}", file=sys.stderr)
    sys.exit(os.EX_OK if result.wasSuccessful() else 1)
