"""Shared leases and time slices, judged by the GPU's log. tests/unit/policy/sharing_test.c has the rules and the weights."""

import os
import pathlib
import signal

from tests.guest.programs.stuck_file import StuckFile
from tests.support import testkit
from tests.support.guest.tenants import TenantTest, is_running

SLICED = "[Daemon]\nTimeSlicing={}\nSliceLength=300ms\nSliceGrace={}\n"


class Sharing(TenantTest):
    def setUp(self):
        super().setUp()
        self.pci = self.units[1]["pci"]

    def client(self, user, *wrapper):
        client = self.spawn([*wrapper, "sharing-client", "1"], user=user)
        client.lease = client.expect(r"^leased (\d+)\n")[1]
        worker = self.log.events("acquire_vm", pci=self.pci)[-1]
        client.worker, client.uid = worker.pid, worker.uid
        return client

    def ask(self, client, command):
        client.send_line(command)
        client.expect(f"^done {command}")

    def turned_away(self, user):
        return self.execute(["sharing-client", "1"], user=user, status=1).stderr

    def assert_slices_were_cleaned(self, *clients):
        """No client's waves run after another's with no save and clean between. Returns the number of turns."""
        workers = {client.worker for client in clients}
        running, last, turns = set(), None, 0
        for event in self.log.events(pci=self.pci):
            queue, starts = event.get("doorbell"), event.name == "waves_restored" or "items" in event
            if event.name == "clean" and event.cleaned or starts and event.pid not in workers:
                self.assertFalse(running, event.line)
                last = None
            elif event.get("pid") not in workers:
                continue
            elif starts:
                self.assertIn(last, (None, event.pid), event.line)
                turns += last is None
                last = event.pid
                running.add(queue)
            elif event.name in ("waves_saved", "waves_ended", "queue_reset"):
                running.discard(queue)
        return turns


class AtOnce(Sharing):
    def test_a_user_s_shared_jobs_have_one_gpu_until_the_last_ends(self):
        first, second = (self.job_holding(1, run=["--shared"]) for _ in range(2))
        self.assertEqual([lease["shared"] for lease in self.unit(1)["leases"]], [True, True])
        self.assertIn("only through brokered", self.refused("--shared", "-g", "1", "--wait", "0", status=os.EX_TEMPFAIL))
        self.assertIn("only through brokered", self.turned_away("tenant2"))
        start = self.log.mark()
        first.finish()
        self.restart()
        self.assertEqual((len(self.unit(1)["leases"]), self.unit(1)["isolation"]), (1, "on"))
        self.assertEqual((second.poll(), self.log.events("clean", after=start)), (None, []))
        second.finish()
        self.gpuvalet("run", "-g", "1", "--", "sh", "-c", f": <{self.nodes[1]}", user="tenant2")
        self.assert_cleaned_between(self.pci, "tenant1", "tenant2")

    def test_the_firmware_cleans_between_users_and_they_end_with_the_isolation(self):
        clients = [self.client(user) for user in ("tenant1", "tenant2")]
        for client in clients * 2:
            self.ask(client, "store")
        switches = self.log.events("process_switch", pci=self.pci)
        self.assertTrue(len(switches) >= 3 and all(switch.cleaned for switch in switches), self.log.tail())
        self.assertIn("keeps them apart", self.gpuvalet("isolation", "1", "off", status=os.EX_TEMPFAIL).stderr)
        self.assertIn("only through brokered", self.refused("--shared", "-g", "1", "--wait", "0", user="tenant1",
                                                            status=os.EX_TEMPFAIL))
        pathlib.Path("/sys/bus/pci/devices", self.pci, "enforce_isolation").write_text("0\n")
        self.gpuvalet("status")
        for client in clients:
            client.send_line("await-end")
            client.expect("^ended: GPU 1 can no longer keep its users apart")

    def test_users_do_not_share_until_a_canary_dies_at_the_firmware_s_switch(self):
        self.reset_gpu(self.pci)  # which outdates an earlier case's canary
        self.log.wait("clean", pci=self.pci)
        self.settled()
        self.log.fault(self.pci, "cleaner_noop")
        first = self.client("tenant1")
        self.assertIn("no canary has shown that its kernel cleans", self.turned_away("tenant2"))
        self.wait_journal("may not share GPU 1 .* a canary survived the switch between processes")
        self.clear_faults()
        first.finish()
        self.wait_state(1, "ready")
        self.ask([self.client(user) for user in ("tenant1", "tenant2")][1], "store")


