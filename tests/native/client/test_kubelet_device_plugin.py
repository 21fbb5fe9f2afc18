"""gpuvalet-kubelet as a device plugin, which needs no API server, and its gRPC server's limits."""

import json
import os
import pathlib
import re
import signal
import socket
import stat
import threading
import time

from tests.native import kubelet
from tests.native.kubelet import GPU0, GPU1, GPU2, device_name
from tests.support import testkit


class DevicePluginTest(kubelet.PluginTest):
    def begin(self, *options, root=None, config=kubelet.SCHEDULED):
        self.start_daemon(root, config)
        self.start_plugin("--no-dra", *options).expect("offering")

    def run_pod(self, namespace, name, *devices, **options):
        """Returns its receipt."""
        (mount,) = self.assign(self.admit(namespace, name, **options), *devices)["mounts"]
        self.call("PreStartContainer", ids=devices)
        return json.loads(pathlib.Path(mount["host_path"]).read_text())


class Devices(DevicePluginTest):
    def test_it_registers_as_amd_com_gpu_on_a_private_socket_and_removes_that(self):
        self.begin()
        self.assertEqual(self.call("GetInfo", "device"), {"type": "DevicePlugin", "name": "amd.com/gpu", "supported_versions": ["v1beta1"]})
        self.assertEqual(self.call("GetDevicePluginOptions"), {"pre_start_required": True})
        self.call("NotifyRegistrationStatus", "device", error="the name is taken")
        self.plugin.expect("the kubelet refused .* the name is taken")
        registry = self.socket_path("device").parent
        self.assertEqual({path.name: stat.S_IMODE(path.stat().st_mode) for path in registry.iterdir()}, {"gpuvalet-device.sock": 0o600})
        self.assertIn("another gpuvalet-kubelet", self.execute(self.plugin_command("--no-dra"), status=os.EX_TEMPFAIL).stderr)
        self.stop_plugin()
        self.assertEqual(list(registry.iterdir()), [])

    def test_only_the_cluster_s_gpus_are_listed_and_those_refuse_other_leases(self):
        tree = self.tree(1)
        tree.add_gpu(partitions=2, numa_node=1)
        self.begin(root=tree, config="[GPU 02:00.0]\nScheduler=yes\n")
        self.assertEqual(next(self.stream("ListAndWatch"))["devices"],
                         [{"id": f"{GPU1}-dpx-{index}", "health": "Healthy", "topology": {"nodes": [{"id": 1}]}} for index in (0, 1)])
        self.assertIn("scheduler", self.gpuvalet("run", "-g", "1.0", "true", status=os.EX_NOPERM).stderr)
        self.gpuvalet("run", "-g", "0", "true")
        self.assertIn(f"has no {GPU0}", self.failure(lambda: self.call("Allocate", containers=[{"ids": [GPU0]}])))
        self.configure(kubelet.SCHEDULED)
        self.gpuvalet("reload")
        self.wait_health(gpu_0=True, gpu_1_dpx_0=True, gpu_1_dpx_1=True)

    def test_devices_keep_their_names_and_leases_when_a_gpu_leaves_the_bus(self):
        tree = self.tree(2)
        tree.add_gpu(partitions=2)
        self.begin(root=tree)
        receipt = self.run_pod("alice", "train", GPU1)
        pathlib.Path(tree, "sys/bus/pci/devices", tree.gpus[0]).unlink()
        self.restart_daemon(signal.SIGKILL)
        self.wait_health(gpu_1=True, gpu_2_dpx_0=True, gpu_2_dpx_1=True)
        self.call("PreStartContainer", ids=[GPU1])
        self.run_pod("bob", "part", f"{GPU2}-dpx-1")
        self.assertEqual({gpu: lease["pod"] for gpu, lease in self.leases().items()}, {"0": "train", "1.1": "part"})
        self.assertEqual((self.leases()["0"]["id"], self.unit(0)["pci"]), (receipt["lease"], tree.gpus[1]))
        for name in "03:00.0.2", "03:00.0.1x", "03:00.0.", "01:00.0.0":
            self.assertIn("there is no GPU", self.gpuvalet("drain", name, status=None).stderr)

    def test_a_drained_gpu_is_unhealthy_at_once_though_a_pod_has_it(self):
        self.begin()
        self.run_pod("alice", "train", GPU1)
        self.wait_health(gpu_0=True, gpu_1=True)
        self.gpuvalet("drain", "1")
        self.wait_health(gpu_0=True, gpu_1=False)
        self.call("PreStartContainer", ids=[GPU1])  # its containers still restart
        self.gpuvalet("resume", "1")
        self.wait_health(gpu_0=True, gpu_1=True)

    @testkit.slow
    def test_a_restart_of_the_daemon_goes_unseen_and_a_long_absence_does_not(self):
        self.begin()
        lists = self.stream("ListAndWatch")
        next(lists)
        self.restart_daemon(signal.SIGKILL)
        self.plugin.expect("offering")
        self.stop_daemon()
        stopped = time.monotonic()
        self.assertEqual([device["health"] for device in next(lists)["devices"]], ["Unhealthy"] * 2)
        self.assertGreater(time.monotonic() - stopped, 8)
        self.start_daemon()
        self.assertEqual([device["health"] for device in next(lists)["devices"]], ["Healthy"] * 2)


