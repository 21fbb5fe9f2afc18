"""The base of gpuvalet-kubelet's native tests. The case is the kubelet, and directories stand in for cgroups."""

import functools
import itertools
import json
import os
import pathlib
import select
import signal
import socket
import subprocess
import tempfile
import unittest
import uuid
from collections.abc import Callable, Iterator
from typing import Any

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # a child only runs another program, and gRPC's handlers would log each
import grpc
from google.protobuf import descriptor_pb2, message_factory

from tests.native import harness
from tests.support import paths, schema, testkit
from tests.support.kubernetes import api
from tests.support.kubernetes.api import Object
from tests.support.kubernetes.control_plane import ControlPlane
from tests.support.testkit import TIMEOUT

REGISTRATION, DEVICE, DRA = "pluginregistration.Registration", "v1beta1.DevicePlugin", "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"
METHODS = {"GetInfo": (REGISTRATION, "Empty", "PluginInfo"),
           "NotifyRegistrationStatus": (REGISTRATION, "RegistrationStatus", "Empty"),
           "GetDevicePluginOptions": (DEVICE, "Empty", "DevicePluginOptions"),
           "ListAndWatch": (DEVICE, "Empty", "Devices"),
           "Allocate": (DEVICE, "AllocateRequest", "AllocateResponse"),
           "PreStartContainer": (DEVICE, "DeviceIds", "Empty"),
           "NodePrepareResources": (DRA, "Claims", "ClaimResults"),
           "NodeUnprepareResources": (DRA, "Claims", "ClaimResults"),
           "NodeWatchResources": ("v1alpha1.DRAResourceHealth", "Empty", "HealthReport")}
SCHEDULED = "Scheduler=yes\n"


def device_name(index: int) -> str:
    """Of the GPU that a generated tree got at that place."""
    return f"gpu-0000-{index + 1:02x}-00-0"


GPU0, GPU1, GPU2, GPU3 = map(device_name, range(4))


@functools.cache
def messages() -> dict[str, Any]:
    with tempfile.NamedTemporaryFile() as output:
        subprocess.run(["protoc", f"--proto_path={paths.TOP}", f"--descriptor_set_out={output.name}",
                        paths.source("kubelet.proto")], check=True)
        return message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(output.read()).file)


def method_path(method: str) -> str:
    return f"/{METHODS[method][0]}/{method}"


