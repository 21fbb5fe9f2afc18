"""gpuvalet-kubelet under a real kubelet and containerd. native/client/test_kubelet*.py have all that needs no kubelet."""

import json
import os
import signal
import socket

from tests.guest import harness
from tests.guest.programs.leftovers import MARK
from tests.support import testkit
from tests.support.guest import node, pods
from tests.support.guest.pods import DEVICE0, DEVICE1
from tests.support.guest.tenants import GPU0, GPU1
from tests.support.kubernetes import api

SECRET = 0x5EC2E7
FOUND, NOTHING = [SECRET] * 3, [0] * 3
RECEIPTS = "/run/gpuvalet/receipts"


@testkit.slow
class Cluster(pods.PodTest):
    def lease(self, gpu):
        (lease,) = self.unit(gpu)["leases"]
        return lease

    def past(self, lease):
        return next(past for past in json.loads(self.gpuvalet("history", "--json").stdout)["leases"] if past["id"] == lease["id"])

    def receipt(self, shell, name):
        """It must be the only one there."""
        self.assertEqual(self.run_in(shell, f"ls -A {RECEIPTS}"), f"{name}\n")
        return json.loads(self.run_in(shell, f"cat {RECEIPTS}/{name}"))

    def leave_vram(self, shell):
        self.run_in(shell, f"gpu-holder {self.nodes[1]} vram=200 mark crowd-out")
        self.assertGreater(self.log.find(GPU1, MARK)[0], 0)

    def assert_clean(self, shell, receipt):
        self.assertEqual((self.log.find(GPU1, MARK)[0], self.swap(shell, 1, 0)), (0, NOTHING))
        receipt = self.receipt(shell, receipt)
        self.assertEqual((receipt["lease"], [(gpu["id"], gpu["cleaning"], gpu["complete"]) for gpu in receipt["gpus"]]),
                         (self.lease(1)["id"], [("1", "firmware", True)]))

    def main_pid(self, unit):
        return int(self.systemctl("show", "--value", "--property=MainPID", unit).stdout)

    def kill(self, *units):
        """Returns once they run again."""
        for unit in units:
            harness.wait_exit(self.main_pid(unit), send=signal.SIGKILL)
        self.systemctl("restart", *units, timeout=node.START_TIMEOUT)

    def test_pods_of_two_namespaces_take_one_gpu_in_turn_as_amd_com_gpu(self):
        self.drain(0)
        self.wait_offered(DEVICE1)
        first = self.pod("alice", "first", gpus=1, init=self.swap_script(1, SECRET))
        shell = self.shell(first)
        second = self.pod("bob", "second", gpus=1)
        lease = self.lease(1)
        self.assertEqual((lease["kind"], lease["namespace"], lease["pod"]), ("pod", "alice", "first"))
        self.assertEqual(self.run_in(shell, "ls /dev/dri/render*"), f"{self.nodes[1]}\n")
        self.assertFalse(self.can_open(self.nodes[1], "tenant1"))
        self.wait_slice()

        # One tenant's containers find what the ones before them left, which also shows that the probe can.
        self.assertEqual(self.swap(shell, 1, SECRET), FOUND)
        shell.send_line("exit 1")
        self.wait_running(first, restarts=1)
        self.assertEqual((self.swap(shell, 1, SECRET), self.lease(1)["id"]), (FOUND, lease["id"]))
        self.leave_vram(shell)
        self.assertRegex(self.gpuvalet("metrics").stdout, r'namespace="alice".*pod="first"')

        self.wait_unschedulable(second)
        self.api.delete(first)
        self.assert_clean(self.shell(second), "pod.json")
        past = self.past(lease)
        self.assertEqual((past["namespace"], past["pod"], past["gpus"][0]["cleaned"]), ("alice", "first", "firmware"))
        self.assertIn("alice/first", self.gpuvalet("history").stdout)
        self.assertIn(("alice", "first"), [(entry.get("GPUVALET_NAMESPACE"), entry.get("GPUVALET_POD")) for entry in self.journal()])

    def test_pods_that_share_a_claim_are_one_tenant_and_the_next_claim_finds_nothing(self):
        self.drain(0)
        self.wait_offered(DEVICE1)
        example = self.apply_example("alice", "shared.yaml")
        for name in "server", "client":
            self.wait_running(example[name])
        lease = self.lease(1)
        self.wait_allocatable(0)
        late = self.pod("alice", "late", claim="team")
        shell = self.shell(late)
        for name in "server", "client":
            self.assertEqual(json.loads(self.output(example[name]))["lease"], lease["id"])
        self.swap(shell, 1, SECRET)

        second = self.claiming_pod("bob", "second")
        for name in "server", "client":
            self.api.delete(example[name])
        for name in "server", "client":
            self.api.wait_gone(example[name], pods.POD_TIMEOUT)
        self.assertEqual((self.swap(shell, 1, SECRET), self.lease(1)["id"]), (FOUND, lease["id"]))
        self.leave_vram(shell)

        # Forced, the claim is free for the scheduler while the container still runs.
        self.wait_unschedulable(second)
        self.api.delete(late, gracePeriodSeconds=0)
        self.assert_clean(self.shell(second), "claim-second.json")
        self.assertEqual(sorted(self.past(lease)["pods"]), ["client", "late", "server"])

    def test_the_examples_run_and_a_claim_s_stable_power_state_ends_with_it(self):
        benchmark = self.apply_example("alice", "benchmark.yaml")["benchmark"]
        self.assertEqual(self.wait_succeeded(benchmark), "perf_determinism\n")
        self.wait_status(lambda now: all(unit["state"] == "ready" for unit in now["gpus"]))
        for pci in GPU0, GPU1:
            self.assertEqual((harness.DRIVER / pci / "power_dpm_force_performance_level").read_text(), "auto\n")

        self.wait_offered(DEVICE0, DEVICE1)
        nodes, brace, receipt = self.wait_succeeded(self.apply_example("bob", "pod.yaml")["plain"]).partition("{")
        (gpu,) = json.loads(brace + receipt)["gpus"]
        self.assertEqual(({"/dev/kfd", self.nodes[int(gpu["id"])]} - set(nodes.split()), gpu["complete"]), (set(), True))
        # A pod that has finished needs no deleting to give its GPU back.
        self.wait_status(lambda now: not any(unit["leases"] for unit in now["gpus"]))

    def test_pods_wait_out_a_long_hand_over_and_the_deaths_of_the_plugin_and_the_daemon(self):
        self.schedule(False)
        ours, theirs = map(self.enterContext, socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM))
        for gpu in 0, 1:
            self.job_holding(gpu, f"park={theirs.fileno()}", pass_fds=[theirs.fileno()], user=f"tenant{gpu + 1}").finish()
            self.wait_state(gpu, "draining")
        self.schedule(True)
        self.wait_offered(DEVICE0, DEVICE1)
        waiting = [self.claiming_pod("alice", "claiming", 'gpu.id == "1"')]
        self.wait_allocatable(1)
        waiting.append(self.pod("bob", "counting", gpus=1))
        for pod in waiting:
            self.wait_event(pod["metadata"]["name"], "waiting")
        self.kill(pods.PLUGIN, "gpuvalet.service")
        self.assertEqual([pod["status"]["phase"] for pod in self.api.list("Pod")], ["Pending"] * 2)

        ours.close()
        for pod, gpu in zip(waiting, (1, 0)):
            self.assert_uses(self.shell(pod), self.nodes[gpu])
            self.assertEqual(self.lease(gpu)["pod"], pod["metadata"]["name"])
        self.assertEqual(self.status()["waiting"], [])

    def test_a_quarantined_or_drained_gpu_leaves_the_scheduler_s_view_and_comes_back(self):
        used = self.claiming_pod("alice", "unlucky", 'gpu.id == "1"')
        self.assert_uses(self.shell(used), self.nodes[1])
        self.refuse_writes(GPU1, "run_cleaner_shader")
        self.drain(0, "fan replacement")
        self.api.delete(used)
        self.wait_state(1, "quarantined")
        self.wait_offered()
        for reason in "fan replacement", "GPU 1 is quarantined":
            self.wait_event(node.NAME, reason)
            self.api.wait("ResourceSlice", lambda slices: any(
                reason in item["metadata"].get("annotations", {}).get("gpuvalet/unavailable", "") for item in slices.values()))
        patient = self.pod("bob", "patient", gpus=2)
        self.wait_unschedulable(patient)

        self.clear_faults()
        self.gpuvalet("clean", "1")
        self.wait_offered(DEVICE1)
        self.gpuvalet("resume", "0")
        shell = self.shell(patient)
        for render_node in self.nodes:
            self.assert_uses(shell, render_node)
        self.assertEqual(self.lease(0)["id"], self.lease(1)["id"])

    def test_a_partition_switch_is_published_and_a_claim_selects_a_partition(self):
        plugin = self.main_pid(pods.PLUGIN)
        self.gpuvalet("partition", "1", "DPX")
        self.addCleanup(self.gpuvalet, "partition", "1", "SPX", "--wait", "60s")
        self.addCleanup(self.remove_all)
        devices = api.devices(self.wait_offered(DEVICE0, f"{DEVICE1}-dpx-0", f"{DEVICE1}-dpx-1"), node.NAME)
        whole, part = (api.attributes(devices[name]) for name in (DEVICE0, f"{DEVICE1}-dpx-1"))
        self.assertEqual((part["pciAddress"], part["cleaning"], part["xgmiHive"]), (GPU1, "firmware", whole["xgmiHive"]))
        shell = self.shell(self.claiming_pod("alice", "part", 'gpu.partitionMode == "DPX" && gpu.partition == 1'))
        render_node = harness.render_node(self.unit("1.1"))
        self.assertEqual(self.run_in(shell, "ls /dev/dri/render*"), f"{render_node}\n")
        self.assertEqual((self.swap(shell, "1.1", 0), list(self.leases())), (NOTHING, ["1.1"]))
        self.assertEqual(self.main_pid(pods.PLUGIN), plugin)

    def test_only_the_named_agent_gets_in_without_a_lease(self):
        namespace, name = pods.AGENT.split("/")
        labels = {"app": name}
        self.create(namespace, {"kind": "DaemonSet", "metadata": {"name": name}, "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": self.pod_spec(privileged=True)}}})
        namesake = self.pod("alice", name, privileged=True)
        agent = self.shell(self.api.wait("Pod", lambda items: next(iter(items.values()), None), namespace))
        namesake = self.shell(namesake)
        for render_node in self.nodes:
            self.assert_refused(namesake, render_node)
            self.run_in(agent, f"(: <{render_node})")
        self.assert_refused(namesake, "/dev/kfd")
        topology = "cat /sys/class/kfd/kfd/topology/nodes/*/properties"
        self.assertIn("Operation not permitted", self.ask(namesake, topology)[0])
        self.assertEqual(self.run_in(agent, topology).count("gfx_target_version 90402"), 2)
        self.assertEqual(self.leases(), {})

        self.assertIn("scheduler", self.refused("-g", "1", user="tenant1", status=os.EX_NOPERM))
        self.assertFalse(self.can_open(self.nodes[1], "tenant1"))
        self.kill(pods.PLUGIN, "gpuvalet.service")
        self.wait_offered(DEVICE0, DEVICE1)
        self.run_in(agent, f"(: <{self.nodes[1]})")

    def test_killing_the_plugin_the_kubelet_and_the_daemon_loses_no_lease_and_leaks_none(self):
        tenants = {1: self.claiming_pod("alice", "claiming", 'gpu.id == "1"')}
        self.wait_allocatable(1)
        tenants[0] = self.pod("alice", "counting", gpus=1)
        shells = {gpu: self.shell(pod) for gpu, pod in tenants.items()}
        before = {gpu: self.lease(gpu)["id"] for gpu in tenants}
        for gpu, shell in shells.items():
            self.swap(shell, gpu, SECRET)

        # A new kubelet fails a pod whose container it finds stopped before a device plugin has registered.
        self.kill(pods.PLUGIN)
        self.systemctl("stop", pods.PLUGIN)
        self.wait_allocatable(0)
        self.kill("kubelet.service", "gpuvalet.service")
        self.systemctl("start", pods.PLUGIN)
        self.wait_allocatable(1)
        for shell in shells.values():
            shell.send_line("exit 1")
        for gpu, shell in shells.items():
            self.wait_running(tenants[gpu], restarts=1)
            self.assertEqual((self.swap(shell, gpu, SECRET), self.lease(gpu)["id"]), (FOUND, before[gpu]))

        # The pods go while neither the plugin nor the daemon is there to see it.
        self.systemctl("stop", pods.PLUGIN, *harness.UNITS)
        for pod in tenants.values():
            self.api.delete(pod)
        self.api.wait_gone(tenants[0], pods.POD_TIMEOUT)
        self.start_daemon()
        self.systemctl("start", pods.PLUGIN)
        self.api.wait_gone(tenants[1], pods.POD_TIMEOUT)
        self.wait_offered(DEVICE0, DEVICE1)
        shell = self.shell(self.pod("bob", "next", gpus=2))
        self.assertEqual([self.swap(shell, gpu, 0) for gpu in tenants], [NOTHING] * 2)

    @testkit.last
    def test_a_claim_that_no_kubelet_will_unprepare_is_released(self):
        pod = self.claiming_pod("alice", "orphan", 'gpu.id == "1"')
        self.wait_running(pod)
        harness.wait_exit(self.main_pid("kubelet.service"), send=signal.SIGKILL)
        self.api.delete(pod, gracePeriodSeconds=0)
        self.api.delete(claim := self.api.get("ResourceClaim", "alice", "orphan"))
        self.api.wait_gone(claim)
        self.assertEqual(self.lease(1)["pods"], ["orphan"])
        cgroup = f"kubepods-besteffort-pod{pod['metadata']['uid'].replace('-', '_')}.slice"
        self.execute(f"echo 1 >/sys/fs/cgroup/kubepods.slice/kubepods-besteffort.slice/{cgroup}/cgroup.kill")
        self.systemctl("stop", cgroup)
        self.wait_state(1, "ready")
