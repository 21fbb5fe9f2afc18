"""The library as a runtime uses it: mistakes, many small buffers, event loops, and starting afresh after a fault."""

import signal

from tests.guest import harness
from tests.guest.worker.test_sharing import SLICED, Sharing

MIB = 1 << 20


class Runtime(Sharing):
    def runtime(self, gpu, *scenarios):
        return self.spawn(["runtime-client", gpu, *scenarios], user="tenant1")

    def passes(self, client):
        self.assertEqual(client.finish(), 0, client.output)

    def fails_and_restarts(self, client, how):
        client.send_line(how)
        client.expect("^restarted")


class Calls(Runtime):
    machines = ("mi300x", "workstation")

    def test_mistakes_give_errors_and_an_event_loop_never_blocks(self):
        client = self.runtime("1", "forked", "freed-late", "freed-in-use", "released", "no-descriptors", "nonblocking",
                              "launches", "interrupted", "extended", "revoked")
        for scenario in "freed-in-use ok", "no-descriptors ok", "ready":
            client.expect(f"^{scenario}")
        self.gpuvalet("revoke", "1")
        client.send_line("")
        self.passes(client)
        self.assertEqual(self.log.events("vm_fault"), [])

    def test_small_buffers_cost_little_and_pause_no_queue(self):
        client = self.runtime("1", "many-buffers")
        self.assertLess(int(client.expect(r"^charged (\d+)\n")[1]), 40 * MIB)
        self.passes(client)
        self.assertEqual(self.log.events("pause"), [])
        self.passes(self.runtime("1", "exported", "without-descriptors", "loaded"))


class Kept(Runtime):
    machines = ("rdna3-new",)

    def test_freed_memory_is_taken_from_a_stalled_queue_which_then_faults(self):
        self.reconfigure("[Daemon]\nMaxBrokeredHostMemory=16M\n")
        self.passes(self.runtime("1", "taken-back"))

    def test_a_restart_gives_no_direct_doorbell_while_an_old_one_is_kept(self):
        self.passes(self.runtime("1", "kept-doorbell"))


class Restart(Runtime):
    def test_a_client_starts_afresh_and_nobody_gets_in_between(self):
        client = self.runtime("1", "failing")
        lease = int(client.expect(r"^lease (\d+)\n")[1])
        before = self.unit(1)["leases"]
        waiter = self.spawn(["gpuvalet", "run", "-g", "1", "--", "sh", "-c", f": <{self.nodes[1]}"], user="tenant2")
        self.fails_and_restarts(client, "fault")
        self.restart()
        self.fails_and_restarts(client, "hang")
        client.send_line("reset")
        client.expect("^waiting")
        self.reset_gpu(self.pci)
        client.expect("^restarted")

        workers = len(self.log.events("acquire_vm", pci=self.pci))
        client.send_line("fault")
        self.log.wait("kfd_release", pid=self.log.events("acquire_vm", pci=self.pci)[workers - 1].pid)
        harness.wait_exit(self.daemon_pid(), send=signal.SIGKILL)
        client.expect("^restarted")
        self.assertEqual([(held["id"], held["pid"]) for held in self.unit(1)["leases"]], [(lease, before[0]["pid"])])
        self.assertIsNone(waiter.poll())
        last = self.log.events("acquire_vm", pci=self.pci)[-1].pid
        self.passes(client)
        self.passes(waiter)
        self.log.wait("clean", after=self.log.wait("kfd_release", pid=last), cleaned=1)

    def test_a_neighbour_goes_on_with_or_without_time_slices(self):
        for settings in None, SLICED.format("liquid", "20s"):
            if settings:
                self.reconfigure(settings)
            neighbour, client = self.client("tenant2"), self.runtime("1+", "failing")
            self.ask(neighbour, "store")
            self.fails_and_restarts(client, "fault")
            self.ask(neighbour, "store")
            self.assertEqual(len(self.unit(1)["leases"]), 2)
            self.passes(client)
            self.passes(neighbour)
            self.wait_state(1, "ready")
