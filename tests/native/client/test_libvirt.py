"""The libvirt hook, called as libvirt calls it, and GPUs that move between drivers in a generated tree."""

import json
import os
import signal
import subprocess
import unittest
import uuid

from tests.native import clients
from tests.support import paths

HOOK = paths.built("gpuvalet-libvirt-hook")
GPU0, GPU1 = "0000:01:00.0", "0000:02:00.0"


def hostdev(pci: str) -> str:
    return (f"<hostdev mode='subsystem' type='pci' managed='yes'><source><address domain='0x0000' bus='0x{pci[5:7]}' "
            "slot='0x00' function='0x0'/></source><address type='pci' bus='0x02' slot='0x00' function='0x0'/></hostdev>")


def domain(name: str, *gpus: str, extra: str = "") -> str:
    return (f"<domain type='kvm'><uuid>{uuid.uuid5(uuid.NAMESPACE_DNS, name)}</uuid>{extra}"
            f"<devices>{''.join(map(hostdev, gpus))}</devices></domain>")


class WithoutDaemon(clients.ClientTest):
    def call(self, operation, xml, status=0):
        done = self.execute([HOOK, "one", operation, "begin", "-"], input=xml, status=status)
        self.assertEqual(done.stdout, "")
        return done.stderr

    def test_a_domain_with_no_gpu_starts(self):
        usb = "<hostdev mode='subsystem' type='usb'><source><address bus='1' device='2'/></source></hostdev>"
        xml = domain("one", extra=f"<metadata><devices>{hostdev(GPU0)}</devices></metadata><devices>{usb}</devices>")
        for operation in ("prepare", "start", "started", "reconnect", "migrate", "restore", "stopped", "release"):
            self.assertEqual(self.call(operation, xml), "")

    def test_wrong_input_is_named(self):
        for xml, words in (("", "line 1"), ("<domain/>", "<uuid>"), ("<!DOCTYPE a><a/>", "DOCTYPE"),
                           (domain("one", GPU0).replace("slot='0x00'", "slot='0x20'"), "no valid PCI address"),
                           (domain("one", *[GPU0] * 4097), "more than 4096")):
            self.assertIn(words, self.call("prepare", xml, os.EX_DATAERR))
        self.assertIn("only libvirt", self.execute([HOOK], status=os.EX_USAGE).stderr)


@unittest.skipIf(subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode,
                 "it gives the hook a /run and a /sys of its own")
