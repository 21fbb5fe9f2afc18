"""The driver's process isolation is on when a lease needs it, and an admin can set it or clean by hand."""

import json
import os
import pathlib

from tests.guest import harness
from tests.guest.programs.power_client import ask, command
from tests.support.guest.tenants import GPU1, TenantTest

DEVICE = pathlib.Path("/sys/bus/pci/devices", GPU1)
ISOLATION = DEVICE / "enforce_isolation"


def values():
    return ISOLATION.read_text().strip()


class Isolation(TenantTest):
    def brokered(self, gpu, user="tenant1"):
        client = self.spawn(command(), user=user)
        self.assertEqual(ask(client, f"broker {gpu}"), "ok")
        return client

    def wait_isolation(self, name, word):
        self.wait_status(lambda now: any((unit["id"], unit["state"], unit["isolation"]) == (name, "ready", word)
                                         for unit in now["gpus"]))

    def test_auto_isolates_a_brokered_lease_and_leaves_a_native_one_at_full_speed(self):
        client = self.brokered(1)
        self.assertEqual((values(), self.unit(1)["isolation"], self.unit(0)["isolation"]), ("1", "on", "off"))
        self.assertLess(self.log.wait("isolation", pci=GPU1, value=1).seq, self.log.wait("acquire_vm").seq)
        client.finish()
        self.hold("-g", "1", user="tenant2")
        self.assertEqual((values(), self.unit(1)["isolation"]), ("0", "off"))

    def test_a_change_waits_for_the_clean_that_is_under_way(self):
        job = self.hold("-g", "1", user="tenant1")
        self.gpuvalet("isolation", "1", "on")
        self.log.fault(GPU1, "cleaner_hang")
        job.finish()
        begun = self.log.wait("clean_start", pci=GPU1)
        change = self.spawn(["gpuvalet", "isolation", "1", "auto"])
        while change.poll() is None and "->" not in pathlib.Path("/proc/locks").read_text():
            os.sched_yield()
        self.assertEqual(values(), "1")
        self.clear_faults()
        self.assertEqual(change.finish(), 0)
        self.assertLess(self.log.wait("clean", after=begun).seq, self.log.wait("isolation", pci=GPU1, value=0).seq)

    def test_auto_never_turns_off_what_it_found_on(self):
        self.addCleanup(ISOLATION.write_text, "0")
        ISOLATION.write_text("1")
        self.brokered(1).finish()
        self.restart()
        job = self.hold("-g", "1", user="tenant2")
        self.assertEqual(self.unit(1)["isolation"], "on")
        job.finish()
        self.wait_state(1, "ready")
        self.assertEqual((values(), self.log.events("isolation", value=0)), ("1", []))

    def test_a_tenant_is_not_let_in_when_isolation_cannot_be_set(self):
        self.refuse_writes(GPU1, "enforce_isolation")
        client = self.spawn(command(), user="tenant1")
        client.send_line("broker 1")
        self.assertIn("enforce_isolation", self.wait_state(1, "quarantined")["reason"])
        self.assertEqual((values(), self.log.events("acquire_vm")), ("0", []))

        self.clear_faults()
        self.gpuvalet("clean", "1")
        client.expect("^answer: ok")
        self.assertEqual(values(), "1")
        client.finish()
        self.wait_isolation("1", "off")

    def test_the_rule_holds_for_each_partition(self):
        self.configure(f"[GPU {GPU1}]\nIsolation=on\n", apply=None)
        self.systemctl("stop", *harness.UNITS)
        harness.write_once_free(DEVICE / "current_compute_partition", "QPX")
        self.start_daemon()
        self.wait_status(lambda now: [(unit["state"], unit["isolation"]) for unit in now["gpus"]] ==
                         [("ready", "off")] + [("ready", "on")] * 4)
        self.assertEqual(values(), "1 1 1 1")

        # Turned off behind the daemon's back, it is on again before the tenant's first open.
        ISOLATION.write_text("1 1 0 1")
        mark = self.log.mark()
        self.gpuvalet("run", "-g", "1.2", "--", "sh", "-c", f"exec 3<>{harness.render_node(self.unit('1.2'))}",
                      user="tenant1")
        self.assertLess(self.log.wait("isolation", after=mark, partition=2, value=1).seq,
                        self.log.wait("open", after=mark, uid=1001).seq)

        self.gpuvalet("isolation", "1.1", "off")
        self.assertEqual(values(), "1 0 1 1")
        self.wait_state("1.2", "ready")
        mark = self.log.mark()
        self.gpuvalet("clean", "1.3")
        self.assertEqual([(event.pci, event.partition, event.cleaned) for event in self.log.events("clean", mark)],
                         [(GPU1, 3, 1)])

        self.configure(f"[GPU {GPU1}]\nIsolation=off\n[GPU 0000:05:00.0]\nMode=open\n", apply="reload")
        self.wait_isolation("0", "on")
        self.brokered("1.3")
        self.assertEqual(values().split()[3], "0")

    def test_an_admin_sets_it_by_hand_and_a_tenant_cannot(self):
        self.gpuvalet("isolation", "1", "on", user="tenant1", status=77)
        self.assertEqual(values(), "0")
        self.gpuvalet("isolation", "1", "on")
        self.assertEqual(values(), "1")
        self.restart()
        job = self.hold("-g", "1", user="tenant1")
        self.assertEqual((values(), self.unit(1)["isolation_rule"]), ("1", "on"))
        job.finish()
        self.gpuvalet("isolation", "1", "auto")
        self.wait_isolation("1", "off")
        self.assertEqual(values(), "0")

        self.refuse_writes(GPU1, "enforce_isolation")
        refused = self.gpuvalet("isolation", "1", "on", status=69)
        self.assertIn("enforce_isolation", refused.stderr)
        self.assertEqual(self.unit(1)["isolation"], "off")
        self.clear_faults()
        self.gpuvalet("isolation", "1", "auto")

    def test_cleaning_by_hand_tells_the_truth(self):
        self.gpuvalet("clean", "1", user="tenant1", status=77)
        self.assertEqual(self.log.events("clean"), [])
        self.refuse_writes(GPU1, "run_cleaner_shader")
        self.assertIn("the cleaner shader failed", self.gpuvalet("clean", "1", status=69).stderr)
        report = json.loads(self.gpuvalet("doctor", "--json", user="tenant1").stdout)
        findings = {finding["check"]: finding for finding in report["gpus"][1]["findings"]}
        self.assertRegex(findings["state"]["text"], "quarantined.*cleaner shader failed")
        self.assertEqual([findings[check]["severity"] for check in ("nodes", "cleaning")], ["ok", "ok"])
        self.assertEqual(report["problems"], 1, report)

        self.clear_faults()
        mark = self.log.mark()
        self.gpuvalet("clean", "1")
        self.assertEqual([event.cleaned for event in self.log.events("clean", mark, pci=GPU1)], [1])
        self.assertEqual(self.unit(1)["state"], "ready")


class WithoutTheFiles(harness.GuestTest):
    machines = ("workstation",)

    def test_a_gpu_that_cannot_be_isolated_says_so(self):
        self.assertEqual(self.unit(1)["isolation"], "unsupported")
        self.assertRegex(self.gpuvalet("isolation", "1", "on", status=69).stderr, "isolat")
        self.assertIn("cleaner shader", self.unit(1)["cleaning_reason"])
        self.assertEqual(self.unit(1)["state"], "ready")
