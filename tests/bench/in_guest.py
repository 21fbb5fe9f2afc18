"""in_guest.py ROW...: the rows that need the kernel's side. run_bench.py starts it in the guest with 64 partitions."""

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
        if states == ["ready"] * UNITS:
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
    """Two users take turns on every partition, and so are side by side."""
    config = pathlib.Path("/etc/gpuvalet/gpuvalet.conf")
    config.parent.mkdir(exist_ok=True)
    config.write_text("[Daemon]\nIgnoreGEMHandleFault=yes\n")
    output_of("gpuvalet", "reload")
    ours, bare, all_at_once = measure("bench-handover")
    compare("From a tenant's exit to the next grant", ours, "The same kernel steps, bare", bare, 1.5)
    compare(f"{UNITS} of those at once", all_at_once, "One", ours, UNITS)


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
    dirty = int(re.search(r"Private_Dirty:\s*(\d+)", (process / "smaps_rollup").read_text())[1])
    report("Its private dirty memory", f"{dirty:,} KiB", "", "", "", "≤ 1,536 KiB", dirty <= 1536)


def gate():
    """It leaves no gate, so it comes last."""
    output_of("systemctl", "stop", "gpuvalet.socket", "gpuvalet.service")
    under, without = measure("bench-gate")
    compare("Opening and closing `/dev/null` under the gate", under, "Without the gate", without, 1.1)


ROWS = {row.__name__: row for row in (run, handover, idle, gate)}

if __name__ == "__main__":
    for name in sys.argv[1:]:
        settle()
        ROWS[name]()
