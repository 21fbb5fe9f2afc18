"""native.py PEERS ROW...: the rows that need no guest. run_bench.py starts it as root of a private set of mounts and
pids, where /run and /dev are made anew, so that no server here can meet one of the host's."""

import contextlib
import json
import os
import pathlib
import resource
import shutil
import socket
import subprocess
import sys
import time

from tests.bench import busy_year
from tests.bench.figures import Timing, compare, measure, report
from tests.support import paths, trees, wire

RUN = pathlib.Path("/run")
CORES = sorted(os.sched_getaffinity(0))[:2]
PLACEMENTS = {"one core": CORES[0], "two cores": CORES[-1]}  # of the client; servers are on the first
PATIENCE = 60
RESERVER, FIRST_CROWD_UID = 61002, 62000


def program(name):
    return paths.built(name, "default")


def on_core(core):
    return {"preexec_fn": lambda: os.sched_setaffinity(0, {core})}


def bound(path, kind):
    server = socket.socket(socket.AF_UNIX, kind)
    server.bind(str(path))
    if kind != socket.SOCK_DGRAM:
        server.listen()
    return server


def isolate():
    if (os.getppid(), os.getpid()) != (1, 2):
        sys.exit("native.py mounts over /run and /dev, so it needs namespaces of its own: use ./dev bench")
    subprocess.run("""mount -t tmpfs tmpfs /run && mkdir -p /run/dev/input /run/systemd/journal &&
                      touch /run/dev/input/event0 /run/dev/null /run/dev/urandom &&
                      mount --bind /dev/null /run/dev/null && mount --bind /dev/urandom /run/dev/urandom &&
                      mount --rbind /run/dev /dev""", shell=True, check=True)
    # Between sessions, the kernel may go by this instead of their processes' nice values.
    os.setsid()
    with contextlib.suppress(OSError):
        pathlib.Path("/proc/self/autogroup").write_text(str(os.nice(0)))
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    subprocess.Popen([program("bench-server"), "sink"], stdin=bound(RUN / "systemd/journal/socket", socket.SOCK_DGRAM))


def start_peers(peers):
    """They last as long as the namespace."""
    pinned = on_core(CORES[0])
    for mode in ("echo", "polled", "stored", "crowd"):
        subprocess.Popen([program("bench-server"), mode], stdin=bound(RUN / mode, socket.SOCK_SEQPACKET),
                         stdout=open(RUN / f"{mode}.records", "w"), **pinned)
    (RUN / "crowd").chmod(0o666)

    ready, announce = os.pipe()
    subprocess.Popen([peers / "usr/sbin/seatd", "-l", "silent", "-n", str(announce)], env={"SEATD_VTBOUND": "0"},
                     pass_fds=[announce], **pinned)
    os.close(announce)
    os.read(ready, 1)

    # The launcher knows the broker only by its installed path.
    (RUN / "bus.conf").write_text("""<busconfig><policy context="default"><allow user="*"/>
        <allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>""")
    launch = """mount -t overlay overlay -o "lowerdir=$0/usr/bin:/usr/bin" /usr/bin &&
        LISTEN_PID=$$ LISTEN_FDS=1 exec dbus-broker-launch --scope user --config-file /run/bus.conf 3<&0"""
    subprocess.Popen(["unshare", "--mount", "sh", "-c", launch, peers], stdin=bound(RUN / "bus", socket.SOCK_STREAM),
                     env={"PATH": "/usr/bin", "DBUS_SESSION_BUS_ADDRESS": "unix:path=/run/bus", "XDG_RUNTIME_DIR": "/run"},
                     **pinned)


