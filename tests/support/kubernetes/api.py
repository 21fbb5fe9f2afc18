"""A client of the Kubernetes API, for the host and the guest. Objects are dictionaries, and waits are watches."""

import contextlib
import http.client
import json
import ssl
import time
import urllib.parse
from collections.abc import Callable, Iterator
from typing import Any

from tests.support.testkit import TIMEOUT

Object = dict[str, Any]
GROUPS = {"DaemonSet": "apis/apps/v1",
          **dict.fromkeys(("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"), "apis/rbac.authorization.k8s.io/v1"),
          **dict.fromkeys(("DeviceClass", "ResourceClaim", "ResourceClaimTemplate", "ResourceSlice"), "apis/resource.k8s.io/v1")}


class Refused(AssertionError):
    def __init__(self, request: str, code: int, body: bytes):
        super().__init__(f"{request}: {code} {body.decode(errors='replace')}")
        self.code = code


def path(kind: str, namespace: str | None = None, name: str | None = None) -> str:
    """Of one object, or with no name of all such."""
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    return "/".join(filter(None, [f"/{GROUPS.get(kind, 'api/v1')}", namespace and f"namespaces/{namespace}", plural, name]))


def path_of(item: Object) -> str:
    return path(item["kind"], item["metadata"].get("namespace"), item["metadata"]["name"])


class Api:
    """`authority` is the certificate that signed the server's, as PEM."""

    def __init__(self, server: str, authority: str, token: str):
        self.address, self.token = urllib.parse.urlsplit(server).netloc, token
        self.tls = ssl.create_default_context(cadata=authority)

    @contextlib.contextmanager
    def open(self, method: str, target: str, body: Any = None, timeout: float = TIMEOUT) -> Iterator[http.client.HTTPResponse]:
        headers = {"Authorization": f"Bearer {self.token}",
                   "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
        with contextlib.closing(http.client.HTTPSConnection(self.address, context=self.tls, timeout=timeout)) as connection:
            connection.request(method, target, None if body is None else json.dumps(body), headers)
            with connection.getresponse() as reply:
                if reply.status >= 300:
                    raise Refused(f"{method} {target}", reply.status, reply.read())
                yield reply

    def request(self, method: str, target: str, body: Any = None) -> Object:
        with self.open(method, target, body) as reply:
            return json.load(reply)

    def get(self, kind: str, namespace: str | None = None, name: str | None = None) -> Object:
        return self.request("GET", path(kind, namespace, name))

    def list(self, kind: str, namespace: str | None = None) -> list[Object]:
        return [{"kind": kind, **item} for item in self.get(kind, namespace)["items"]]

    def create(self, item: Object, namespace: str | None = None) -> Object:
        return self.request("POST", path(item["kind"], namespace or item["metadata"].get("namespace")), item)

    def patch(self, item: Object, changes: Object, part: str = "") -> Object:
        return self.request("PATCH", path_of(item) + part, changes)

    def delete(self, item: Object, **options: Any) -> None:
        """It may be gone already."""
        try:
            self.request("DELETE", path_of(item), options)
        except Refused as refusal:
            if refusal.code != 404:
                raise

    def wait(self, kind: str, predicate: Callable[[dict[str, Object]], Any], namespace: str | None = None,
             timeout: float = TIMEOUT) -> Any:
        """Returns the first true value that the predicate has, from now on, for all such objects by their names."""
        deadline = time.monotonic() + timeout
        listed = self.get(kind, namespace)
        items = {item["metadata"]["name"]: {"kind": kind, **item} for item in listed["items"]}
        if found := predicate(items):
            return found
        query = f"?watch=1&resourceVersion={listed['metadata']['resourceVersion']}&timeoutSeconds={int(timeout)}"
        with self.open("GET", path(kind, namespace) + query, timeout=timeout + TIMEOUT) as changes:
            for change in map(json.loads, changes):
                name = change["object"]["metadata"]["name"]
                items[name] = change["object"]
                if change["type"] == "DELETED":
                    del items[name]
                if found := predicate(items):
                    return found
                if time.monotonic() > deadline:
                    break
        shown = {name: {key: value for key, value in item.items() if key != "metadata"} for name, item in items.items()}
        raise AssertionError(f"No {kind} became as expected in {timeout} s: {json.dumps(shown)[-6000:]}")

    def wait_for(self, item: Object, predicate: Callable[[Object], Any], timeout: float = TIMEOUT) -> Object:
        """Returns that object once it satisfies the predicate."""
        name = item["metadata"]["name"]
        return self.wait(item["kind"], lambda items: name in items and predicate(items[name]) and items[name],
                         item["metadata"].get("namespace"), timeout)

    def wait_gone(self, item: Object, timeout: float = TIMEOUT) -> None:
        self.wait(item["kind"], lambda items: item["metadata"]["name"] not in items, item["metadata"].get("namespace"), timeout)


def kubeconfig(server: str, cluster: Object, user: Object) -> Object:
    return {"apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": server, **cluster}}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}


def devices(slices: dict[str, Object], node: str) -> dict[str, Object]:
    """What gpuvalet offers on that node, by name."""
    return {device["name"]: device for item in slices.values() for device in item["spec"].get("devices") or []
            if (item["spec"]["driver"], item["spec"].get("nodeName")) == ("gpuvalet", node)}


def attributes(device: Object) -> Object:
    """Without their types."""
    return {name: value for name, typed in device["attributes"].items() for value in typed.values()}


def claim(name: str, *expressions: str, config: Any = None, **request: Any) -> Object:
    """For one GPU. In an expression, `gpu` stands for the driver's attributes."""
    selectors = [{"cel": {"expression": f'cel.bind(gpu, device.attributes["gpuvalet"], {text})'}} for text in expressions]
    return {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": name}, "spec": {"devices": {
        "requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpuvalet", "selectors": selectors, **request}}],
        "config": [] if config is None else [{"opaque": {"driver": "gpuvalet", "parameters": config}}]}}}
