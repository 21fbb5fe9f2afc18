"""A real control plane on the host's loopback, with RBAC, the Node authorizer and kubernetes/gpuvalet.yaml applied.

The native tests use it directly. A guest with the volume `kubernetes` gets one too, and runs only the node's programs:
under emulation the rest would take minutes to start.
"""

import base64
import contextlib
import json
import pathlib
import secrets
import socket
import subprocess
import tempfile
import time

from tests.support import paths
from tests.support.kubernetes import api
from tests.support.testkit import TIMEOUT

PROGRAMS = paths.TOP / "tests/support/kubernetes/programs.sh"
MANIFESTS = paths.TOP / "kubernetes"
IN_GUEST = "10.0.2.100"  # the server's address as a guest sees it
CONTROLLERS = "resourceclaim-controller,serviceaccount-token-controller,daemonset-controller"
FEATURES = "--feature-gates=ResourceHealthStatus=true"


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def encoded(path: pathlib.Path) -> str:
    return base64.b64encode(path.read_bytes()).decode()


class ControlPlane:
    """`api` is the admin's client, and `token` that of the manifest's ServiceAccount."""

    def __init__(self) -> None:
        self.programs = pathlib.Path(subprocess.run([PROGRAMS], stdout=subprocess.PIPE, text=True, check=True).stdout.strip())
        self.cleanup = contextlib.ExitStack()
        self.directory = pathlib.Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="gpuvalet-cluster-")))
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        try:
            self.start()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.cleanup.close()

    def run(self, program: str, *arguments: str) -> None:
        with open(self.directory / f"{program}.log", "ab") as log:
            process = subprocess.Popen(["/usr/bin/setpriv", "--pdeathsig", "KILL", self.programs / program, *arguments], env={},
                                       cwd=self.directory, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.processes[program] = self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)

    def certify(self, name: str, subject: str, *extensions: str) -> pathlib.Path:
        """Returns NAME.crt, beside NAME.key. The certificate named `authority` signs the others."""
        signer = [] if name == "authority" else ["-CA", "authority.crt", "-CAkey", "authority.key",
                                                 "-addext", "basicConstraints=CA:false"]
        subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc",
                        "-subj", subject, "-keyout", f"{name}.key", "-out", f"{name}.crt", *signer,
                        *(word for extension in extensions for word in ("-addext", extension))],
                       cwd=self.directory, capture_output=True, check=True)
        return self.directory / f"{name}.crt"

    def node_user(self, node: str) -> api.Object:
        """A kubelet's credentials, for kubeconfig()."""
        certificate = self.certify(f"node-{node}", f"/O=system:nodes/CN=system:node:{node}")
        return {"client-certificate-data": encoded(certificate), "client-key-data": encoded(certificate.with_suffix(".key"))}

    def kubeconfig(self, user: api.Object, server: str | None = None) -> api.Object:
        return api.kubeconfig(server or self.server, {"certificate-authority-data": encoded(self.authority)}, user)

    def kubectl(self, *arguments: str | pathlib.Path) -> str:
        return subprocess.run([self.programs / "kubectl", "--kubeconfig=admin", "--cache-dir=cache", *arguments], env={},
                              cwd=self.directory, stdout=subprocess.PIPE, text=True, check=True, timeout=TIMEOUT).stdout

    def wait_ready(self) -> None:
        """The server tells nobody but systemd, so it is asked."""
        deadline = time.monotonic() + 2 * TIMEOUT
        while True:
            with contextlib.suppress(OSError, api.Refused), self.api.open("GET", "/readyz"):
                return
            if time.monotonic() > deadline or any(process.poll() is not None for process in self.processes.values()):
                logs = "\n".join(log.read_text()[-2000:] for log in self.directory.glob("*.log"))
                raise subprocess.SubprocessError(f"The API server did not start:\n{logs}")
            time.sleep(0.2)

    def start(self) -> None:
        self.port, store, peers = free_ports(3)
        self.server, store_url = f"https://127.0.0.1:{self.port}", f"http://127.0.0.1:{store}"
        self.authority = self.certify("authority", "/CN=test", "keyUsage=keyCertSign")
        self.certify("server", "/CN=server", f"subjectAltName=IP:127.0.0.1,IP:{IN_GUEST},DNS:localhost")
        self.api = api.Api(self.server, self.authority.read_text(), secrets.token_hex())
        (self.directory / "tokens").write_text(f"{self.api.token},admin,admin,system:masters\n")
        (self.directory / "admin").write_text(json.dumps(self.kubeconfig({"token": self.api.token})))
        self.run("etcd", "--data-dir=etcd", "--unsafe-no-fsync", f"--listen-client-urls={store_url}",
                 f"--advertise-client-urls={store_url}", f"--listen-peer-urls=http://127.0.0.1:{peers}")
        self.run("kube-apiserver", f"--etcd-servers={store_url}", "--bind-address=127.0.0.1", f"--secure-port={self.port}",
                 f"--advertise-address={IN_GUEST}", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24",
                 "--tls-cert-file=server.crt", "--tls-private-key-file=server.key", "--client-ca-file=authority.crt",
                 "--token-auth-file=tokens", "--service-account-key-file=server.crt", f"--service-account-issuer={self.server}",
                 "--service-account-signing-key-file=server.key", "--authorization-mode=Node,RBAC", "--allow-privileged",
                 "--enable-admission-plugins=NodeRestriction", "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
                 "--enable-priority-and-fairness=false", FEATURES)
        self.wait_ready()
        client = ["--kubeconfig=admin", "--leader-elect=false", "--secure-port=0", FEATURES]
        self.run("kube-scheduler", *client)
        self.run("kube-controller-manager", *client, f"--controllers={CONTROLLERS}", "--root-ca-file=authority.crt",
                 "--service-account-private-key-file=server.key", "--flex-volume-plugin-dir=volume-plugins")
        self.kubectl("apply", "-f", MANIFESTS / "gpuvalet.yaml")
        secret = self.api.wait_for(self.api.get("Secret", "gpuvalet", "gpuvalet-kubelet"), lambda now: now.get("data"))
        self.token = base64.b64decode(secret["data"]["token"]).decode()

    def guest_files(self) -> dict[str, bytes]:
        """The kubeconfigs of the guest's admin, its kubelet and gpuvalet-kubelet."""
        users = {"admin": {"token": self.api.token}, "kubelet": self.node_user("guest"), "gpuvalet": {"token": self.token}}
        return {f"/etc/kubernetes/{name}.conf": json.dumps(self.kubeconfig(user, f"https://{IN_GUEST}:6443")).encode()
                for name, user in users.items()}

    def qemu_options(self) -> list[str]:
        """A network card that reaches this server and nothing else."""
        return ["-netdev", f"user,id=cluster,restrict=on,ipv6=off,guestfwd=tcp:{IN_GUEST}:6443-cmd:busybox nc 127.0.0.1 {self.port}",
                "-device", "virtio-net-pci,netdev=cluster,bus=pci.0,romfile="]