class Daemon(contextlib.AbstractContextManager):
    """As systemd runs it, with a watchdog and the journal, but with Enforce=no on a generated tree."""

    def __init__(self, name, gpus=2, partitions=1):
        self.directory = RUN / name
        self.socket = self.directory / "socket"
        tree = trees.Tree(self.directory / "root")
        for _ in range(gpus):
            tree.add_gpu(partitions)
        self.units = [f"{gpu}.{part}" if partitions > 1 else str(gpu) for gpu in range(gpus) for part in range(partitions)]
        (self.directory / "conf").write_text("[Daemon]\nEnforce=no\nClean=off\n")
        self.notifications = bound(self.directory / "notify", socket.SOCK_DGRAM)
        self.notifications.settimeout(PATIENCE)
        self.connections = []
        self.start()

    def start(self):
        stderr = os.fstat(sys.stderr.fileno())
        self.process = subprocess.Popen(
            [program("gpuvaletd"), "--config", self.directory / "conf", "--socket", self.socket,
             "--state-dir", self.directory / "state", "--root", self.directory / "root"],
            env={"NOTIFY_SOCKET": self.directory / "notify", "WATCHDOG_USEC": "30000000",
                 "JOURNAL_STREAM": f"{stderr.st_dev}:{stderr.st_ino}"})
        while b"READY=1" not in self.notifications.recv(4096):
            pass
        os.sched_setaffinity(self.process.pid, {CORES[0]})

    def stop(self):
        self.process.terminate()
        self.process.wait(PATIENCE)
        while self.connections:
            self.connections.pop().close()

    def __exit__(self, *_):
        self.stop()

    def ask(self, uid, unit, kind="KIND_JOB"):
        os.seteuid(uid)
        try:
            self.connections.append(wire.Connection(self.socket))
        finally:
            os.seteuid(0)
        self.connections[-1].ask(acquire={"kind": kind, "gpus": [unit]})

    def crowd(self, users, waiting_each):
        """Leases all units but the last, and lines the users up for those. A connection has one request, and requests
        outlast a restart, so restarts leave each user with one connection and many requests."""
        taken = self.units[:-1]
        for number, unit in enumerate(taken):
            self.ask(FIRST_CROWD_UID + number, unit)
        for turn in range(waiting_each):
            self.stop()
            self.start()
            for number in range(users):
                self.ask(FIRST_CROWD_UID + number, taken[(number + turn) % len(taken)])
        status = subprocess.run([program("gpuvalet"), "status", "--json"], env={"GPUVALET_SOCKET": self.socket},
                                stdout=subprocess.PIPE, check=True).stdout
        if (waiting := len(json.loads(status)["waiting"])) != users * waiting_each:
            sys.exit(f"{waiting} requests wait, and {users * waiting_each} should")


def requests(core, *contenders):
    return measure(program("bench-requests"), *contenders, **on_core(core))


def request():
    with Daemon("request") as daemon:
        daemon.ask(RESERVER, "0", "KIND_RESERVATION")
        for placement, core in PLACEMENTS.items():
            ours, status, echo, polled, dbus, seatd = requests(
                core, f"env={daemon.socket}", f"status={daemon.socket}", "echo=/run/echo", "echo=/run/polled",
                "dbus-ping=/run/bus", "seatd-ping=/run/seatd.sock")
            compare(f"A request and its reply, {placement}", ours, "Bare echo", echo, 1.25 if core != CORES[0] else None)
            compare("", ours, "Echo behind epoll", polled)
            compare("", ours, "dbus-broker's ping", dbus, 1 if core != CORES[0] else None)
            compare("", ours, "seatd's ping", seatd)
            compare(f"The status of two GPUs, {placement}", status, "Bare echo", echo)


def grant():
    with Daemon("grant") as daemon:
        for placement, core in PLACEMENTS.items():
            ours, lease, echo, stored, seatd = requests(
                core, f"grant={daemon.socket}", f"lease={daemon.socket}", "echo=/run/echo", "echo=/run/stored",
                "seatd-open=/run/seatd.sock")
            compare(f"Granting a ready GPU, {placement}", ours, "Bare echo", echo)
            compare("", ours, "Echo behind epoll that stores two records", stored)
            compare("", ours, "seatd's open", seatd)
            compare(f"Connect, greet, lease, release and close, {placement}", lease, "Bare echo", echo)