class VMs(clients.ClientTest):
    def setUp(self):
        super().setUp()
        self.pids = self.directory / "run/libvirt/qemu"
        self.pids.mkdir(parents=True)
        self.libvirtd = self.process("driver")

    def process(self, name):
        process = self.spawn(["cat"])
        (self.pids / f"{name}.pid").write_text(str(process.pid))
        return process

    def call(self, name, operation, *gpus, status=0):
        script = 'mount --bind "$0" /run && mount --rbind "$1/sys" /sys && shift && exec "$@"'
        return self.execute(["unshare", "--mount", "sh", "-c", script, self.directory / "run", os.fspath(self.root), HOOK,
                             name, operation, "begin", "-"], input=domain(name, *gpus), status=status).stderr

    def bind(self, pci, driver):
        (self.root.root / f"sys/bus/pci/devices/{pci}/driver").unlink()
        self.root.link(f"sys/devices/pci0000:00/{pci}/driver", f"sys/bus/pci/drivers/{driver}")
        device = self.root.root / f"sys/bus/pci/devices/{pci}"
        os.rename(*(device / "hidden", device / "drm")[::1 if driver == "amdgpu" else -1])
        if self.daemon:
            self.gpuvalet("reload")

    def start_vm(self, name, *gpus):
        self.call(name, "prepare", *gpus)
        for pci in gpus:
            self.bind(pci, "vfio-pci")
        qemu = self.process(name)
        self.call(name, "started", *gpus)
        return qemu

    def history(self):
        return [(lease["user"], lease["kind"], lease["state"])
                for lease in json.loads(self.gpuvalet("history", "--json").stdout)["leases"]]

    def test_the_lease_outlasts_the_driver_and_both_daemons_and_ends_with_qemu(self):
        self.start_daemon()
        qemu = self.start_vm("one", GPU0, GPU1)
        self.libvirtd.finish()
        self.restart_daemon(signal.SIGKILL)
        self.assertEqual([(unit["state"], unit["leases"][0]["user"]) for unit in self.status()["gpus"]],
                         [("leased", "vm:one")] * 2)
        self.assertIn("is leased to vm:one", self.gpuvalet("run", "-n", "2", "--wait", "0", "--", "true",
                                                           status=os.EX_TEMPFAIL).stderr)
        self.stop_daemon()
        qemu.finish()
        self.start_daemon()
        self.wait_state(0, "offline")
        for pci in (GPU0, GPU1):
            self.bind(pci, "amdgpu")
        self.wait_state(1, "ready")
        self.assertEqual(self.history(), [("vm:one", "vm", "ended")])

    def test_a_start_that_fails_or_loses_libvirtd_leaves_no_lease(self):
        self.start_daemon()
        self.call("one", "prepare", GPU0)
        self.call("one", "prepare", GPU1)
        self.assertEqual([len(unit["leases"]) for unit in self.status()["gpus"]], [0, 1])
        self.call("one", "release", GPU1)
        self.assertEqual(self.unit(1)["leases"], [])
        self.call("one", "prepare", GPU0)
        self.libvirtd.finish()
        self.wait_state(0, "ready")

    def test_a_refusal_says_why(self):
        tree = self.tree()
        partitioned, ignored = tree.add_gpu(partitions=2), tree.add_gpu()
        self.start_daemon(tree, f"[GPU {GPU1}]\nScheduler=yes\n[GPU {ignored}]\nMode=ignore\n")
        self.assertIn("Scheduler=yes", self.call("one", "prepare", GPU1, status=os.EX_NOPERM))
        self.assertIn("GPU 2 is partitioned", self.call("one", "prepare", partitioned, status=os.EX_UNAVAILABLE))
        self.call("one", "prepare", ignored)
        self.call("one", "prepare", GPU0)
        self.assertIn("GPU 0 is leased to vm:one", self.call("two", "prepare", GPU0, status=os.EX_TEMPFAIL))
        ask = {"kind": "KIND_VM", "gpus": ["0"], "behalf": {"key": "k", "vm": "mine", "pid": os.getpid()}}
        self.assert_refused(self.connect(clients.ADA).call(acquire=ask), "DENIED", "only root")
        self.stop_daemon()
        self.assertIn("cannot have its GPUs", self.call("two", "prepare", GPU0, status=os.EX_UNAVAILABLE))

    def test_an_unbind_is_kept_away_from_other_tenants_work(self):
        self.start_daemon()
        job = self.hold("-g", "1")
        self.assertIn("IgnoreUnbindFault=", self.call("one", "prepare", GPU0, status=os.EX_TEMPFAIL))
        job.finish()
        self.call("one", "prepare", GPU0)
        late = self.spawn(["gpuvalet", "run", "-g", "1", "--", "sh", "-c", "echo granted; exec cat"])
        self.wait_status(lambda now: now["waiting"])
        self.bind(GPU0, "vfio-pci")
        late.expect("granted")
        self.call("one", "release", GPU0)
        self.configure("IgnoreUnbindFault=yes\n")
        self.bind(GPU0, "amdgpu")
        self.call("one", "prepare", GPU0)

    def test_a_spell_without_the_hook_is_in_the_history(self):
        self.start_daemon()
        self.gpuvalet("run", "-g", "0", "--", "true")
        self.wait_state(0, "ready")
        self.bind(GPU0, "vfio-pci")
        self.restart_daemon(signal.SIGKILL)
        self.assertEqual(self.history()[1:], [("vfio-pci", "driver", "running")])
        self.bind(GPU0, "amdgpu")
        self.wait_state(0, "ready")
        self.assertEqual(self.history()[1:], [("vfio-pci", "driver", "ended")])
