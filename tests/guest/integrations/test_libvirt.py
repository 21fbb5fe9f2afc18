"""Debian's libvirtd passes the emulated GPUs through to a QEMU of its own, whose guest stays paused."""

import functools
import json
import mmap
import os
import pathlib
import shutil
import signal
import subprocess
import uuid

from tests.guest import harness
from tests.guest.programs.leftovers import MARK
from tests.support import testkit
from tests.support.guest.engines import write
from tests.support.guest.tenants import TenantTest

RADEON, MI300X, ON_STUB = "0000:26:00.0", "0000:46:00.0", "0000:63:00.0"
DEVICES = pathlib.Path("/sys/bus/pci/devices")
HOOKS = pathlib.Path("/etc/libvirt/hooks/qemu.d")
PIDS = pathlib.Path("/run/libvirt/qemu")
SLOW = 120  # seconds, for a step of libvirt's that includes a wipe and a driver's start


def hostdev(pci: str, managed: str = "yes") -> str:
    return (f"<hostdev mode='subsystem' type='pci' managed='{managed}'>"
            f"<source><address bus='0x{pci.split(':')[1]}' slot='0' function='0'/></source></hostdev>")


def driver_of(pci: str) -> str:
    return (DEVICES / pci / "driver").resolve().name


@functools.cache
def install() -> None:
    subprocess.run("cp --recursive --symbolic-link --no-clobber --no-dereference /mnt/libvirt/usr / && ldconfig && "
                   "modprobe -a vfio-pci vfio_iommu_type1 && groupadd --system libvirt && "
                   "useradd --system --user-group libvirt-qemu && mkdir -p /var/log/libvirt/qemu",
                   shell=True, check=True)
    write("/etc/libvirt/qemu.conf", 'security_driver = "none"\nstdio_handler = "file"\nnamespaces = []\n')
    write("/etc/libvirt/libvirtd.conf", 'auth_unix_rw = "none"\n')
    HOOKS.mkdir(parents=True)
    (HOOKS / "gpuvalet").symlink_to(shutil.which("gpuvalet-libvirt-hook"))
    subprocess.run(["libvirtd", "--daemon"], check=True)