def scale():
    with Daemon("full", 8, 8) as full, Daemon("tenth", 3, 2) as tenth:
        full.crowd(1000, 10)
        tenth.crowd(100, 10)
        loaded, light = requests(CORES[0], f"grant={full.socket}", f"grant={tenth.socket}")
        compare("Granting with 64 partitions, 1,000 clients and 10,000 waiting", loaded, "6, 100 and 1,000", light, 1.2)


def flood():
    for kind, words in (("50", "status on 50 connections"), ("1000", "status on 1,000 connections"),
                        ("leases", "leases and releases"), ("connections", "connections that wait for no answer")):
        with Daemon(f"flood-{kind}") as daemon:
            status, revoke, flooded_status, flooded_revoke, rate = measure(program("bench-flood"), daemon.socket, kind,
                                                                           **on_core(CORES[1]))
        compare(f"`status` in a flood of {words} ({rate:,} a second)", flooded_status, "In quiet", status, 2, "p99")
        compare("`revoke` in the same", flooded_revoke, "In quiet", revoke, 2, "p99")
    quiet, _, flooded, _, rate = measure(program("bench-flood"), RUN / "crowd", "connections", **on_core(CORES[1]))
    compare(f"A bare server's answer in the same ({rate:,} a second)", flooded, "In quiet", quiet, by="p99")


def doorbell():
    binary = program("bench-doorbell")
    relay, line = measure(binary, "awake")
    compare("A relayed doorbell, relay awake", relay, "One cache line, one way", line, 1.5)
    calls, = measure(binary, "calls")
    report("System calls in 1,000 such rings", f"{calls.median} / {calls.p99}", "", "", "", "0", calls.median == 0)
    relay, wake_up = measure(binary, "asleep")
    compare("A relayed doorbell, relay asleep", relay, "Bare eventfd wake-up", wake_up, 1.2)


def run_history(daemon, options, uid):
    """Its time in nanoseconds, and its peak memory in bytes. What it prints is read and dropped."""
    began = time.perf_counter_ns()
    # A forked child's peak starts at its parent's size, so a small parent starts it and reports.
    done = subprocess.run(["bash", "-o", "pipefail", "-c", '/usr/bin/time -f %M "$@" | wc -c', "bash",
                           RUN / "gpuvalet", "history", *options], user=uid,
                          env={"GPUVALET_SOCKET": daemon.socket, "LD_LIBRARY_PATH": RUN},
                          capture_output=True, check=True)
    return time.perf_counter_ns() - began, int(done.stderr.split()[-1]) << 10


def history():
    shutil.copy(program("gpuvalet"), RUN)  # where another user can run it
    shutil.copy(paths.library("default"), RUN / "libgpuvalet.so.0")
    with Daemon("history") as daemon:
        daemon.stop()
        files = busy_year.write(daemon.directory / "state", 10**6)
        daemon.start()
        os.sched_setaffinity(daemon.process.pid, CORES)
        deadline = time.monotonic() + PATIENCE
        while not files[-2].with_suffix(".digest").exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        size = sum(file.stat().st_size for file in files)
        for what, options, uid in ((f"`history` of a million records, {size >> 20} MiB", [], 0),
                                   ("With `--json`", ["--json"], 0), ("With `--csv`", ["--csv"], 0),
                                   ("With `--since 30d`", ["--since", "30d"], 0),
                                   ("With `--since 1d`", ["--since", "1d"], 0),
                                   ("As one of its 20 users", [], busy_year.FIRST_UID)):
            times, peaks = zip(*(run_history(daemon, options, uid) for _ in range(5)))
            timing = Timing.of(times)
            report(what, str(timing), "Its peak memory", f"{max(peaks) / 1e6:.0f} MB", "", "≤ 3 s, 64 MB",
                   timing.median <= 3e9 and max(peaks) <= 64e6)
    shutil.rmtree(daemon.directory)


ROWS = {row.__name__: row for row in (request, grant, scale, flood, doorbell, history)}

if __name__ == "__main__":
    if len(CORES) < 2:
        sys.exit("The benchmarks need two cores, and this process may use only one.")
    isolate()
    start_peers(pathlib.Path(sys.argv[1]))
    for name in sys.argv[2:]:
        ROWS[name]()
