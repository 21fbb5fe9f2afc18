"""A brokered lease's memory and limits, its worker's confinement, and direct doorbells."""

import glob
import os
import pathlib
import re
import signal

from tests.guest import harness
from tests.guest.programs import kfd_buffers
from tests.support.guest.tenants import kfd_gpu_id

HUGE_PAGES = pathlib.Path("/proc/sys/vm/nr_hugepages")

# Takes 16 MiB of VRAM from KFD as the worker does, prints whether it is dirty, and leaves 0xd1 in each page.
RAW_VRAM = """
import fcntl, mmap, os, struct, sys
gpu, kfd, render = int(sys.argv[1]), os.open("/dev/kfd", os.O_RDWR), os.open(sys.argv[2], os.O_RDWR)
fcntl.ioctl(kfd, 0x40084b15, struct.pack("II", render, gpu))
reply = fcntl.ioctl(kfd, 0xc0284b16, struct.pack("QQQQII", 1 << 30, 16 << 20, 0, 0, gpu, 1 << 31 | 1 << 29 | 1))
vram = mmap.mmap(render, 16 << 20, offset=struct.unpack("QQQQII", reply)[3])
print(any(vram[::4096]))
vram[::4096] = b"\\xd1" * 4096
"""

# Runs a command with, as descriptor 9, a dma-buf that has metadata, as Mesa's images do.
WITH_IMAGE = """
import fcntl, os, struct, sys
render = os.open(sys.argv[1], os.O_RDWR)
(handle,) = struct.unpack_from("I", fcntl.ioctl(render, 0xc0206440, struct.pack("QQQQ", 4096, 4096, 2, 0)))
fcntl.ioctl(render, 0xc1206446, struct.pack("IIQQI260x", handle, 1, 0, 0, 256))
os.dup2(struct.unpack("IIi", fcntl.ioctl(render, 0xc00c642d, struct.pack("IIi", handle, os.O_RDWR, 0)))[2], 9)
os.execvp(sys.argv[2], sys.argv[2:])
"""


def status_of(path):
    return dict(re.findall(r"(\w+):\s+(.*)", pathlib.Path(path, "status").read_text()))


class Client(harness.GuestTest):
    def client(self, gpus, *scenarios, user="tenant1"):
        return self.spawn(["memory-client", gpus, *scenarios], user=user)

    def passes(self, client):
        self.assertEqual(client.finish(), 0, client.output)
        self.assertEqual(self.log.events("vm_fault") + self.log.events("bad_packet"), [])

    def worker(self, gpu):
        """A trial's child acquires its address space later."""
        return self.log.events("acquire_vm", pci=self.unit(gpu)["pci"])[0].pid


class Memory(Client):
    def test_host_memory_and_dma_bufs_are_imported(self):
        self.passes(self.client("0", "relayed", "host", "wrong-imports", "dma-bufs"))

    def test_linked_gpus_share_vram_and_huge_pages_are_used(self):
        HUGE_PAGES.write_text("1")
        self.addCleanup(HUGE_PAGES.write_text, "0")
        self.passes(self.client("0,1", "linked", "huge"))

    def test_vram_is_zero_where_the_driver_hands_it_out_dirty(self):
        unit = self.unit(0)
        raw = ["python3", "-c", RAW_VRAM, kfd_gpu_id(unit), harness.render_node(unit)]
        self.log.fault(unit["pci"], "wipe_noop")
        self.addCleanup(self.execute, raw)  # whose VRAM is then wiped
        self.addCleanup(self.clear_faults)
        self.execute(raw)
        self.assertEqual(self.execute(raw).stdout, "True\n")
        self.assertGreaterEqual(self.log.find(unit["pci"], 0xd1)[0], 4096)
        self.passes(self.client("0", "staging"))

    def test_a_dma_buf_with_metadata_is_imported(self):
        self.execute(["python3", "-c", WITH_IMAGE, harness.render_node(self.unit(0)), "memory-client", "0", "inherited"])

    def test_new_vram_survives_the_loss_of_its_handle_while_it_is_zeroed(self):
        unit = self.unit(0)
        client = self.client("0", "late-vram")
        client.expect("^ready")
        other = kfd_buffers.Process(self, kfd_gpu_id(unit), harness.render_node(unit))
        imported = other.free_one_of_two()
        # Under isolation no queue runs during a clean, so the worker waits with its new VRAM.
        self.log.fault(unit["pci"], "cleaner_hang")
        since = self.log.mark()
        self.spawn(f"echo 0 > /sys/bus/pci/devices/{unit['pci']}/run_cleaner_shader")
        self.log.wait("clean_start", after=since)
        client.send_line("")
        self.log.wait("queue_create", after=since)
        other.ask("free", imported)
        self.clear_faults()
        self.passes(client)

    def test_the_configured_limits_hold(self):
        self.reconfigure("[Daemon]\nMaxBrokeredVRAM=2M\nMaxBrokeredHostMemory=4M\nMaxBrokeredQueues=2\n")
        self.passes(self.client("0", "limits"))


