"""The guest as a Kubernetes node: a real kubelet, containerd and runc, whose control plane is on the host.

    python3 -m tests.support.guest.node    starts them; /etc/kubernetes has the kubeconfigs
"""

import base64
import functools
import hashlib
import io
import json
import pathlib
import re
import shutil
import subprocess
import tarfile

from tests.support.kubernetes import api

NAME = "guest"
PROGRAMS = pathlib.Path("/mnt/kubernetes/bin")
KUBECONFIGS = pathlib.Path("/etc/kubernetes")
IMAGE = "busybox:stable"  # as the examples name it
ADDRESS = "10.0.2.15"
START_TIMEOUT = 300

CONTAINERD = f"""version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
enable_cdi = true
disable_apparmor = true
stats_collect_period = 3600
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/opt/cni/bin"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{SystemdCgroup = true}}
"""
# Pods need no network here, but containerd wants an address for each.
NETWORK = {"cniVersion": "0.3.1", "name": "none", "plugins": [{"type": "loopback"}]}
NETWORK_PLUGIN = """#!/bin/sh
echo '{"cniVersion": "0.3.1", "interfaces": [{"name": "eth0", "sandbox": "pod"}],
       "ips": [{"version": "4", "address": "10.88.0.2/16", "interface": 0}]}'
"""
# What the tests wait for comes soon, and what only costs the emulated CPU comes seldom.
KUBELET = {
    "kind": "KubeletConfiguration", "apiVersion": "kubelet.config.k8s.io/v1beta1", "cgroupDriver": "systemd",
    "enableServer": False, "healthzPort": 0, "authorization": {"mode": "AlwaysAllow"},
    "authentication": {"webhook": {"enabled": False}, "anonymous": {"enabled": False}},
    "failSwapOn": False, "makeIPTablesUtilChains": False, "resolvConf": "", "clusterDNS": ["10.96.0.10"],
    "localStorageCapacityIsolation": False, "evictionHard": {"memory.available": "10Mi"}, "imageGCHighThresholdPercent": 100,
    "syncFrequency": "10s", "nodeStatusUpdateFrequency": "3s", "crashLoopBackOff": {"maxContainerRestartPeriod": "1s"},
    "featureGates": {"ResourceHealthStatus": True, "KubeletCrashLoopBackOffMax": True},
}
UNIT = """[Service]
Type=notify
Environment=PATH={programs}:/usr/sbin:/usr/bin GOGC=400
ExecStart={programs}/{command}
StandardOutput=append:/var/log/%N.log
StandardError=inherit
TimeoutStartSec={timeout}
Delegate=yes
KillMode=process
"""
COMMANDS = {"containerd": "containerd",
            "kubelet": f"kubelet --config=/etc/kubernetes/kubelet.json --kubeconfig={KUBECONFIGS}/kubelet.conf "
                       f"--node-ip={ADDRESS} --housekeeping-interval=1m"}


def write(path: str, text: str) -> None:
    pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(path).write_text(text)
    pathlib.Path(path).chmod(0o755 if text.startswith("#!") else 0o644)


def archive(files: dict[str, bytes], links: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            tar.addfile(entry, io.BytesIO(content))
        for name, target in links.items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            tar.addfile(entry)
    return packed.getvalue()


def image() -> bytes:
    """BusyBox and the tenants' test programs, in the format of `docker save`."""
    programs = [str(shutil.which(name)) for name in ("gpu-holder", "shader-probe")]
    libraries = set(re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *programs], text=True)))
    files = {f"bin/{path.name}": path.read_bytes() for path in map(pathlib.Path, (*programs, PROGRAMS / "busybox"))}
    for path in map(pathlib.Path, libraries):
        files[f"{'lib64' if 'ld-linux' in path.name else 'lib'}/{path.name}"] = path.read_bytes()
    layer = archive(files, {f"bin/{applet}": "busybox" for applet in ("sh", "cat", "ls", "sleep")})
    config = {"architecture": "amd64", "os": "linux", "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "infinity"]},
              "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}}
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    return archive({"layer.tar": layer, "config.json": json.dumps(config).encode(),
                    "manifest.json": json.dumps(manifest).encode()}, {})


@functools.cache
def admin() -> api.Api:
    config = json.loads((KUBECONFIGS / "admin.conf").read_text())
    cluster = config["clusters"][0]["cluster"]
    return api.Api(cluster["server"], base64.b64decode(cluster["certificate-authority-data"]).decode(),
                   config["users"][0]["user"]["token"])


def is_ready(nodes: dict[str, api.Object]) -> bool:
    return NAME in nodes and any((condition["type"], condition["status"]) == ("Ready", "True")
                                 for condition in nodes[NAME]["status"]["conditions"])


def start() -> None:
    """Does nothing if the node is running."""
    if pathlib.Path("/etc/containerd").exists():
        return
    write("/etc/containerd/config.toml", CONTAINERD)
    write("/etc/cni/net.d/none.conflist", json.dumps(NETWORK))
    write("/opt/cni/bin/loopback", NETWORK_PLUGIN)
    write("/etc/kubernetes/kubelet.json", json.dumps(KUBELET))
    for name, command in COMMANDS.items():
        write(f"/etc/systemd/system/{name}.service", UNIT.format(programs=PROGRAMS, command=command, timeout=START_TIMEOUT))
    subprocess.run(f"""set -e
        modprobe --all virtio_net overlay
        udevadm settle
        card=$(ls /sys/class/net | grep -vx lo)
        {PROGRAMS}/busybox ifconfig $card {ADDRESS} netmask 255.255.255.0
        systemctl start containerd
        {PROGRAMS}/ctr --namespace=k8s.io images import - >/dev/null
        systemctl start kubelet""", shell=True, input=image(), check=True)
    admin().wait("Node", is_ready, timeout=START_TIMEOUT)


if __name__ == "__main__":
    start()