class Pods(DevicePluginTest):
    def test_a_pod_has_one_lease_for_all_its_containers_from_before_the_first(self):
        self.begin(root=self.tree(3))
        uid = self.admit("alice", "train")
        first = self.assign(uid, GPU2)
        self.assign(uid, GPU0)
        self.assertEqual(([node["host_path"] for node in first["devices"]], self.leases()), (["/dev/kfd", "/dev/dri/renderD144"], {}))
        self.assertEqual([(mount["container_path"], mount["read_only"]) for mount in first["mounts"]],
                         [("/run/gpuvalet/receipts/pod.json", True)])
        self.call("PreStartContainer", ids=[GPU2])
        leases = self.leases()
        lease = leases["0"]
        self.assertEqual((leases, lease["kind"], lease["namespace"], lease["pod"]), ({"0": lease, "2": lease}, "pod", "alice", "train"))
        for devices in [GPU0], [GPU2]:
            self.call("PreStartContainer", ids=devices)
        self.assertEqual(({gpu: held["id"] for gpu, held in self.leases().items()}, self.status()["waiting"]),
                         ({"0": lease["id"], "2": lease["id"]}, []))

    def test_a_pod_s_cgroup_is_found_under_each_driver_and_class(self):
        layouts = ("kubepods/pod{uid}", "kubepods/burstable/pod{uid}", "kubepods.slice/kubepods-pod{escaped}.slice",
                   "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{escaped}.slice")
        self.begin(root=self.tree(len(layouts) + 1))
        for gpu, layout in enumerate(layouts):
            self.run_pod("alice", f"pod-{gpu}", device_name(gpu), cgroup=layout)
        self.run_pod("a" * 63, "b" * 150 + ".static", device_name(4), uid="0123456789abcdef" * 2)
        self.assertEqual([lease["pod"] for lease in self.leases().values()], [*(f"pod-{gpu}" for gpu in range(4)), "b" * 150 + ".static"])

    def test_the_next_pod_waits_through_any_death_and_each_keeps_its_own_receipt(self):
        self.begin()
        first = self.run_pod("alice", "first", GPU1)
        mounted = self.enterContext(open(self.runtime / f"{GPU1}.receipt"))
        self.assign(self.admit("bob", "second"), GPU1)
        self.assertEqual((self.runtime / f"{GPU1}.receipt").read_text(), "")
        waiting = self.stream("PreStartContainer", ids=[GPU1])
        (lease,) = self.wait_in_line()
        self.stop_plugin(signal.SIGKILL)
        self.failure(lambda: next(waiting))
        self.restart_daemon(signal.SIGKILL)
        self.start_plugin("--no-dra")
        waiting = self.stream("PreStartContainer", ids=[GPU1])
        self.assertEqual((len(self.wait_in_line()), self.leases()["1"]["id"]), (1, first["lease"]))
        self.gpuvalet("revoke", "1")
        self.assertEqual(list(waiting), [{}])
        self.assertEqual((self.leases()["1"]["pod"], self.status()["waiting"]), ("second", []))
        self.assertEqual((json.load(mounted), json.loads((self.runtime / f"{GPU1}.receipt").read_text())["lease"]),
                         (first, self.leases()["1"]["id"]))
        self.assertNotIn("alice", (self.runtime / f"{GPU1}.receipt").read_text())

    @testkit.slow
    def test_a_long_wait_is_an_error_that_names_nobody_and_keeps_the_place_in_line(self):
        self.begin()
        self.run_pod("alice", "first", GPU1)
        self.assign(self.admit("bob", "second"), GPU1)
        began = time.monotonic()
        message = self.failure(lambda: self.call("PreStartContainer", ids=[GPU1]))
        self.assertLess(time.monotonic() - began, 30, "the kubelet's own deadline")
        self.assertRegex(message, "^waiting until another pod that has GPU 1 as amd.com/gpu has ended")
        self.assertNotIn("alice", message)
        (lease,) = self.status()["waiting"]
        self.gpuvalet("revoke", "1")
        self.call("PreStartContainer", ids=[GPU1])
        self.assertEqual(self.leases()["1"]["id"], lease["id"])

    def test_what_is_missing_or_wrong_is_named_and_leases_nothing(self):
        self.begin()

        def refusal(*devices):
            return self.failure(lambda: self.call("PreStartContainer", ids=devices or [GPU0]))

        self.assertIn("--kubelet-dir", refusal())
        uid = self.admit("alice", "train", cgroup="elsewhere/pod{uid}")
        self.assign(uid, GPU0)
        self.assertIn("--cgroup-root", refusal())
        self.assertIn(f"has not given {GPU1}", refusal(GPU0, GPU1))
        self.assertIn(f"gives {GPU1} to no pod", refusal(GPU1))
        (self.logs / f"alice_train_{uid}").rmdir()
        self.assertIn("--pod-logs-dir", refusal())
        entry = self.assignments[0]
        for entries, text in (([entry, {**entry, "PodUID": "1" * 32}], "two pods"), ([{**entry, "PodUID": "../*"}], "no pod"),
                              ([{**entry, "ResourceName": "other/gpu"}], "no pod"), ([None, 1, {"DeviceIDs": []}], "no pod")):
            self.checkpoint.write_text(json.dumps({"Data": {"PodDeviceEntries": entries}}))
            self.assertIn(text, refusal())
        for ids in [], ["../state"], ["0000:01:00.0"], [f"{GPU0}\n"], [f"gpu-{index}" for index in range(1000)]:
            self.failure(lambda: self.call("PreStartContainer", ids=ids), "INVALID_ARGUMENT")
            self.failure(lambda: self.call("Allocate", containers=[{"ids": ids}]), "INVALID_ARGUMENT")
        self.assertEqual((self.leases(), self.status()["waiting"]), ({}, []))

    def test_only_the_named_agent_s_pods_are_exempt(self):
        def exempt():
            report = " ".join(self.gpuvalet("doctor", "-v", "--root", self.root.root, status=None).stdout.split())
            return {int(number) for number in re.findall(r"the cgroup (\d+) is exempt", report)}

        def wait_exempt(*uids):
            expected = {(self.cgroups / f"kubepods/besteffort/pod{uid}").stat().st_ino for uid in uids}
            deadline = time.monotonic() + testkit.TIMEOUT
            while exempt() != expected:  # no event tells of it
                self.assertLess(time.monotonic(), deadline, f"{exempt()} are exempt, not {expected}")

        for namespace, name in ("alice", "exporter-x7k2p"), ("monitoring", "exporter-two-x7k2p"), ("monitoring", "exporters"):
            self.admit(namespace, name)
        early = self.admit("monitoring", "exporter-x7k2p")
        self.begin("--exempt=monitoring/exporter")
        wait_exempt(early)
        wait_exempt(early, self.admit("monitoring", "exporter"))
        self.stop_plugin()
        self.start_plugin("--no-dra")
        wait_exempt()