class Confinement(Client):
    def test_each_worker_is_alone_with_its_gpu(self):
        clients = [self.client(gpu, "idle") for gpu in "01"]
        for client in clients:
            client.expect("^idle")
        workers = [self.worker(gpu) for gpu in (0, 1)]
        inherited = int(status_of(f"/proc/{self.daemon_pid()}")["Seccomp_filters"])
        uids = {"0", str(harness.UIDS["tenant1"])}

        for worker in workers:
            threads = [status_of(path) for path in glob.glob(f"/proc/{worker}/task/*")]
            self.assertGreater(len(threads), 1)
            for thread in threads:
                self.assertEqual((int(thread["Seccomp_filters"]), thread["NoNewPrivs"], int(thread["CapPrm"], 16)),
                                 (inherited + 1, "1", 0))
            (uid,) = set(threads[0]["Uid"].split())
            self.assertNotIn(uid, uids)
            uids.add(uid)
            self.assertEqual(os.stat(f"/proc/{worker}/mem").st_uid, 0, "the worker is dumpable")
            self.assertEqual(len(glob.glob(f"/sys/class/kfd/kfd/proc/{worker}/vram_*")), 1, "KFD shows it other GPUs")
            self.assertEqual([event.enabled for event in self.log.events("xnack", pid=worker)], [0])
        for client in clients:
            self.passes(client)


class DirectDoorbells(Client):
    machines = ("rdna3-new",)

    def test_work_runs_through_one_and_memory_is_zero(self):
        unit = self.unit(0)
        self.assertEqual(unit["cleaning"], "firmware")
        self.log.fault(unit["pci"], "wipe_noop")
        self.passes(self.client("0,1", "direct", "staging", "unlinked", "many-queues", "direct", "hang"))
        self.assertEqual(self.log.events("queue_create", type="sdma"), [])
        self.assertEqual({event.page_uses for event in self.log.events("queue_create", type="user")}, {1})

    def test_isolation_without_the_cleaner_does_not_pass_for_isolation(self):
        isolation = pathlib.Path(f"/sys/bus/pci/devices/{self.unit(1)['pci']}/enforce_isolation")
        self.addCleanup(isolation.write_text, "0")
        isolation.write_text("3")
        client = self.client("1", "idle")
        client.expect("^idle")
        self.assertEqual(isolation.read_text(), "1\n")
        self.passes(client)
        self.wait_state(1, "ready")

    def test_the_relay_serves_when_the_trial_fails_or_the_admin_says_so(self):
        self.log.fault(self.unit(0)["pci"], "user_queue_noop")
        self.passes(self.client("0", "relayed", "staging"))
        self.reconfigure("[Daemon]\nDirectDoorbells=no\n")
        self.passes(self.client("1", "relayed"))

    def test_a_kept_page_holds_the_gpu_through_the_death_of_worker_and_daemon(self):
        client = self.client("0", "direct", "idle")
        client.expect("^idle")
        worker = self.worker(0)
        os.kill(client.pid, signal.SIGSTOP)
        harness.wait_exit(self.daemon_pid(), send=signal.SIGKILL)
        harness.wait_exit(worker, send=signal.SIGKILL)
        self.log.wait("kfd_release", pid=worker)

        self.wait_status(lambda status: "through a direct doorbell" in (status["gpus"][0]["reason"] or ""))
        self.assertIn(f"pid {client.pid}, tenant1", self.unit(0)["reason"])
        self.gpuvalet("run", "-g", "0", "--wait", "0", "--", "true", user="tenant2", status=75)

        # The library lets go by itself. The client, its child and their other dma-bufs stay.
        os.kill(client.pid, signal.SIGCONT)
        self.passes(self.client("0", "direct", user="tenant2"))
        self.assertIn("/dmabuf:", pathlib.Path(f"/proc/{client.pid}/maps").read_text())
        self.passes(client)
        self.wait_state(0, "ready")
        self.assertEqual(os.listdir("/run/gpuvalet/doorbells"), [])