class WithoutKernelIsolation(Sharing):
    machines = ("mi300x-oldfw", "workstation")

    @testkit.slow
    def test_users_share_only_in_slices_with_a_scrub_between(self):
        first = self.client("tenant1")
        self.assertIn("TimeSlicing=", self.turned_away("tenant2"))
        first.finish()
        self.reconfigure(SLICED.format("liquid", "60s"))
        self.wait_state(1, "ready")
        self.log.forget()
        clients = [self.client(user) for user in ("tenant1", "tenant2")]
        for client in *clients, clients[0]:
            self.ask(client, "store")
        self.assertGreaterEqual(self.assert_slices_were_cleaned(*clients), 3)


class Slices(Sharing):
    def spinning(self, rule, grace="60s"):
        self.reconfigure(SLICED.format(rule, grace))
        clients = [self.client(user) for user in ("tenant1", "tenant2")]
        for client in clients:
            self.ask(client, "spin")
        return clients

    def await_turns(self, *clients):
        event = self.log.mark()
        for client in clients:
            event = self.log.wait("resume", after=event, pid=client.worker)

    def leave_to(self, busy, other):
        """Returns once the other has finished its work, and the busy one has the GPU."""
        self.ask(other, "store")
        self.log.wait("resume", after=self.log.events("resume", pid=other.worker)[-1], pid=busy.worker)

    @testkit.slow
    def test_long_kernels_take_turns_across_a_crash_of_the_daemon(self):
        clients = self.spinning("solid")
        self.await_turns(*clients, *clients)
        self.assertEqual(self.unit(1)["time_slicing"], "solid")
        self.assertIn(True, [lease["paused"] for lease in self.unit(1)["leases"]])
        os.kill(self.daemon_pid(), signal.SIGKILL)
        self.restart()
        self.await_turns(*clients, *clients)
        for client in clients:
            self.ask(client, "store")
        self.assertGreaterEqual(self.assert_slices_were_cleaned(*clients), 8)
        self.gpuvalet("revoke", "1")
        self.wait_state(1, "ready")
        self.assertEqual(list(pathlib.Path("/run/gpuvalet").glob("pace-*")), [])

    @testkit.slow
    def test_liquid_leaves_an_idle_tenant_out_until_it_has_work(self):
        idle, busy = self.spinning("liquid")
        third = self.client("tenant3")
        self.ask(third, "spin")
        self.ask(idle, "store")
        self.await_turns(busy, third, busy)
        start = self.log.mark()
        self.await_turns(third, busy, third, busy)
        self.assertEqual(self.log.events("resume", after=start, pid=idle.worker), [])
        self.ask(idle, "allocate")  # more requests than are served between slices
        self.assertTrue(self.log.events("resume", after=start, pid=idle.worker))
        self.ask(idle, "store")
        self.assert_slices_were_cleaned(idle, busy, third)

    @testkit.slow
    def test_a_tenant_that_will_not_stop_loses_its_lease(self):
        stubborn, other = self.spinning("liquid", grace="5s")
        self.leave_to(stubborn, other)
        os.kill(stubborn.worker, signal.SIGSTOP)
        self.ask(other, "store")
        stubborn.send_line("await-end")
        stubborn.expect("^ended: its queues did not stop")
        self.assert_slices_were_cleaned(stubborn, other)

    @testkit.slow
    def test_a_kernel_that_the_gpu_cannot_preempt_costs_only_its_own_lease(self):
        stubborn, other = self.spinning("solid")
        self.log.fault(self.pci, "hung_queue", self.log.wait("work", pid=stubborn.worker).pasid)
        stubborn.send_line("await-end")
        stubborn.expect("^ended: ")
        self.ask(other, "store")
        self.assert_slices_were_cleaned(stubborn, other)

    @testkit.slow
    def test_a_file_that_cannot_be_closed_holds_up_neither_the_worker_nor_a_neighbour(self):
        stubborn, other = self.spinning("liquid", grace="5s")
        stuck = StuckFile()
        self.addCleanup(stuck.let_go)
        self.leave_to(stubborn, other)
        stubborn.send_line("import-stuck-file")
        self.assertTrue(stuck.closing.wait(60))
        self.ask(other, "store")
        self.assertEqual(len(self.unit(1)["leases"]), 2)
        self.gpuvalet("revoke", "--lease", stubborn.lease)
        self.assertFalse(is_running(stubborn.worker))
        self.ask(other, "store")
        self.assert_slices_were_cleaned(stubborn, other)
        other.finish()
        self.wait_state(1, "ready")

    @testkit.slow
    def test_a_failed_clean_between_slices_quarantines_and_ends_all(self):
        clients = self.spinning("solid")
        self.refuse_writes(self.pci, "run_cleaner_shader")
        for client in clients:
            client.send_line("await-end")
            client.expect("^ended: GPU 1 was quarantined")
        self.wait_state(1, "quarantined")
