"""./dev bench: runs gpuvalet side by side with its floors and peers, and prints the tables of docs/dev/performance.md."""

import argparse
import functools
import json
import os
import pathlib
import platform
import re
import subprocess
import sys

HERE = pathlib.Path(__file__).resolve().parent

from tests.bench import figures, in_guest, native
from tests.guest.machine import guest
from tests.support import paths

NATIVE_TIMEOUT, GUEST_TIMEOUT = 300, 1200


def print_table(title, source):
    """Prints the lines as they come, and returns them."""
    def print_cells(cells):
        print("| " + " | ".join(cells) + " |", flush=True)

    print(f"\n{title}\n")
    print_cells(figures.HEADINGS)
    print("|---" * len(figures.HEADINGS) + "|")
    lines = []
    for text in source:
        lines.append(figures.Line(**json.loads(text)))
        print_cells(lines[-1].cells())
    return lines


def describe_host():
    model = re.search(r"^model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text(), re.M)
    return f"{model[1] if model else platform.machine()}, {os.cpu_count()} CPUs, Linux {platform.release()}"


def run_native(rows):
    guest.build("default")
    # The namespace ends with its first process. native.py cannot be that: changing uid cancels --kill-child.
    command = [*(["sudo"] if os.geteuid() else []), "setpriv", "--pdeathsig", "KILL", "nice", "-n", "-20",
               "unshare", "--mount", "--pid", "--kill-child", "--mount-proc", "timeout", str(NATIVE_TIMEOUT),
               "env", f"PYTHONPATH={paths.TOP}", sys.executable, "-B", HERE / "native.py",
               guest.output_of(HERE / "peers.sh"), *rows]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        lines = print_table(f"Natively: {describe_host()}.", process.stdout)
    if process.returncode:
        raise guest.Failure("A native benchmark failed.")
    return lines


def run_in_guest(name, rows):
    script = f"python3 -m tests.bench.in_guest {' '.join(rows)}".encode()
    volumes = {"slurm": guest.volume("slurm")} if "run" in rows else {}
    if "jobs" in rows:
        volumes["peers"] = pathlib.Path(guest.output_of(HERE / "peers.sh"))
    with guest.Guest(name, None, script, volumes=volumes, capture=True, timeout=GUEST_TIMEOUT) as machine:
        how = "**emulated** by QEMU" if machine.accelerator == "tcg" else "under KVM"
        lines = print_table(f"In the guest `{name}`, {how}, on emulated GPUs: {describe_host()}.", machine.output)
        if machine.wait():
            raise guest.Failure("A benchmark failed in the guest.")
    return lines


def main():
    known = [*native.ROWS, *in_guest.ROWS]
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__.partition(": ")[2])
    parser.add_argument("--check", action="store_true", help="exit with 1 when a goal is missed")
    parser.add_argument("rows", metavar="ROW", nargs="*", help=f"{', '.join(known)}; by default all")
    arguments = parser.parse_args()
    if unknown := [row for row in arguments.rows if row not in known]:
        parser.error(f"there is no row {unknown[0]}: there are {', '.join(known)}")
    lines = []
    try:
        guests = [(functools.partial(run_in_guest, name), [row.__name__ for row in rows])
                  for name, rows in in_guest.MACHINES.items()]
        for run, offered in ((run_native, native.ROWS), *guests):
            if rows := [row for row in offered if row in (arguments.rows or known)]:
                lines += run(rows)
    except guest.Failure as error:
        print(f"dev: {error}", file=sys.stderr)
        return os.EX_SOFTWARE
    met, missed = (sum(line.met is verdict for line in lines) for verdict in (True, False))
    print(f"\n{met} goals met, {missed} missed")
    return int(arguments.check and missed > 0)


if __name__ == "__main__":
    sys.exit(main())
