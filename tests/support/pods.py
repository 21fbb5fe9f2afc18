"""Asks for Kubernetes leases through libgpuvalet, as gpuvalet-kubelet does."""

import json

from tests.support.lease_driver import POD, LeaseDriver

FACTS = ("scheduled", "partition", "partition_mode", "numa_node", "xgmi_hive", "pod", "claim", "pod_count", "unavailable")


class Plugin(LeaseDriver):
    def prepare(self, pod: str, cgroup: int, gpus: str = "0", claim: str | None = None, key: str | None = None) -> None:
        """`pod` is "namespace/name". The key is by default the UID of the claim, or else of the pod."""
        namespace, name = pod.split("/", 1)
        self.must("key", key or f"uid-{claim or name}")
        self.must("pod", cgroup, namespace, name, f"uid-{name}")
        self.must("claim", claim or "")
        self.must("gpus", gpus)

    def ask(self, *arguments, **options) -> int:
        """The result of gpuvalet_lease_start()."""
        self.prepare(*arguments, **options)
        return self.call("start", POD)

    def granted(self) -> int:
        """Waits for the lease that was asked for, detaches it, and returns its id."""
        self.must("wait", -1)
        lease = self.show().id
        self.must("detach")
        return lease

    def lease(self, *arguments, **options) -> int:
        self.prepare(*arguments, **options)
        self.must("start", POD)
        return self.granted()

    def printed(self, *words) -> str:
        """What a call that must succeed prints."""
        self.send(*words)
        answer = self.process.expect(r"^((?s:.*?))^= (-?\d+) (.*)\n")
        if int(answer[2]) < 0:
            raise AssertionError(f"{words} failed with {answer[2]}: {answer[3]}")
        return answer[1]

    def gpus(self, call: str = "facts") -> dict[str, dict[str, str]]:
        """By id, what the library says of each GPU to a scheduler; "-" for NULL. With "watch-next", the next list."""
        rows = [line.split("|") for line in self.printed(call).splitlines()]
        return {row[0]: dict(zip(FACTS, row[1:], strict=True)) for row in rows}

    def watch_until(self, gpu: str, **expected: str) -> dict[str, dict[str, str]]:
        """Takes lists from the watch until the GPU's facts begin with those texts."""
        while True:
            gpus = self.gpus("watch-next")
            if gpu in gpus and all(gpus[gpu][name].startswith(text) for name, text in expected.items()):
                return gpus

    def receipt(self, lease: int = 0) -> dict:
        self.must("receipt", lease)
        return json.loads(self.printed("receipt-json"))