class PluginTest(harness.DaemonTest):
    """A method goes to the socket of its service. `to` names one for the registration, which both have."""

    node = "node"

    def setUp(self) -> None:
        super().setUp()
        self.places = {name: self.directory / name for name in ("kubelet-dir", "pod-logs-dir", "cgroup-root", "cdi-dir", "runtime-dir")}
        self.kubelet_dir, self.logs, self.cgroups, self.cdi, self.runtime = self.places.values()
        for directory in self.kubelet_dir / "device-plugins", self.logs, self.cgroups:
            directory.mkdir(parents=True)
        self.kubeconfig = self.directory / "kubeconfig"
        self.assignments: list[Object] = []
        self.plugin: testkit.Process | None = None

    def diagnostics(self) -> str:
        while self.plugin and self.plugin.receive(0):
            pass
        return f"{super().diagnostics()}\n--- the plugin's log\n{self.plugin.output[-4000:] if self.plugin else ''}"

    def plugin_command(self, *options: str) -> list[Any]:
        return [paths.built("gpuvalet-kubelet"), f"--node={self.node}", f"--kubeconfig={self.kubeconfig}",
                *(f"--{name}={place}" for name, place in self.places.items()), *options]

    def start_plugin(self, *options: str) -> testkit.Process:
        """Returns once it listens."""
        notify = self.directory / "plugin-notify"
        notify.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as ready:
            ready.bind(str(notify))
            self.plugin = self.spawn(self.plugin_command(*options), env={"NOTIFY_SOCKET": str(notify)})
            self.addCleanup(self.stop_plugin)
            with open(os.pidfd_open(self.plugin.pid)) as exited:
                self.assertIn(ready, select.select([ready, exited], [], [], TIMEOUT)[0], "the plugin did not start")
        return self.plugin

    def stop_plugin(self, how: signal.Signals = signal.SIGTERM) -> None:
        """It must have lived until now, and on SIGTERM exit with 0."""
        plugin, self.plugin = self.plugin, None
        if plugin:
            plugin.send_signal(how)
            self.assertEqual(plugin.finish(), 0 if how == signal.SIGTERM else -how, plugin.output)

    def socket_path(self, name: str) -> pathlib.Path:
        return self.kubelet_dir / f"plugins_registry/gpuvalet-{name}.sock"

    def channel(self, name: str) -> grpc.Channel:
        return self.enterContext(grpc.insecure_channel(f"unix:{self.socket_path(name)}", [("grpc.use_local_subchannel_pool", 1)]))

    def stream(self, method: str, to: str = "", **fields: Any) -> Iterator[Object]:
        """Starts the call, and returns its replies."""
        service, request, reply = METHODS[method]
        replies = self.channel(to or ("device" if service == DEVICE else "dra")).unary_stream(method_path(method))(
            messages()[f"kubelet.{request}"](**fields).SerializeToString(), timeout=TIMEOUT)
        return (schema.to_dictionary(messages()[f"kubelet.{reply}"].FromString(data)) for data in replies)

    def call(self, method: str, to: str = "", **fields: Any) -> Object:
        (reply,) = self.stream(method, to, **fields)
        return reply

    def failure(self, action: Callable[[], Any], code: str = "UNAVAILABLE") -> str:
        """Returns the error's message."""
        with self.assertRaises(grpc.RpcError) as raised:
            action()
        self.assertEqual(raised.exception.code().name, code, raised.exception.details())
        return raised.exception.details()

    def wait_health(self, **expected: bool) -> None:
        """Until the device plugin lists just these, with gpu_0 for GPU0 and gpu_0_dpx_1 for a partition of it."""
        named = {"-".join([device_name(int(key.split("_")[1])), *key.split("_")[2:]]): healthy for key, healthy in expected.items()}
        for listed in self.stream("ListAndWatch"):
            if {device["id"]: device["health"] == "Healthy" for device in listed.get("devices", [])} == named:
                return
        self.fail("the list of devices ended")

    def admit(self, namespace: str, name: str, uid: str = "", cgroup: str = "kubepods/besteffort/pod{uid}") -> str:
        """Makes a pod's cgroup and its directory of logs, and returns its UID."""
        uid = uid or str(uuid.uuid4())
        (self.cgroups / cgroup.format(uid=uid, escaped=uid.replace("-", "_"))).mkdir(parents=True)
        (self.logs / f"{namespace}_{name}_{uid}").mkdir()
        return uid

    def end_pod(self, uid: str) -> None:
        """The kubelet leaves it in the checkpoint."""
        (self.cgroups / f"kubepods/besteffort/pod{uid}").rmdir()

    def assign(self, uid: str, *devices: str) -> Object:
        """Gives one container of that pod devices as the kubelet does, which takes them from any earlier pod."""
        (allocation,) = self.call("Allocate", containers=[{"ids": devices}])["containers"]
        self.assignments = [entry for entry in self.assignments if entry["PodUID"] == uid or not {*devices} & {*entry["DeviceIDs"]["0"]}]
        self.assignments.append({"PodUID": uid, "ResourceName": "amd.com/gpu", "DeviceIDs": {"0": devices}})
        self.checkpoint.write_text(json.dumps({"Data": {"PodDeviceEntries": self.assignments}}))
        return allocation

    @property
    def checkpoint(self) -> pathlib.Path:
        return self.kubelet_dir / "device-plugins/kubelet_internal_checkpoint"

    def leases(self) -> dict[str, Object]:
        """By the id of the GPU."""
        return {unit["id"]: lease for unit in self.status()["gpus"] for lease in unit["leases"]}

    def wait_in_line(self, count: int = 1) -> list[Object]:
        return self.wait_status(lambda now: len(now["waiting"]) == count)["waiting"]


