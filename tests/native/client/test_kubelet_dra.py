"""gpuvalet-kubelet as a DRA driver, with a real API server and scheduler."""

import http.server
import json
import os
import pathlib
import shutil
import signal
import ssl
import threading
import time

import yaml

from tests.native import kubelet
from tests.native.kubelet import GPU0, GPU1, GPU2, GPU3, device_name
from tests.support import paths, pods, testkit
from tests.support.kubernetes import api

ONE = 'gpu.id == "1"'


class Driver(kubelet.ClusterTest):
    def begin(self, root=None, config=kubelet.SCHEDULED):
        self.start_daemon(root, config)
        self.start_plugin()

    def wait_dra_health(self, *expected):
        for report in self.stream("NodeWatchResources"):
            if [(entry["device"]["pool_name"], entry["health"]) for entry in report.get("devices", [])] == [
                    (self.node, health) for health in expected]:
                return
        self.fail("the reports of health ended")

    def mixed_tree(self):
        tree = self.tree(1, hive=0xabc)
        tree.add_gpu(numa_node=1, vram_gib=128, hive=0xabc)
        tree.add_gpu(partitions=2, numa_node=-1)
        return tree

    # Slices

    def test_a_slice_describes_each_gpu_and_belongs_to_its_node(self):
        self.begin(self.mixed_tree())
        self.assertEqual(self.call("GetInfo", "dra"), {"type": "DRAPlugin", "name": "gpuvalet", "supported_versions": ["v1.DRAPlugin"]})
        published = self.wait_slice(GPU0, GPU1, f"{GPU2}-dpx-0", f"{GPU2}-dpx-1")
        devices = published["spec"]["devices"]
        common = {"model": self.unit(0)["name"], "cleaning": self.unit(0)["cleaning"]}
        self.assertEqual([api.attributes(devices[index]) for index in (1, 3)], [
            {**common, "id": "1", "pciAddress": "0000:02:00.0", "partitionMode": "SPX", "numaNode": 1, "xgmiHive": "0000000000000abc"},
            {**common, "id": "2.1", "pciAddress": "0000:03:00.0", "partitionMode": "DPX", "partition": 1}])
        self.assertEqual([device["capacity"]["memory"]["value"] for device in devices], ["192Gi", "128Gi", "96Gi", "96Gi"])
        self.assertEqual([owner["uid"] for owner in published["metadata"]["ownerReferences"]],
                         [self.api.get("Node", name=self.node)["metadata"]["uid"]])

    def test_the_scheduler_selects_on_the_attributes(self):
        self.begin(self.mixed_tree())
        wishes = {f"{GPU2}-dpx-1": 'gpu.partitionMode == "DPX" && gpu.partition == 1',
                  GPU1: 'gpu.?numaNode == optional.of(1) && gpu.model.contains("MI300X")',
                  f"{GPU2}-dpx-0": 'device.capacity["gpuvalet"].memory.isLessThan(quantity("100Gi"))'}
        for number, (device, wish) in enumerate(wishes.items()):
            self.assertEqual(self.prepare(self.schedule(f"pod-{number}", api.claim(f"claim-{number}", wish))), [[device]])

    def test_a_claim_can_ask_for_gpus_of_one_hive(self):
        tree = self.tree(0)
        for hive in 7, 8, 0, 8:
            tree.add_gpu(hive=hive)
        self.begin(tree)
        pair = api.claim("pair", count=2)
        pair["spec"]["devices"]["constraints"] = [{"matchAttribute": "gpuvalet/xgmiHive"}]
        self.assertEqual(self.prepare(self.schedule("train", pair)), [[GPU1, GPU3]])
        self.assertEqual([lease["gpus"] for lease in self.leases().values()], [["1", "3"]] * 2)

    def test_sixty_four_partitions_fit_and_one_claim_can_have_thirty_two(self):
        self.begin(self.tree(8, partitions=8))
        self.wait_slice(*(f"{device_name(gpu)}-cpx-{index}" for gpu in range(8) for index in range(8)))
        (devices,) = self.prepare(self.schedule("train", api.claim("many", count=32)))
        self.assertEqual((len(devices), len(self.leases())), (32, 32))

    def test_a_drained_gpu_leaves_within_seconds_with_the_reason_and_comes_back(self):
        self.begin()
        generation = self.wait_slice(GPU0, GPU1)["spec"]["pool"]["generation"]
        self.gpuvalet("drain", "1", "--reason", 'fan "2" \\ é')
        began = time.monotonic()
        self.assertGreater(self.wait_slice(GPU0, unavailable='fan "2" \\ é')["spec"]["pool"]["generation"], generation)
        self.assertLess(time.monotonic() - began, 10)
        self.assertEqual(self.wait_event('fan "2"')["type"], "Warning")
        self.assertIn('fan "2"', self.cluster.kubectl("describe", "node", self.node))
        self.wait_dra_health("HEALTHY", "UNHEALTHY")
        self.api.create(api.claim("patient", ONE), self.namespace)
        pod = self.api.wait_for(self.create_pod("patient", "patient"), lambda now: now["status"].get("conditions"))
        self.assertEqual(pod["status"]["conditions"][0]["reason"], "Unschedulable")

        self.gpuvalet("resume", "1")
        self.wait_slice(GPU0, GPU1)
        self.wait_dra_health("HEALTHY", "HEALTHY")
        self.api.wait_for(pod, lambda now: now["spec"].get("nodeName"))

    def test_a_gpu_whose_clean_fails_goes_to_no_pod_and_leaves_with_only_its_state_told(self):
        """The tree has no render node to clean through. Another quarantine's reason would name a holder."""
        self.begin()
        self.config.write_text(f"[Daemon]\nEnforce=no\n{kubelet.SCHEDULED}")
        self.gpuvalet("reload")
        claims = self.schedule("train", api.claim("train", ONE))
        preparing = self.stream("NodePrepareResources", claims=claims)
        self.assertTrue(self.wait_state(1, "quarantined")["reason"])
        published = self.wait_slice(GPU0, unavailable="quarantined")
        for text in published["metadata"]["annotations"]["gpuvalet/unavailable"], self.wait_event("quarantined")["message"]:
            self.assertEqual(text.strip(), f"{GPU1}: GPU 1 is quarantined: `gpuvalet status` on the node says why")
        self.wait_health(gpu_0=True, gpu_1=False)
        self.unprepare(claims)
        self.failure(lambda: next(preparing))
        self.assertEqual((self.leases(), self.status()["waiting"], self.files()), ({}, [], []))

    def test_a_slice_that_is_deleted_or_changed_comes_back_and_a_restart_writes_nothing(self):
        self.begin()
        self.api.delete(self.wait_slice(GPU0, GPU1))
        self.api.patch(self.wait_slice(GPU0, GPU1), {"spec": {"devices": [{"name": "gpu-9"}]}})
        generation = self.wait_slice(GPU0, GPU1)["spec"]["pool"]["generation"]
        self.stop_plugin(signal.SIGKILL)
        self.restart_daemon(signal.SIGKILL)
        self.start_plugin().expect("offering 2")
        self.prepare(self.schedule("train", api.claim("train")))
        self.gpuvalet("drain", "1")
        self.assertEqual(self.wait_slice(GPU0, unavailable=GPU1)["spec"]["pool"]["generation"], generation + 1)

    def test_it_waits_for_its_node_and_for_the_daemon(self):
        node = self.api.get("Node", name=self.node)
        self.api.delete(node)
        self.start_plugin()
        self.start_daemon(config=kubelet.SCHEDULED)
        self.plugin.expect(f"no node {self.node} yet.* --node")
        self.api.create({"kind": "Node", "metadata": {"name": self.node}})
        self.wait_slice(GPU0, GPU1)

    @testkit.slow
    def test_no_gpu_is_offered_while_the_daemon_stays_away(self):
        self.begin()
        self.wait_slice(GPU0, GPU1)
        self.stop_daemon(signal.SIGKILL)
        self.wait_slice(unavailable="gpuvaletd is not running")
        self.wait_dra_health("UNHEALTHY", "UNHEALTHY")
        self.start_daemon()
        self.wait_slice(GPU0, GPU1)

    def test_a_gpu_that_one_route_has_given_out_leaves_the_other(self):
        self.begin()
        claims = self.schedule("claiming", api.claim("claiming", ONE))
        self.prepare(claims)
        self.wait_health(gpu_0=True, gpu_1=False)
        uid = self.admit("bob", "counting")
        self.assign(uid, GPU0)
        self.call("PreStartContainer", ids=[GPU0])
        self.wait_slice(GPU1)
        self.wait_dra_health("HEALTHY", "HEALTHY")
        self.unprepare(claims)
        self.end_pod(uid)
        self.gpuvalet("revoke", "0")
        self.wait_health(gpu_0=True, gpu_1=True)
        self.wait_slice(GPU0, GPU1)

    def test_an_allocated_gpu_leaves_the_slice_until_its_pod_has_gone_though_that_never_starts(self):
        def restart_and_expect_only(name):
            """The drain shows that the slice is the new plugin's."""
            self.stop_plugin(signal.SIGKILL)
            self.gpuvalet("drain", "2")
            self.start_plugin()
            self.wait_slice(name, unavailable=GPU2)
            self.gpuvalet("resume", "2")
            self.wait_slice(name, GPU2)

        self.begin(self.tree(3))
        self.wait_slice(GPU0, GPU1, GPU2)
        uid = "1" * 32
        self.assign(uid, GPU0)
        self.wait_slice(GPU1, GPU2)
        restart_and_expect_only(GPU1)
        self.admit("bob", "pulling", uid)
        restart_and_expect_only(GPU1)
        self.end_pod(uid)
        self.wait_slice(GPU0, GPU1, GPU2)

        # This pod is refused after Allocate, and so never has a cgroup. Most of its 30 seconds are skipped.
        self.assign("2" * 32, GPU1)
        self.wait_slice(GPU0, GPU2)
        self.stop_plugin()
        os.utime(self.runtime / f"{GPU1}.allocated", (time.time() - 28,) * 2)
        self.start_plugin()
        self.wait_slice(GPU0, GPU1, GPU2)
        self.assertEqual(self.leases(), {})

    def test_a_checkpoint_that_hangs_holds_up_no_call_and_withdraws_every_gpu_until_it_is_read(self):
        draft = self.directory / "draft"
        self.begin(self.tree(3))
        self.assign(self.admit("bob", "first"), GPU0)
        self.wait_slice(GPU1, GPU2)
        text = self.checkpoint.read_text()
        os.mkfifo(draft)
        draft.rename(self.checkpoint)
        self.call("Allocate", containers=[{"ids": [GPU1]}])
        self.wait_slice(GPU2)
        self.wait_slice(unavailable="checkpoint cannot be read")
        self.gpuvalet("drain", "0")
        self.wait_health(gpu_0=False, gpu_1=True, gpu_2=True)
        self.gpuvalet("resume", "0")
        draft.write_text(text)
        draft.rename(self.checkpoint)
        self.wait_slice(GPU2)

    def test_a_damaged_checkpoint_offers_no_gpu_and_one_that_gives_a_gpu_to_two_pods_withdraws_it(self):
        self.checkpoint.write_text('{"Data": {')
        self.begin()
        self.plugin.expect("kubelet_internal_checkpoint is not JSON")
        self.assertEqual(self.wait_slice(unavailable="checkpoint cannot be read")["spec"]["pool"]["generation"], 1)
        self.checkpoint.write_text(json.dumps({"Data": {"PodDeviceEntries": [
            {"PodUID": self.admit("bob", name), "ResourceName": "amd.com/gpu", "DeviceIDs": {"0": [GPU0]}} for name in ("a", "b")]}}))
        self.wait_slice(GPU1)

    def test_a_pod_that_has_one_gpu_in_both_ways_is_told_so(self):
        self.begin()
        claims = self.schedule("both", api.claim("mine", ONE))
        uid = self.api.get("Pod", self.namespace, "both")["metadata"]["uid"]
        refusal = f"both would wait for itself, as it has {GPU1} both as amd.com/gpu and through claim mine"
        self.assign(uid, GPU0)
        self.prepare(claims)
        self.call("PreStartContainer", ids=[GPU0])
        self.gpuvalet("revoke", "0")
        self.assign(uid, GPU1)
        self.assertIn(refusal, self.failure(lambda: self.call("PreStartContainer", ids=[GPU1])))
        self.unprepare(claims)
        self.assertIn(refusal, self.failure(lambda: self.prepare(claims)))
        self.assertEqual((self.leases(), self.status()["waiting"]), ({}, []))

    # Claims

    def test_a_claim_is_leased_by_preparing_and_released_by_unpreparing_however_often(self):
        self.begin()
        (claim,) = claims = self.schedule("train", api.claim("mine", ONE))
        (device,) = self.call("NodePrepareResources", claims=claims)["claims"][0]["result"]["devices"]
        lease, spec = self.leases()["1"], self.spec(claim)
        self.assertEqual([lease[key] for key in ("kind", "namespace", "pod", "claim", "power")], ["pod", self.namespace, "train", "mine", None])
        self.assertEqual(device, {"request_names": ["gpu"], "pool_name": self.node, "device_name": GPU1,
                                  "cdi_device_ids": [f"{spec['kind']}={spec['devices'][0]['name']}"]})
        self.assertEqual([node["path"] for part in (spec, *spec["devices"]) for node in part["containerEdits"]["deviceNodes"]],
                         ["/dev/kfd", "/dev/dri/renderD136"])
        (mount,) = spec["containerEdits"]["mounts"]
        self.assertEqual((mount["containerPath"], "ro" in mount["options"]), ("/run/gpuvalet/receipts/claim-mine.json", True))
        self.assertEqual(json.loads(pathlib.Path(mount["hostPath"]).read_text())["lease"], lease["id"])
        self.prepare(claims)
        self.assertEqual((self.leases()["1"]["id"], self.spec(claim)), (lease["id"], spec))

        (hook,) = spec["containerEdits"]["hooks"]
        self.assertIn("in no pod's cgroup", self.execute([hook["path"], *hook["args"][1:]], status=os.EX_NOPERM,
                                                         input=json.dumps({"pid": self.plugin.pid})).stderr)
        for _ in range(2):
            self.unprepare(claims)
            self.assertEqual((self.leases(), self.files()), ({}, []))
        (past,) = json.loads(self.gpuvalet("history", "--json").stdout)["leases"]
        self.assertEqual([past[key] for key in ("namespace", "pod", "claim")], [self.namespace, "train", "mine"])

    def test_a_pod_may_have_several_claims(self):
        self.begin()
        claims = self.schedule("train", api.claim("first", ONE), api.claim("second"))
        self.assertEqual(self.prepare(claims), [[GPU1], [GPU0]])
        self.unprepare(claims[:1])
        self.assertEqual({gpu: lease["claim"] for gpu, lease in self.leases().items()}, {"0": "second"})

    def test_pods_that_share_a_claim_and_each_have_their_own_wait_side_by_side(self):
        self.begin(self.tree(3))
        self.prepare(self.schedule("earlier", api.claim("earlier", count=3)))
        self.force_delete("earlier")
        shared, *own = self.schedule("train", *map(api.claim, ("shared", "first", "second")))
        waiting = []
        for claim in own:
            waiting.append(self.stream("NodePrepareResources", claims=[claim, shared]))
            self.wait_in_line(len(waiting))
        self.gpuvalet("revoke", "0")
        self.assertEqual([len(next(replies)["claims"]) for replies in waiting], [2, 2])
        self.assertEqual(sorted(lease["claim"] for lease in self.leases().values()), ["first", "second", "shared"])

    def test_a_claim_can_ask_for_a_power_level_and_a_wrong_wish_is_named(self):
        self.begin(self.tree(4, gc=(11, 0, 0)))  # a Radeon's levels need no driver behind the files
        self.prepare(self.schedule("steady", api.claim("steady", ONE, config={"power": "peak"})))
        self.stop_plugin(signal.SIGKILL)
        self.restart_daemon(signal.SIGKILL)
        self.start_plugin()
        level = pathlib.Path(self.root, "sys/bus/pci/devices", self.root.gpus[1], "power_dpm_force_performance_level")
        self.assertEqual((self.leases()["1"]["power"], level.read_text()), ("peak", "profile_peak\n"))
        for number, (config, text) in enumerate((({"power": "fast"}, "takes standard.*'fast'"), ({"power": True}, "not 'true'"),
                                                 ({"Power": "peak"}, "parameter 'Power'"))):
            claims = self.schedule(f"wrong-{number}", api.claim(f"wrong-{number}", config=config))
            self.assertRegex(self.failure(lambda: self.prepare(claims)), text)
        self.assertEqual(list(self.leases()), ["1"])

    def test_admin_access_gives_the_nodes_and_takes_no_lease(self):
        self.begin()
        self.prepare(self.schedule("train", api.claim("train", ONE)))
        claims = self.schedule("monitor", api.claim("monitor", adminAccess=True, allocationMode="All"))
        self.assertEqual(self.prepare(claims), [[GPU0, GPU1]])
        self.assertEqual(list(self.spec(claims[0])["containerEdits"]), ["deviceNodes"])
        self.unprepare(claims)
        self.assertEqual({gpu: lease["pod"] for gpu, lease in self.leases().items()}, {"1": "train"})

    def test_a_claim_that_is_not_as_the_kubelet_says_gets_nothing(self):
        self.begin()
        (claim,) = self.schedule("train", api.claim("train"))
        idle = self.api.create(api.claim("idle"), self.namespace)["metadata"]
        for changes, text in (({"name": "other"}, "404"), ({"uid": idle["uid"]}, "replaced"),
                              ({"name": "idle", "uid": idle["uid"]}, "allocated no device")):
            self.assertIn(text, self.failure(lambda: self.prepare([{**claim, **changes}])))
        for changes in {"name": "../../secrets/x"}, {"namespace": "a?b"}, {"uid": "../state"}, {"uid": ""}:
            for action in self.prepare, self.unprepare:
                self.failure(lambda: action([{**claim, **changes}]), "INVALID_ARGUMENT")
        self.failure(lambda: self.prepare([claim] * 1000), "RESOURCE_EXHAUSTED")
        shutil.rmtree(self.cgroups / "kubepods")
        self.assertIn("--cgroup-root", self.failure(lambda: self.prepare([claim])))
        self.stop_plugin()
        self.start_plugin("--node=other")
        self.assertIn("check --node", self.failure(lambda: self.prepare([claim])))
        self.assertEqual((self.leases(), self.files()), ({}, []))

    def test_a_claim_that_gives_up_waiting_leaves_the_line(self):
        self.begin(self.tree(1))
        self.prepare(self.schedule("first", api.claim("first")))
        files = self.files()
        self.force_delete("first")
        second = self.schedule("second", api.claim("second"))
        waiting = self.stream("NodePrepareResources", claims=second)
        self.wait_in_line()
        self.unprepare(second)
        self.failure(lambda: next(waiting))
        self.assertEqual((self.leases()["0"]["pod"], self.status()["waiting"], self.files()), ("first", [], files))

    def test_claims_that_are_abandoned_at_once_leave_no_lease_and_no_file(self):
        asked, answering, requests = threading.Event(), threading.Event(), []

        def gone(body):
            requests.append(body)
            asked.set()
            answering.wait(testkit.TIMEOUT)
            body.write(b"{}")

        self.begin()
        claims = [self.schedule(f"pod-{gpu}", api.claim(f"pod-{gpu}", f'gpu.id == "{gpu}"'))[0] for gpu in range(2)]
        self.prepare(claims)
        self.stop_plugin()
        # With no gate the daemon watches no cgroup, so each lease is made anew with no pod.
        library = pods.Plugin(self, paths.built("lease-driver"))
        for gpu, claim in enumerate(claims):
            self.gpuvalet("revoke", gpu)
            library.lease(f"{self.namespace}/{claim['name']}", 0, str(gpu), claim["name"], claim["uid"])
            self.force_delete(claim["name"])
        self.serve(gone, only="/resourceclaims/")
        self.start_plugin()
        self.assertTrue(asked.wait(testkit.TIMEOUT))
        self.gpuvalet("drain", "1")
        self.wait_dra_health("HEALTHY", "UNHEALTHY")
        answering.set()
        self.wait_status(lambda now: not any(unit["leases"] for unit in now["gpus"]))
        deadline = time.monotonic() + testkit.TIMEOUT
        while self.files():  # no event tells of it
            self.assertLess(time.monotonic(), deadline, self.files())
            self.status()
        self.assertEqual(len(requests), 2, "the daemon's news cut the check short")

    def test_killing_the_plugin_and_the_daemon_between_any_two_steps_loses_no_lease_and_leaks_none(self):
        def kill_both():
            self.stop_plugin(signal.SIGKILL)
            self.restart_daemon(signal.SIGKILL)
            self.start_plugin()

        self.begin(self.tree(1))
        first = self.schedule("first", api.claim("first"))
        kill_both()
        self.prepare(first)
        lease = self.leases()["0"]["id"]
        kill_both()
        self.prepare(first)
        self.force_delete("first")
        second = self.schedule("second", api.claim("second"))
        waiting = self.stream("NodePrepareResources", claims=second)
        self.wait_in_line()
        kill_both()
        self.failure(lambda: next(waiting))
        self.assertEqual((self.leases()["0"]["id"], list(self.cdi.glob(f"*{second[0]['uid']}*"))), (lease, []))

        self.stop_daemon(signal.SIGKILL)
        self.failure(lambda: self.unprepare(first))
        self.start_daemon()
        self.unprepare(first)
        kill_both()
        self.prepare(second)
        self.assertEqual((self.leases()["0"]["pod"], self.status()["waiting"]), ("second", []))
        kill_both()
        self.unprepare(second)
        self.assertEqual((self.leases(), self.files()), ({}, []))
        self.assertEqual([past["pod"] for past in json.loads(self.gpuvalet("history", "--json").stdout)["leases"]], ["first", "second"])

    @testkit.slow
    def test_a_pod_that_waits_for_a_claim_s_gpu_is_told_so(self):
        self.begin()
        self.prepare(self.schedule("train", api.claim("mine", ONE)))
        self.assign(self.admit("bob", "counting"), GPU1)
        self.assertEqual(self.failure(lambda: self.call("PreStartContainer", ids=[GPU1])),
                         "waiting until another claim that has GPU 1 is released; the pod then starts by itself")

    # Access

    def exercise(self):
        """Needs each verb that the manifest grants."""
        self.start_plugin()
        self.wait_slice(GPU0, GPU1)
        claims = self.schedule("train", api.claim("train", ONE))
        self.prepare(claims)
        self.unprepare(claims)
        self.gpuvalet("drain", "0", "--reason", "dust")
        self.api.delete(self.wait_slice(GPU1, unavailable="dust"))
        self.wait_slice(GPU1, unavailable="dust")
        self.wait_event("dust")
        self.gpuvalet("resume", "0")
        self.stop_plugin()

    def test_the_node_s_own_credentials_work_as_kubeadm_writes_them(self):
        self.cluster.node_user(self.node)
        pair = b"".join((self.cluster.directory / f"node-{self.node}.{part}").read_bytes() for part in ("crt", "key"))
        (self.directory / "current.pem").write_bytes(pair)
        self.kubeconfig.write_text(yaml.safe_dump(self.cluster.kubeconfig(dict.fromkeys(("client-certificate", "client-key"), "current.pem"))))
        self.start_daemon(config=kubelet.SCHEDULED)
        self.exercise()

    def test_a_token_file_is_read_again_and_embedded_certificates_work(self):
        token = self.directory / "token"
        token.write_text("expired\n")
        self.use({"tokenFile": str(token)})
        self.begin()
        self.plugin.expect("401.*Renew")
        token.write_text(f"{self.cluster.token}\n")
        self.wait_slice(GPU0, GPU1)
        token.unlink()
        self.use(self.cluster.node_user(self.node))
        self.gpuvalet("drain", "0")
        self.wait_slice(GPU1, unavailable=GPU0)

    def account_with(self, rules):
        """Returns the token of a new account."""
        named = {"metadata": {"name": self.node}}
        account = self.api.create({"kind": "ServiceAccount", **named}, self.namespace)
        self.api.create({"kind": "ClusterRole", **named, "rules": rules})
        self.api.create({"kind": "ClusterRoleBinding", **named, "roleRef": {"kind": "ClusterRole", "name": self.node},
                         "subjects": [{"kind": "ServiceAccount", "name": self.node, "namespace": self.namespace}]})
        return self.api.request("POST", f"{api.path_of(account)}/token", {})["status"]["token"]

    def test_the_manifest_grants_no_verb_that_is_not_needed(self):
        grants = [{**rule, "resources": [resource], "verbs": [verb]}
                  for item in yaml.safe_load_all(paths.installed("gpuvalet.yaml").read_text()) for rule in item.get("rules", [])
                  for resource in rule["resources"] for verb in rule["verbs"]]
        self.assertTrue(grants)
        self.start_daemon(config=kubelet.SCHEDULED)
        self.gpuvalet("drain", "0")
        for withheld in grants:
            (resource,), (verb,) = withheld["resources"], withheld["verbs"]
            self.new_node()
            self.use({"token": self.account_with([grant for grant in grants if grant != withheld])})
            self.start_plugin()
            if resource == "resourceclaims":
                claims = self.schedule("train", api.claim("train"))
                self.failure(lambda: self.prepare(claims))
            elif verb == "update":
                self.api.patch(self.wait_slice(GPU1, unavailable=GPU0), {"spec": {"devices": []}})
            self.plugin.expect(f'403 .*cannot {verb} resource "{resource}"')
            self.stop_plugin()

    def test_the_manifest_s_account_can_touch_no_other_driver_s_slice(self):
        account = api.Api(self.cluster.server, self.cluster.authority.read_text(), self.cluster.token)
        other = {"kind": "ResourceSlice", "metadata": {"name": f"other-{self.node}"},
                 "spec": {"driver": "other", "nodeName": self.node, "pool": {"name": self.node, "resourceSliceCount": 1}}}
        with self.assertRaisesRegex(api.Refused, "only the ResourceSlices of the driver gpuvalet"):
            account.create(other)
        with self.assertRaisesRegex(api.Refused, "only the ResourceSlices of the driver gpuvalet"):
            account.request("PUT", api.path_of(other), self.api.create(other))

    # The API server's replies

    def serve(self, answer, name="server", only=""):
        """Puts a server in the API server's place. `answer` writes the body of each reply, or of those with `only` in their path."""
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
                if only in self.path:
                    answer(self.wfile)

        server = self.enterContext(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.handle_error = lambda *_: None  # the plugin hangs up on purpose
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*(self.cluster.directory / f"{name}.{part}" for part in ("crt", "key")))
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        self.addCleanup(server.shutdown)
        self.use({"token": "none"}, f"https://127.0.0.1:{server.server_port}")

    def test_a_reply_that_is_too_long_malformed_or_from_a_stranger_is_refused(self):
        def endless(body):
            while True:
                body.write(b" " * 65536)

        self.begin()
        claims = self.schedule("train", api.claim("train"))
        for answer, text in ((endless, "limit of 4 MiB"), (lambda body: body.write(b'{"metadata": {'), "reply"),
                             (lambda body: body.write(b"[" * 100000), "reply"), (lambda body: body.write(b'{"metadata": 1}'), "replaced")):
            self.serve(answer)
            self.assertIn(text, self.failure(lambda: self.prepare(claims)))
        self.cluster.certify("stranger", "/CN=stranger", "subjectAltName=DNS:stranger")
        self.serve(lambda body: body.write(b"{}"), "stranger")
        self.assertIn("certificate", self.failure(lambda: self.prepare(claims)))
        self.assertEqual(self.leases(), {})
        self.use({"token": self.cluster.token})
        self.prepare(claims)

    @testkit.slow
    def test_a_reply_that_never_ends_runs_out_and_holds_up_no_release(self):
        over = threading.Event()
        self.begin()
        first, second = (self.schedule(name, api.claim(name)) for name in ("first", "second"))
        self.prepare(first)
        self.serve(lambda body: over.wait())
        self.addCleanup(over.set)
        stalled = self.stream("NodePrepareResources", claims=second)
        self.unprepare(first)
        self.assertEqual(self.leases(), {})
        self.assertIn("did not answer in 10 s", self.failure(lambda: next(stalled)))

    def test_a_kubeconfig_that_cannot_be_followed_is_named(self):
        good = json.dumps(self.cluster.kubeconfig({"token": "none"}))
        for text, cause in (("", "no current context"), ("a: [", "not YAML: line"), (good.replace("https", "http", 1), "https://"),
                            (good.replace('"token": "none"', '"exec": {"command": "true"}'), "'exec'"),
                            (good.replace('"token"', '"tokn"'), "no token"), (good + " " * (1 << 20), "limit of 256 KiB")):
            self.kubeconfig.write_text(text)
            self.assertIn(cause, self.execute(self.plugin_command(), status=os.EX_CONFIG).stderr)
