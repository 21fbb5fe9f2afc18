"""in_guest.py ROW...: the rows that need the kernel's side. run_bench.py starts it in the guests that MACHINES names."""

import json
import os
import pathlib
import re
import shutil
import subprocess
import sys
import time

from tests.bench.figures import Timing, compare, measure, report
from tests.support.guest import cluster

UNITS = 64


def output_of(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def service(name):
    return int(output_of("systemctl", "show", "--value", f"--property={name}", "gpuvalet.service"))


def settle():
    for _ in range(100):
        states = [unit["state"] for unit in json.loads(output_of("gpuvalet", "status", "--json"))["gpus"]]
        if states == ["ready"] * len(states):
            return
        time.sleep(0.5)
    sys.exit(f"The GPUs did not all become ready: {states}")


def await_idle_cpus():
    """Until what the last command left behind is done, such as a hand-over or an epilog."""
    def idle_seconds():
        return float(pathlib.Path("/proc/uptime").read_text().split()[1]) / os.cpu_count()

    for _ in range(50):
        before = idle_seconds()
        time.sleep(0.1)
        if idle_seconds() - before >= 0.085:
            return


def time_command(command):
    program = shutil.which(command[0])
    await_idle_cpus()
    start = time.monotonic_ns()
    status = os.waitpid(os.posix_spawn(program, command, os.environ), 0)[1]
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return time.monotonic_ns() - start


def run():
    """Slurm runs as it would without gpuvalet, with no hooks. The gate does not hinder it, as root is exempt."""
    commands = (["gpuvalet", "run", "--", "true"], ["systemd-run", "--quiet", "--scope", "true"],
                ["srun", "--quiet", "--gres=gpu:1", "true"], ["true"])
    subprocess.run([sys.executable, cluster.__file__, "--alone"], stdout=sys.stderr, check=True)
    rounds = [[time_command(command) for command in commands] for _ in range(21)]
    cluster.stop()
    ours, scope, srun, alone = map(Timing.of, zip(*rounds[1:]))
    compare("`gpuvalet run -- true`", ours, "`systemd-run --scope true`", scope, 0.5)
    compare("", ours, "`srun --gres=gpu:1 true`", srun, 1)
    compare("", ours, "`true` alone", alone)


def handover():
    ours, bare = measure("bench-handover")
    compare("From a tenant's exit to another's grant, less the wipe", ours, "The same kernel steps, bare", bare, 1.5)


def wipe():
    ours, bare, buffers_only = measure("bench-wipe")
    compare("The VRAM wipe", ours, "A bare program that fills it once", bare, 1.2)
    compare("", ours, "One that leaves out the last 8 MiB", buffers_only)


def launch():
    ours, own = measure("bench-launch")
    compare("A launch and its wait through the library", ours, "With a KFD context of its own", own, 1.2)


def jobs():
    """Each script returns when its last job has ended."""
    hundred = "for job in $(seq 100); do"
    scripts = (f"gpuvalet wait $({hundred} gpuvalet run --detach -- true; done) >/dev/null",
               f"{hundred} gpuvalet run -- true & done; wait",
               f"PATH=/mnt/peers/usr/bin:$PATH; tsp -S 2; {hundred} tsp systemd-run --quiet --scope true; done >/dev/null; "
               "tsp -w 98; tsp -w 99; tsp -K", "bench-services 100")
    rounds = [[time_command(["sh", "-ec", f"exec 2>/dev/null; {script}"]) for script in scripts] for _ in range(3)]
    detached, attached, spooler, services = map(Timing.of, zip(*rounds))
    compare("100 detached jobs on two GPUs", detached, "task-spooler with `systemd-run --scope`", spooler, 1)
    compare("Their systemd services alone", services, "The same", spooler)
    compare("100 of `gpuvalet run -- true &`", attached, "The same", spooler, 1)


def partitions():
    """Two users take turns on every partition, and so are side by side."""
    config = pathlib.Path("/etc/gpuvalet/gpuvalet.conf")
    config.parent.mkdir(exist_ok=True)
    config.write_text("[Daemon]\nIgnoreGEMHandleFault=yes\n")
    output_of("gpuvalet", "reload")
    one, all_at_once = measure("bench-handover", "all")
    compare(f"{UNITS} hand-overs at once, with their wipes", all_at_once, "One", one, UNITS)


def kibibytes(process, field):
    return int(re.search(rf"^{field}:\s*(\d+)", (process / "smaps_rollup").read_text(), re.M)[1])


def idle():
    seconds = 32
    process = pathlib.Path("/proc", str(service("MainPID")))

    def sleeps():
        return sum(int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", thread.read_text(), re.M)[1])
                   for thread in process.glob("task/*/status"))

    def look():
        before = sleeps()
        ping = service("WatchdogTimestampMonotonic")
        return (before, ping) if sleeps() == before else look()

    time.sleep(2)
    looks = [look()]
    for _ in range(seconds // 4):
        time.sleep(4)
        looks.append(look())
    wake_ups, pings = looks[-1][0] - looks[0][0], len({ping for _, ping in looks}) - 1
    report(f"The idle daemon's wake-ups in {seconds} s", str(wake_ups), "The watchdog's pings", str(pings), "", "No more",
           wake_ups <= pings)
    dirty = kibibytes(process, "Anonymous")
    report("Its anonymous memory", f"{dirty:,} KiB", "", "", "", "≤ 1,536 KiB", dirty <= 1536)
    helpers = pathlib.Path("/sys/fs/cgroup/gpuvalet.helpers/tasks/cgroup.procs").read_text().split()
    report(f"Its {len(helpers)} idle helpers' private dirty memory",
           f"{sum(kibibytes(pathlib.Path('/proc', pid), 'Private_Dirty') for pid in helpers):,} KiB")


def gate():
    """It leaves no gate, so it comes last."""
    output_of("systemctl", "stop", "gpuvalet.socket", "gpuvalet.service")
    under, without = measure("bench-gate")
    compare("Opening and closing `/dev/null` under the gate", under, "Without the gate", without, 1.1)


MACHINES = {"mi300x": (handover, wipe, launch, jobs), "mi300x-8": (run, partitions, idle, gate)}
ROWS = {row.__name__: row for rows in MACHINES.values() for row in rows}

if __name__ == "__main__":
    for name in sys.argv[1:]:
        settle()
        ROWS[name]()