@testkit.slow
class Libvirt(TenantTest):
    machines = ("passthrough",)
    volumes = ("libvirt",)

    def setUp(self):
        super().setUp()
        install()
        self.addCleanup(self.wait_status, lambda now: all(unit["state"] != "cleaning" for unit in now["gpus"]))

    def virsh(self, *arguments, status=0, **options):
        return " ".join(self.execute(["virsh", *arguments], status=status, timeout=SLOW, **options).stderr.split())

    def start_vm(self, name, devices="", status=0):
        """Returns what virsh complained of."""
        if status == 0:
            self.addCleanup(self.virsh, "destroy", name, status=None)
        return self.virsh("create", "--paused", "/dev/stdin", status=status, input=f"""<domain type='qemu'>
            <name>{name}</name> <uuid>{uuid.uuid5(uuid.NAMESPACE_DNS, name)}</uuid> <memory unit='MiB'>16</memory>
            <os><type arch='x86_64' machine='pc'>hvm</type></os> <features><acpi/></features>
            <devices><controller type='usb' model='none'/><memballoon model='none'/>{devices}</devices></domain>""")

    def restart_libvirtd(self):
        harness.wait_exit(int((PIDS / "driver.pid").read_text()), send=signal.SIGKILL)
        self.execute(["libvirtd", "--daemon"])

    def wait_until_ready(self):
        self.wait_status(lambda now: all(unit["state"] == "ready" for unit in now["gpus"][:-1]), SLOW)

    def history(self, pci):
        """That GPU's records since this case began, as (event, user)."""
        self.gpuvalet("history")  # which waits for the writer
        records = map(json.loads, pathlib.Path("/var/lib/gpuvalet/history.jsonl").read_text().splitlines())
        return [(record["event"], record.get("user")) for record in records
                if record["at"] >= self.began * 1000 and any(gpu["pci"] == pci for gpu in record["gpus"])]

    def test_a_gpu_goes_from_a_user_to_a_vm_and_back_and_is_wiped_each_way(self):
        job = self.job_holding(0, "vram=16", "mark")
        self.assertIn("VM one cannot have its GPUs: GPU 0 is leased to tenant1",
                      self.start_vm("one", hostdev(RADEON), status=1))
        self.assertIn("would stop the work of tenant1 on GPU 0", self.start_vm("one", hostdev(MI300X), status=1))
        self.assertNotEqual(self.log.find(RADEON, MARK), (0, 0))
        self.assertEqual((job.finish(), driver_of(RADEON), driver_of(MI300X)), (0, "amdgpu", "amdgpu"))

        self.start_vm("one", hostdev(RADEON))
        self.assertEqual((driver_of(RADEON), self.log.find(RADEON, MARK)), ("vfio-pci", (0, 0)))
        self.execute(["setpci", "-s", RADEON, "COMMAND=2:2"])  # the paused VM has not turned its BARs on
        with open(DEVICES / RADEON / "resource0", "r+b") as bar, mmap.mmap(bar.fileno(), 0) as vram:
            vram[128 << 20:(128 << 20) + 4096] = MARK.to_bytes(4, "little") * 1024  # as the VM's driver would
        self.assertNotEqual(self.log.find(RADEON, MARK), (0, 0))

        self.restart_libvirtd()
        self.restart()
        self.virsh("dominfo", "one")
        qemu = int((PIDS / "one.pid").read_text())
        [lease] = self.wait_state(0, "leased")["leases"]
        self.assertEqual((lease["user"], lease["kind"], lease["pid"]), ("vm:one", "vm", qemu))
        self.assertIn('user="vm:one"} 1', self.gpuvalet("metrics").stdout)
        self.gpuvalet("run", "-g", 1, "--", "gpu-holder", self.nodes[1], "kfd", user="tenant3")

        waiter = self.waiter("-g", 0)
        os.kill(qemu, signal.SIGKILL)
        waiter.expect("granted", SLOW)
        self.assertEqual((self.log.find(RADEON, MARK), waiter.finish()), ((0, 0), 0))
        self.assertEqual(list(dict.fromkeys(self.history(RADEON)))[:7],
                         [(event, user) for user in ("tenant1", "vm:one") for event in ("grant", "end", "clean")] +
                         [("grant", "tenant2")])
        self.assertIn("vm:one", [entry.get("GPUVALET_USER") for entry in self.journal()])

    def test_a_gpu_that_stays_on_vfio_goes_to_no_other_vm(self):
        self.assertIn("may hold the data of an earlier tenant", self.start_vm("one", hostdev(ON_STUB), status=1))
        self.assertIn("must be manually detached", self.start_vm("one", hostdev(RADEON, "no"), status=1))
        self.assertEqual(self.wait_state(0, "ready", SLOW)["leases"], [])

        write(HOOKS / "later", f"""#!/bin/sh
            cd {DEVICES / RADEON} && [ "$2" = prepare ] && [ -e drm ] || exit 0
            echo vfio-pci >driver_override; echo {RADEON} >driver/unbind; echo {RADEON} >subsystem/drivers_probe""")
        (HOOKS / "later").chmod(0o755)
        self.addCleanup((HOOKS / "later").unlink, missing_ok=True)
        self.start_vm("one", hostdev(RADEON, "no"))
        self.virsh("destroy", "one")
        self.assertIn("GPU 0 may hold the data of vm:one", self.start_vm("two", hostdev(RADEON, "no"), status=1))
        self.start_vm("one", hostdev(RADEON, "no"))
        self.virsh("destroy", "one")

        (HOOKS / "later").unlink()
        self.restart_libvirtd()  # or it would remember that the GPU is to stay on vfio-pci
        self.execute(f"cd {DEVICES / RADEON}; echo >driver_override; echo {RADEON} >driver/unbind; "
                     f"echo {RADEON} >subsystem/drivers_probe", timeout=SLOW)
        self.start_vm("two", hostdev(RADEON))
        self.assertEqual(self.history(RADEON)[-3:], [("end", "vm:one"), ("clean", "vm:one"), ("grant", "vm:two")])
        self.virsh("destroy", "two")
        self.wait_state(0, "ready", SLOW)

    def test_a_vm_with_no_gpu_needs_no_daemon_and_what_is_hot_plugged_is_booked_to_the_driver(self):
        self.gpuvalet("run", "-g", 1, "--", "true", user="tenant1")
        self.gpuvalet("partition", 1, "cpx", "--wait", "1m", timeout=SLOW)
        self.assertIn("GPU 1 is partitioned", self.start_vm("one", hostdev(MI300X), status=1))
        self.systemctl("stop", *harness.UNITS)
        self.assertIn("VM one cannot have its GPUs", self.start_vm("one", hostdev(RADEON), status=1))
        self.start_vm("one")
        self.start_daemon()
        self.wait_until_ready()

        self.virsh("attach-device", "one", "/dev/stdin", input=hostdev(MI300X))
        self.wait_reason(1, "vfio-pci")
        self.virsh("destroy", "one")
        self.wait_until_ready()
        records = self.history(MI300X)
        self.assertEqual(list(dict.fromkeys(records[records.index(("grant", "vfio-pci")):])),
                         [("grant", "vfio-pci"), ("end", "vfio-pci"), ("clean", "vfio-pci")])
