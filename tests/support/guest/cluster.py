"""A Slurm cluster of one node, in a guest that has the `slurm` volume.

As a program it starts one and returns when the node is idle: `cluster.py` as docs/slurm.md sets it up, and
`cluster.py --alone` with Slurm's own device fence and no gpuvalet, whose daemon must then be disarmed.
`cluster.py --newest` runs the Slurm of the `slurm-newest` volume, which the guest must have too.
"""

import fcntl
import pathlib
import re
import shutil
import socket
import struct
import subprocess
import sys
import time

NODE = "guest"
ETC = pathlib.Path("/etc/slurm")
SCOPE = pathlib.Path(f"/sys/fs/cgroup/system.slice/{NODE}_slurmstepd.scope")
STABLE, NEWEST = "/mnt/slurm", "/mnt/slurm-newest"
SIOCSIFADDR = 0x8916

# What the packages' maintainer scripts do.
INSTALL = """
cp -rs /mnt/slurm/usr /
for program in slurmctld slurmd slurmstepd; do ln -s $program-wlm /usr/sbin/$program; done
useradd --system munge
useradd --system slurm
install -d -o munge -m 700 /etc/munge /var/log/munge
install -d -o munge -m 711 /var/lib/munge
mungekey --create
chown munge /etc/munge/munge.key
mkdir -p /etc/slurm
systemctl start munge
"""

# The guest has one CPU, and Slurm gives each job its own.
SLURM_CONF = f"""
ClusterName=test
SlurmctldHost={NODE}
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/var/lib/slurm/slurmctld/pid
MailProg=/bin/true
MessageTimeout=60
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
TaskPlugin=task/cgroup
GresTypes=gpu
PartitionName=all Nodes=ALL Default=yes
"""


def shell(script):
    return subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.PIPE, text=True).stdout


def hook(name):
    """The installed program for Prolog= or Epilog=."""
    return pathlib.Path(shutil.which("gpuvalet")).parents[1] / f"libexec/gpuvalet/slurm-{name}"


def install():
    if ETC.exists():
        return
    # Slurm resolves names with AI_ADDRCONFIG, which finds nothing on a host whose only address is 127.0.0.1.
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFADDR,
                    struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton("127.0.0.2")))
    shell(INSTALL)


def choose(volume):
    """Points the programs' and the units' names at that volume. The libraries of the two never meet."""
    if not pathlib.Path("/usr/sbin/slurmd").resolve().is_relative_to(volume):
        shell(f"cp -rsf {volume}/usr/bin {volume}/usr/sbin /usr\n"
              f"cp -rsf {volume}/usr/lib/systemd /usr/lib\n"
              "systemctl daemon-reload")


def job_cgroups():
    """Those that Slurm or the prolog has made for jobs, in any slice."""
    return sorted(path for path in pathlib.Path("/sys/fs/cgroup").glob(f"*.slice/{SCOPE.name}/*/")
                  if path.is_dir() and path.name != "system")


def node():
    """The node's state, such as idle or drained, and the reason."""
    state, _, reason = shell("sinfo --noheader --Node --format='%T %E'").strip().partition(" ")
    return state, reason


def wait_node(state, timeout=120):
    """Returns the reason. Slurm has no command that waits, so this asks again and again."""
    deadline = time.monotonic() + timeout
    while (now := node())[0] != state:
        if time.monotonic() > deadline:
            raise AssertionError(f"The node is {now}, not {state}")
        time.sleep(0.2)
    return now[1]


def start(gres_conf=None, gres=None, hooks=True, constrain_devices=True, prolog_flags="Alloc", volume=STABLE,
          cgroup_conf="", proctrack="cgroup"):
    """Starts with no job and no history. By default gres.conf, and the node's Gres=, are `gpuvalet slurm gres`'s."""
    install()
    choose(volume)
    gres_conf = gres_conf or shell("gpuvalet slurm gres")
    gres = gres or re.search(r"Gres=(\S+)", gres_conf)[1]
    lines = [SLURM_CONF, f"NodeName={NODE} CPUs=8 Gres={gres}",
             f"PluginDir={volume}/usr/lib/x86_64-linux-gnu/slurm-wlm", f"ProctrackType=proctrack/{proctrack}"]
    if hooks:
        lines += [f"Prolog={hook('prolog')}", f"Epilog={hook('epilog')}"]
    if hooks and prolog_flags:
        lines += [f"PrologFlags={prolog_flags}"]
    (ETC / "slurm.conf").write_text("\n".join(lines) + "\n")
    (ETC / "gres.conf").write_text(gres_conf)
    (ETC / "cgroup.conf").write_text(f"ConstrainDevices={'yes' if constrain_devices else 'no'}\n{cgroup_conf}\n")
    shell("""rm -rf /var/lib/slurm
        install -d -o slurm /var/lib/slurm/slurmctld /var/lib/slurm/slurmd
        systemctl start slurmctld slurmd""")
    wait_node("idle")


def stop():
    """Ends the jobs too, without their epilogs."""
    shell(f"systemctl kill --signal=KILL slurmd slurmctld {SCOPE.name} 2>/dev/null || true\n"
          f"systemctl stop slurmd slurmctld {SCOPE.name} 2>/dev/null || true\n"
          "systemctl reset-failed 'slurm*' '*slurmstepd.scope'")


def log(since):
    return shell(f"journalctl --since=@{since:.6f} --unit='*slurm*' --output=short-monotonic --lines=60")


if __name__ == "__main__":
    if sys.argv[1:] == ["--alone"]:
        shell("gpasswd --members tenant1,tenant2,tenant3 render")
        nodes = sorted(pathlib.Path("/sys/bus/pci/drivers/amdgpu").glob("*/drm/renderD*"))
        start("".join(f"Name=gpu File=/dev/dri/{path.name}\n" for path in nodes), f"gpu:{len(nodes)}", hooks=False)
    elif sys.argv[1:] == ["--newest"]:
        start(volume=NEWEST)
    elif sys.argv[1:]:
        sys.exit(__doc__)
    else:
        start()