class ClusterTest(PluginTest):
    """The cases of a class share a control plane. Each has its own node and namespace, and the manifest's account."""

    numbers = itertools.count()
    cluster: ControlPlane
    api: api.Api

    @classmethod
    def setUpClass(cls) -> None:
        try:
            cls.cluster = ControlPlane()
        except subprocess.CalledProcessError as error:
            if error.returncode == os.EX_UNAVAILABLE:
                raise unittest.SkipTest("Kubernetes cannot be fetched") from None
            raise
        cls.addClassCleanup(cls.cluster.close)
        cls.api = cls.cluster.api

    def setUp(self) -> None:
        super().setUp()
        self.new_node()
        self.use({"token": self.cluster.token})

    def new_node(self) -> None:
        self.node = self.namespace = f"case-{next(self.numbers)}"
        self.api.create({"kind": "Node", "metadata": {"name": self.node, "labels": {"name": self.node}},
                         "status": {"allocatable": {"pods": "100"}}})
        self.api.create({"kind": "Namespace", "metadata": {"name": self.namespace,
                                                           "labels": {"resource.kubernetes.io/admin-access": "true"}}})

    def use(self, user: Object, server: str | None = None) -> None:
        self.kubeconfig.write_text(json.dumps(self.cluster.kubeconfig(user, server)))

    def wait_slice(self, *names: str, unavailable: str = "") -> Object:
        """Returns the node's slice once it has just those devices, and that text among the reasons."""
        def matches(item: Object) -> bool:
            reasons = item["metadata"].get("annotations", {}).get("gpuvalet/unavailable", "")
            return list(api.devices({"": item}, self.node)) == list(names) and (unavailable in reasons if unavailable else not reasons)

        return self.api.wait_for({"kind": "ResourceSlice", "metadata": {"name": f"gpuvalet-{self.node}"}}, matches)

    def wait_event(self, text: str) -> Object:
        return self.api.wait("Event", lambda events: next((event for event in events.values() if text in event["message"] and
                                                           event["involvedObject"]["name"] == self.node), None), "default")

    def create_pod(self, name: str, *claims: str) -> Object:
        return self.api.create({"kind": "Pod", "metadata": {"name": name}, "spec": {
            "nodeSelector": {"name": self.node}, "containers": [{"name": "main", "image": "none"}],
            "resourceClaims": [{"name": claim, "resourceClaimName": claim} for claim in claims]}}, self.namespace)

    def schedule(self, name: str, *claims: Object) -> list[Object]:
        """Has the scheduler bind a new pod with those new claims, admits it, and returns the claims as the kubelet names them."""
        claims = tuple(self.api.create(claim, self.namespace) for claim in claims)
        pod = self.create_pod(name, *(claim["metadata"]["name"] for claim in claims))
        self.api.wait_for(pod, lambda now: now["spec"].get("nodeName"))
        self.admit(self.namespace, name, pod["metadata"]["uid"])
        return [{key: claim["metadata"][key] for key in ("namespace", "name", "uid")} for claim in claims]

    def force_delete(self, name: str) -> None:
        """The pod and the claim of that name. The scheduler may then give the GPU out while the kubelet still has them."""
        claim = self.api.get("ResourceClaim", self.namespace, name)
        self.api.delete(self.api.get("Pod", self.namespace, name), gracePeriodSeconds=0)
        self.api.delete(claim)
        self.api.wait_gone(claim)

    def prepare(self, claims: list[Object]) -> list[list[str]]:
        """Returns each claim's devices."""
        results = self.call("NodePrepareResources", claims=claims)["claims"]
        self.assertEqual([result["uid"] for result in results], [claim["uid"] for claim in claims])
        return [[device["device_name"] for device in result["result"]["devices"]] for result in results]

    def unprepare(self, claims: list[Object]) -> None:
        results = self.call("NodeUnprepareResources", claims=claims)["claims"]
        self.assertEqual([result["uid"] for result in results], [claim["uid"] for claim in claims])

    def spec(self, claim: Object) -> Object:
        return json.loads((self.cdi / f"gpuvalet-claim-{claim['uid']}.json").read_text())

    def files(self) -> list[str]:
        return [path.name for directory in (self.cdi, self.runtime) for path in directory.iterdir()]
