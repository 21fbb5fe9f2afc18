"""Debian's LXC, whose containers get a GPU by their cgroup's path."""

import pathlib

from tests.support import testkit
from tests.support.guest.engines import ROOTFS, EngineTest, write
from tests.support.guest.tenants import GPU0, GPU1

UNPRIVILEGED = f"""
lxc.rootfs.path = dir:{ROOTFS}
lxc.idmap = u 0 800000 65536
lxc.idmap = g 0 800000 65536
lxc.net.0.type = empty
lxc.apparmor.profile = unconfined
lxc.console.path = none
lxc.mount.auto = proc sys
lxc.mount.entry = /dev/kfd dev/kfd none bind,create=file
lxc.mount.entry = /dev/dri dev/dri none bind,create=dir
"""
AS_UNDER_PROXMOX = """
lxc.cgroup.dir.monitor = lxc.monitor/101
lxc.cgroup.dir.container = lxc/101
lxc.cgroup.dir.container.inner = ns
"""


@testkit.slow
class Lxc(EngineTest):
    def setUp(self):
        super().setUp()
        for directory in ("dev", "proc", "sys"):
            (ROOTFS / directory).mkdir(exist_ok=True)
        for ranges in map(pathlib.Path, ("/etc/subuid", "/etc/subgid")):
            self.addCleanup(ranges.write_text, ranges.read_text())
            ranges.write_text(ranges.read_text() + "root:800000:65536\n")

    def start_container(self, name, *command, settings=""):
        write(f"/var/lib/lxc/{name}/config", UNPRIVILEGED + settings)
        return self.spawn(["lxc-start", "--foreground", name, "--", *command])

    def test_a_container_has_its_gpu_from_its_first_process_at_each_start(self):
        self.reconfigure(f"[GPU {GPU0}]\nService=/lxc/101\n[GPU {GPU1}]\nService=/sys/fs/cgroup/lxc.payload.box/\n")
        self.wait_status(lambda now: [lease["state"] for unit in now["gpus"] for lease in unit["leases"]] == ["active"] * 2)
        self.assertEqual([leases[0]["user"] for leases in self.leases().values()], ["/lxc/101", "/lxc.payload.box"])
        for name, settings, own in (("101", AS_UNDER_PROXMOX, [0]), ("box", "", [1]), ("box2", "", [])):
            container = self.start_container(name, "/bin/sh", settings=settings)
            for gpu, node in enumerate(self.nodes):
                (self.assert_uses if gpu in own else self.assert_refused)(container, node)
            container.send_line("exit 0")
            self.assertEqual(container.finish(), 0)

        self.assertFalse(pathlib.Path("/sys/fs/cgroup/lxc.payload.box").exists())
        since = self.log.mark()
        holder = self.start_container("box", "/bin/gpu-holder", self.nodes[1], "kfd")
        holder.expect("holding 1")
        opened = self.log.wait("open", after=since, pci=GPU1, uid=800000)
        self.execute(["/usr/local/lib/systemd/system-generators/gpuvalet-generator", "/var/lib/lxc"])
        self.assertIn("After=gpuvalet.service", pathlib.Path("/var/lib/lxc/lxc.service.d/50-gpuvalet.conf").read_text())
        self.reconfigure("[Daemon]\nKillGrace=200ms\n")
        self.wait_state(1, "ready")
        self.log.wait("clean", after=opened, pci=GPU1, cleaned=1)
        holder.finish()