class Limits(DevicePluginTest):
    def raw(self, method, data):
        return lambda: self.channel("device").unary_unary(method)(data, timeout=testkit.TIMEOUT)

    def test_a_request_that_is_too_long_malformed_or_unknown_is_refused(self):
        self.begin()
        self.call("NotifyRegistrationStatus", "device", plugin_registered=True, error="x" * ((1 << 20) - 6))
        self.assertIn("1 MiB", self.failure(lambda: self.call("NotifyRegistrationStatus", "device", error="x" * (1 << 20)),
                                            "RESOURCE_EXHAUSTED"))
        allocate = kubelet.method_path("Allocate")
        self.failure(self.raw(allocate, b"\x0a\xff\xff"), "INVALID_ARGUMENT")
        self.failure(self.raw(allocate, b"\x0a\x00" * (1 << 18)), "INVALID_ARGUMENT")
        self.failure(self.raw("/v1beta1.DevicePlugin/Deallocate", b""), "UNIMPLEMENTED")
        self.failure(lambda: self.call("NodePrepareResources", "device"), "UNIMPLEMENTED")
        with socket.socket(socket.AF_UNIX) as peer:
            peer.settimeout(testkit.TIMEOUT)
            peer.connect(str(self.socket_path("device")))
            peer.sendall(b"GET / HTTP/1.1\r\nHost: kubelet\r\n\r\n")
            while peer.recv(4096):
                pass
        self.wait_health(gpu_0=True, gpu_1=True)

    @testkit.slow
    def test_a_request_that_never_ends_runs_out_and_holds_up_no_other(self):
        self.begin()
        over = threading.Event()
        self.addCleanup(over.set)

        def unfinished():
            yield b""
            over.wait()

        stalled = self.channel("device").stream_unary(kubelet.method_path("Allocate")).future(unfinished(), timeout=testkit.TIMEOUT)
        self.run_pod("alice", "train", GPU0)
        self.assertIn("did not arrive whole in 10 s", self.failure(stalled.result, "DEADLINE_EXCEEDED"))

    def test_wrong_options_are_named(self):
        for option, text in (("--exempt=exporter", "one namespace"), ("--exempt=a/b,c/d", "one namespace"), ("--node=a_b", "node's name"),
                             ("--cdi-dir=cdi", "begins with /"), ("start", "only options"),
                             *((f"--hook-timeout={time}", "from 1s to 1h") for time in ("100", "0", "forever"))):
            self.assertIn(text, self.execute(self.plugin_command(option), status=os.EX_USAGE).stderr)
        self.assertIn("--no-dra", self.execute(self.plugin_command(), status=os.EX_CONFIG).stderr)
