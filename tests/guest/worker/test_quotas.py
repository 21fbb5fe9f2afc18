"""What one user's brokered leases may take, and keep. tests/unit/worker/memory_accounting_test.c has the arithmetic."""

import os
import pathlib
import signal

from tests.guest import harness
from tests.guest.worker.test_sharing import Sharing
from tests.support import testkit

MIB = 1 << 20


class QuotaTest(Sharing):
    def number(self, client, command):
        client.send_line(command)
        return int(client.expect(r"^got (\d+)\n")[1])


class Division(QuotaTest):
    @testkit.slow
    def test_two_leases_take_no_more_than_one_and_leave_room_for_a_neighbour_and_a_clean(self):
        first, second = self.client("tenant1"), self.client("tenant1")
        vram, gtt, queues = (self.number(first, f"take-all {what}") for what in ("vram", "gtt", "sdma"))
        self.assertAlmostEqual(vram, self.units[1]["vram_bytes"] * 15 // 32, delta=2 * MIB)
        driver_s_gtt = int(pathlib.Path("/sys/module/ttm/parameters/pages_limit").read_text()) * 4096
        self.assertTrue(driver_s_gtt // 4 < gtt < driver_s_gtt // 2, (gtt, driver_s_gtt))
        self.assertEqual([self.number(second, f"take-all {what}") for what in ("vram", "gtt", "sdma")], [0, 0, 0])

        neighbour = self.client("tenant2")
        self.ask(neighbour, "store")
        self.ask(neighbour, "take-vram")
        self.assertEqual((queues, self.number(neighbour, "take-all sdma")), (5, 4))
        self.gpuvalet("selftest", "-g", "0", user="tenant3")  # whose canary needs what a scrub does


@testkit.slow
class KeptMemory(QuotaTest):
    def revoke(self, client):
        self.gpuvalet("revoke", "--lease", client.lease)
        client.send_line("await-end")
        client.expect("^ended: ")

    def test_a_revoked_client_s_vram_holds_the_gpu_and_its_gtt_only_stays_charged(self):
        self.reconfigure("[Daemon]\nKillGrace=1h\n")
        client = self.client("tenant1")
        self.ask(client, "take-vram")
        self.revoke(client)
        unit = self.wait_reason(1, f"sharing-client (pid {client.pid}, tenant1) through 64 MiB of VRAM from lease")
        self.assertEqual(unit["state"], "draining")
        self.assertIn("is not free", self.refused("-g", "1", "--wait", "0", status=os.EX_TEMPFAIL))
        self.ask(client, "free-vram")
        self.wait_state(1, "ready")
        in_use = [self.number(self.client(user), "gtt-in-use") for user in ("tenant1", "tenant2")]
        self.assertTrue(0 < in_use[0] - in_use[1] < MIB, in_use)
        self.assertIsNone(client.poll())

    def test_an_idle_child_is_ended_once_its_user_has_left_the_gpu_and_the_neighbour_stays(self):
        self.reconfigure("[Daemon]\nKillGrace=100ms\n")
        parent, neighbour = self.client("tenant1"), self.client("tenant2")
        for client in parent, neighbour:
            self.ask(client, "take-vram")
        child = self.number(parent, "fork")
        self.assertEqual(parent.finish(), 0)
        harness.wait_exit(child)
        self.wait_journal(rf"ended sharing-client \(pid {child}, uid 1001\), which kept VRAM after lease {parent.lease}")
        self.ask(neighbour, "store")
        self.gpuvalet("revoke", "1")
        harness.wait_exit(neighbour.pid)
        self.assertEqual(neighbour.finish(), -signal.SIGTERM)
        self.wait_state(1, "ready")


class CgroupLimits(QuotaTest):
    def test_a_worker_has_its_client_s_limits_and_a_memfd_s_pages_are_the_client_s(self):
        self.systemctl("set-property", "--runtime", "limited.slice", "CPUQuota=90%")
        self.addCleanup(self.systemctl, "stop", "limited.slice")
        client = self.client(None, "systemd-run", "--quiet", "--scope", "--uid=tenant1", "--slice=limited.slice",
                             "--property=MemoryMax=200M", "--property=AllowedCPUs=0")
        own, worker_s = (pathlib.Path("/sys/fs/cgroup" + pathlib.Path(f"/proc/{pid}/cgroup").read_text()[3:-1])
                         for pid in (client.pid, client.worker))
        self.assertEqual([(worker_s.parent / name).read_text() for name in ("memory.max", "cpuset.cpus", "../cpu.max")],
                         [f"{200 * MIB}\n", "0\n", "18000 20000\n"])
        self.ask(client, "take-host")
        used = [int((cgroup / "memory.current").read_text()) for cgroup in (own, worker_s.parent)]
        self.assertTrue(used[0] > 64 * MIB and 0 < used[1] < 16 * MIB, used)
        self.assertEqual(pathlib.Path(f"/proc/{client.worker}/oom_score_adj").read_text(), "0\n")
