"""Pods on the guest's node, with gpuvalet-kubelet running as its unit."""

import itertools
import os
import pathlib
import shlex
import shutil

import yaml

from tests.guest import harness
from tests.guest.programs import leftovers
from tests.support import testkit
from tests.support.guest import node
from tests.support.guest.engines import EngineTest
from tests.support.guest.tenants import TenantTest
from tests.support.kubernetes import api
from tests.support.kubernetes.api import Object

PLUGIN = "gpuvalet-kubelet.service"
RESOURCE = "amd.com/gpu"
EXAMPLES = pathlib.Path("/usr/local/share/gpuvalet/kubernetes/examples")
PIPES = pathlib.Path("/run/test-pipes")
SETTINGS = "[Daemon]\nScheduler=yes\nHolderTimeout=10min\n"
DEVICE0, DEVICE1 = "gpu-0000-05-00-0", "gpu-0000-26-00-0"
AGENT = "monitoring/exporter"
POD_TIMEOUT = 180


def runs(pod: Object, restarts: int = 0) -> bool:
    return any("running" in container["state"] and container["restartCount"] == restarts
               for container in pod["status"].get("containerStatuses", []))


class PodTest(TenantTest):
    """The node and the configuration last from case to case, as a new start costs a minute. Pods and claims do not."""

    volumes = ("kubernetes",)
    numbers = itertools.count(os.getpid() * 100)
    ask = staticmethod(EngineTest.ask)
    assert_uses, assert_refused, leases = EngineTest.assert_uses, EngineTest.assert_refused, EngineTest.leases

    def setUp(self) -> None:
        super().setUp()
        node.start()
        self.api = node.admin()
        if not harness.CONFIG.exists() or harness.CONFIG.read_text() != SETTINGS:
            self.schedule(True)
        shutil.copy(node.KUBECONFIGS / "gpuvalet.conf", "/etc/gpuvalet/kubeconfig")
        node.write("/etc/default/gpuvalet-kubelet", f'OPTIONS="--exempt {AGENT}"\n')
        self.systemctl("start", PLUGIN, "kubelet.service")
        self.wait_offered(DEVICE0, DEVICE1)
        self.addCleanup(self.remove_all)

    def diagnostics(self) -> str:
        events = sorted(self.api.list("Event"), key=lambda event: int(event["metadata"]["resourceVersion"]))
        return "\n".join([super().diagnostics(), "--- the cluster's events",
                          *(f"{event['involvedObject']['name']}: {event['message']}" for event in events[-25:])])

    def schedule(self, on: bool) -> None:
        node.write(str(harness.CONFIG), SETTINGS if on else SETTINGS.replace("=yes", "=no"))
        self.gpuvalet("reload")

    def remove_all(self) -> None:
        """No case may leave a lease, or a file for one."""
        self.clear_faults()
        for kind in "DaemonSet", "Pod", "ResourceClaim", "ResourceClaimTemplate":
            for item in self.api.list(kind):
                self.api.delete(item, **{"gracePeriodSeconds": 1} if kind == "Pod" else {})
        for kind in "Pod", "ResourceClaim":
            self.api.wait(kind, lambda items: not items, timeout=POD_TIMEOUT)
        self.wait_status(lambda now: not now["waiting"] and not any(unit["leases"] for unit in now["gpus"]))
        self.assertEqual(list(pathlib.Path("/run/cdi").glob("gpuvalet-claim-*")), [])

    def drain(self, gpu: int, reason: str = "not in this test") -> None:
        self.addCleanup(self.gpuvalet, "resume", gpu)
        self.gpuvalet("drain", gpu, "--reason", reason)

    def wait_allocatable(self, count: int) -> None:
        self.api.wait("Node", lambda nodes: nodes[node.NAME]["status"]["allocatable"].get(RESOURCE) == str(count))

    def wait_slice(self, *names: str) -> dict[str, Object]:
        return self.api.wait("ResourceSlice", lambda slices: sorted(api.devices(slices, node.NAME)) == list(names) and [slices])[0]

    def wait_offered(self, *names: str) -> dict[str, Object]:
        """Waits until the scheduler sees just those devices, in both ways, and returns the slices."""
        self.wait_allocatable(len(names))
        return self.wait_slice(*names)

    def wait_event(self, name: str, text: str) -> Object:
        return self.api.wait("Event", lambda events: next(
            (event for event in events.values() if event["involvedObject"]["name"] == name and text in event["message"]), None),
            timeout=POD_TIMEOUT)

    def create(self, namespace: str, item: Object) -> Object:
        if namespace not in (known["metadata"]["name"] for known in self.api.list("Namespace")):
            self.api.create({"kind": "Namespace", "metadata": {"name": namespace}})
        return self.api.create(item, namespace)

    def apply_example(self, namespace: str, name: str) -> dict[str, Object]:
        """Creates the objects of an installed example, unchanged, and returns them by name."""
        return {item["metadata"]["name"]: self.create(namespace, item) for item in yaml.safe_load_all((EXAMPLES / name).read_text())}

    def pod_spec(self, gpus: int = 0, claim: str = "", init: str = "", privileged: bool = False) -> Object:
        """Its container is a shell for shell(), and starts again when that exits. `init` is an init container's script."""
        pipes = PIPES / str(next(self.numbers))
        pipes.mkdir(parents=True)
        for name in "in", "out":
            os.mkfifo(pipes / name)
        common = {"image": node.IMAGE, "securityContext": {"privileged": privileged},
                  "resources": {"limits": {RESOURCE: gpus} if gpus else {}, "claims": [{"name": "gpu"}] if claim else []}}
        return {"terminationGracePeriodSeconds": 1, "volumes": [{"name": "pipes", "hostPath": {"path": str(pipes)}}],
                "resourceClaims": [{"name": "gpu", "resourceClaimName": claim}] if claim else [],
                "initContainers": [{"name": "init", "command": ["sh", "-c", init], **common}] if init else [],
                "containers": [{"name": "main", "command": ["sh", "-c", "exec sh 0<>/pipes/in 1<>/pipes/out 2>&1"],
                                "volumeMounts": [{"name": "pipes", "mountPath": "/pipes"}], **common}]}

    def pod(self, namespace: str, name: str, **options: str | int) -> Object:
        return self.create(namespace, {"kind": "Pod", "metadata": {"name": name}, "spec": self.pod_spec(**options)})

    def claiming_pod(self, namespace: str, name: str, *expressions: str) -> Object:
        """With a claim of the same name."""
        self.create(namespace, api.claim(name, *expressions))
        return self.pod(namespace, name, claim=name)

    def wait_running(self, pod: Object, restarts: int = 0) -> Object:
        pod = self.api.wait_for(pod, lambda now: runs(now, restarts) or now["status"]["phase"] == "Failed", POD_TIMEOUT)
        self.assertEqual(pod["status"]["phase"], "Running", pod["status"])
        return pod

    def wait_succeeded(self, pod: Object) -> str:
        """Returns its output."""
        pod = self.api.wait_for(pod, lambda now: now["status"]["phase"] in ("Succeeded", "Failed"), POD_TIMEOUT)
        self.assertEqual(pod["status"]["phase"], "Succeeded", (pod["status"], self.output(pod)))
        return self.output(pod)

    def wait_unschedulable(self, pod: Object) -> None:
        self.api.wait_for(pod, lambda now: any(condition.get("reason") == "Unschedulable"
                                               for condition in now["status"].get("conditions", [])))

    def shell(self, pod: Object) -> testkit.Process:
        """Waits until the pod runs for the first time, and returns its shell, for ask()."""
        pipes = self.wait_running(pod)["spec"]["volumes"][0]["hostPath"]["path"]
        return self.spawn("cat 0<>out & exec cat 1<>in", cwd=pipes)

    @staticmethod
    def output(pod: Object, container: str = "main") -> str:
        logs = pathlib.Path("/var/log/pods").glob(f"*_{pod['metadata']['uid']}/{container}/0.log")
        return "".join(line.split(" ", 3)[3] for log in logs for line in log.read_text().splitlines(keepends=True))

    def run_in(self, shell: testkit.Process, script: str) -> str:
        output, status = self.ask(shell, script)
        self.assertEqual(status, 0, output)
        return output

    def swap_script(self, gpu: int | str, secret: int) -> str:
        return shlex.join(map(str, [*leftovers.command(self.unit(gpu)), secret]))

    def swap(self, shell: testkit.Process, gpu: int | str, secret: int) -> list[int]:
        """What the container finds in LDS, a vector register and a scalar one. It leaves the secret there."""
        return [int(word) for word in self.run_in(shell, self.swap_script(gpu, secret)).split()[:3]]
