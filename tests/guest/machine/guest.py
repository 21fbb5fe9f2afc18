"""./dev guest: runs a script in a fresh guest with Debian's amdgpu, emulated GPUs and this checkout's gpuvalet."""

import argparse
import concurrent.futures
import fcntl
import functools
import itertools
import json
import os
import pathlib
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time

from tests.guest.machine import image
from tests.guest.machine.image import BUILD, HERE
from tests.guest.machine.machines import KERNELS, MACHINES
from tests.support import paths
from tests.support.kubernetes.control_plane import ControlPlane

BOOT_TIMEOUT = 300
MEMORY = "2G"
# Told of a hypervisor, the driver takes its GPUs for passed through, and resets and powers them differently.
CPUS = {"kvm": "host,-hypervisor", "tcg": "Nehalem,-hypervisor"}
# On a busy host the emulated TSC has been calibrated twenty times wrong, so time comes from the HPET.
KERNEL_ARGUMENTS = ("console=ttyS0 loglevel=5 panic=-1 oops=panic mitigations=off cryptomgr.notests audit=0 "
                    "nosoftlockup no_timer_check tsc=unstable init_on_alloc=0 rodata=off "
                    "udev.children_max=2 systemd.unit=script.service systemd.show_status=error")
DIES_WITH_US = ("setpriv", "--pdeathsig", "KILL")
# Warnings that the driver gives in ordinary use. docs/dev/kernel-notes.md says when.
DRIVER_WARNINGS = ("kfd_signal_reset_event", "unhalt_cpsch", "halt_cpsch")
# Linux 6.1 gives these when a GPU sleeps or wakes that has no display block, as the emulated Radeon has none.
DRIVER_WARNINGS += ("drm_kms_helper_poll_disable", "drm_kms_helper_poll_enable")
KERNEL_TROUBLE = re.compile(rf"WARNING: (?!.*({'|'.join(DRIVER_WARNINGS)})\+).*CPU|"
                            r"BUG:|kernel BUG|Oops|Kernel panic|general protection fault|UBSAN:")


class Failure(Exception):
    def __init__(self, message, status=1):
        super().__init__(message)
        self.status = status


def output_of(*command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise Failure(f"{shlex.join(map(str, command))} failed.\n{done.stdout}".strip(), done.returncode)
    return done.stdout.strip()


def once(function):
    """However many threads ask, the work is done, or fails, one time for each argument."""
    results = {}

    @functools.wraps(function)
    def wrapper(*arguments):
        mine = concurrent.futures.Future()
        if results.setdefault(arguments, mine) is mine:
            try:
                mine.set_result(function(*arguments))
            except Exception as error:
                mine.set_exception(error)
        return results[arguments].result()

    return wrapper


def progress(text):
    sys.stderr.write(f"{text}\n")


@once
def build(flavour):
    if not paths.build_directory(flavour).exists():
        progress(f"Building build/{flavour} (the log is build/{flavour}.log)")
    if warnings := output_of(paths.TOP / "tests/tools/build.sh", flavour):
        progress(warnings)


@once
def volume(name):
    """The directory for /mnt/NAME, which volumes/NAME.sh prepares and prints."""
    return pathlib.Path(output_of(HERE / "volumes" / f"{name}.sh"))


@once
def prepare(kernel):
    """Returns QEMU, the kernel's directory, the root image and the accelerator, with everything built."""
    with concurrent.futures.ThreadPoolExecutor() as pool:
        builds = [pool.submit(build, flavour) for flavour in ("default", "emulator")]
        qemu, kernel, root = map(pathlib.Path, pool.map(
            lambda command: output_of(*command), ([HERE / "qemu.sh"], [HERE / "kernel.sh", kernel], [HERE / "root.sh"])))
        for done in builds:
            done.result()
    accelerator = os.environ.get("GPUVALET_ACCEL") or output_of(HERE / "accelerator.sh", qemu, kernel)
    return qemu / "qemu", kernel, root / "root.img", accelerator


def take_turn():
    """Returns a locked file. Guests from all checkouts queue for the CPUs: starved ones would miss their deadlines."""
    turns = pathlib.Path(os.environ.get("XDG_CACHE_HOME") or pathlib.Path.home() / ".cache", "gpuvalet/turns")
    turns.mkdir(parents=True, exist_ok=True)
    with open(turns / "line", "w") as line:
        fcntl.flock(line, fcntl.LOCK_EX)
        for attempt in itertools.count():
            for number in range(max(len(os.sched_getaffinity(0)), 2)):
                turn = open(turns / str(number), "w")
                try:
                    fcntl.flock(turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    return turn
                except BlockingIOError:
                    turn.close()
            if not attempt:
                progress("Waiting for another guest to end")
            time.sleep(0.2)  # flock cannot wait for one of several files


def relay(source, destination):
    with source:
        while data := source.read1():
            try:
                destination.write(data)
                destination.flush()
            except BrokenPipeError:
                pass


class Guest:
    """One boot. With no script it is a shell on this terminal. With capture, the script's stdout is `output`."""

    def __init__(self, machine, kernel, script, bare=False, volumes=None, capture=False, timeout=None):
        self.scratch = tempfile.TemporaryDirectory(prefix="gpuvalet-guest-")
        self.directory = pathlib.Path(self.scratch.name)
        self.console = self.directory / "console"
        self.timeout = timeout
        self.machine = MACHINES[machine]
        kernel = kernel or self.machine.kernel
        self.qemu_program, self.kernel, root, self.accelerator = prepare(kernel)
        self.start_emulator()
        self.cluster = ControlPlane() if "kubernetes" in (volumes or {}) else None
        overlay, *volumes = self.write_disks(machine, kernel, script, bare, volumes or {})
        disks = [root, overlay, self.kernel / "modules.img", *volumes]
        self.turn = take_turn()
        progress(f"Booting {machine} with Linux {next((self.kernel / 'early/lib/modules').iterdir()).name}" +
                 (" (software emulation)" if self.accelerator == "tcg" else ""))
        ports = self.start(disks, interactive=script is None)
        self.status, self.output = ports["status"], ports["stdout"]
        relays = [(ports["stderr"], sys.stderr.buffer)] + ([] if capture else [(self.output, sys.stdout.buffer)])
        self.relays = [threading.Thread(target=relay, args=ends, daemon=True) for ends in relays]
        for thread in self.relays:
            thread.start()

    def start_emulator(self):
        """Returns once it listens and has written the firmware."""
        gpus = [f"{gpu},bus={bus}" for bus, gpu in self.machine.gpus.items()]
        with open(self.directory / "emulator.log", "w") as log:
            self.emulator = subprocess.Popen([*DIES_WITH_US, paths.built("emulator", "emulator"), self.directory, *gpus],
                                             stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log)
        with self.emulator.stdout as ready:
            ready.read()

    def write_disks(self, machine, kernel, script, bare, volumes):
        files = {"machine": machine.encode(), "kernel": kernel.encode(),
                 "/etc/modprobe.d/machine.conf": self.machine.modprobe.encode(),
                 "volumes": "".join(f"/dev/vd{chr(ord('d') + i)} {name}\n" for i, name in enumerate(volumes)).encode()}
        if self.cluster:
            files.update(self.cluster.guest_files())
        for firmware in self.directory.glob("firmware/*"):
            files[f"/usr/lib/firmware/amdgpu/{firmware.name}"] = firmware.read_bytes()
        if script is None:
            size = shutil.get_terminal_size()
            term = shlex.quote(os.environ.get("TERM", "vt220"))
            files["terminal"] = f"export TERM={term}; LINES={size.lines} COLUMNS={size.columns}\n".encode()
        else:
            files["script"] = script if script.startswith(b"#!") else b"#!/bin/bash\n" + script
        product = None if bare else self.directory / "product"
        if product:
            output_of("flock", f"{BUILD}.lock", "meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", product)
        image.write_initramfs(self.directory / "initramfs", self.kernel)
        image.write_overlay(self.directory / "overlay", product, files)
        for name, directory in volumes.items():
            image.write_volume(self.directory / f"{name}.img", directory)
        return [self.directory / "overlay", *(self.directory / f"{name}.img" for name in volumes)]

    def board_options(self):
        """With iommu=pt only a device under vfio-pci is translated, and the others go on sharing the memfd. With
        iomem=relaxed a test can write to the VRAM of a GPU that vfio-pci has."""
        memory = ["-object", f"memory-backend-memfd,id=memory,size={MEMORY}"]
        if not self.machine.iommu:
            return [*memory, "-machine", "pc,memory-backend=memory", "-append", KERNEL_ARGUMENTS]
        return [*memory, "-machine", "q35,memory-backend=memory,kernel-irqchip=split",
                "-device", "intel-iommu,intremap=on,caching-mode=on",
                "-append", f"{KERNEL_ARGUMENTS} intel_iommu=on iommu=pt iomem=relaxed"]

    def gpu_options(self):
        """Each GPU gets a root bus of its own, for its PCI address. It reaches the guest's memory through a memfd."""
        options = ["-chardev", f"socket,id=emulator,path={self.directory}/control",
                   "-device", "virtserialport,chardev=emulator,name=emulator"]
        for bus in self.machine.gpus:
            device = {"driver": "vfio-user-pci", "bus": f"root{bus}", "addr": "0", "x-msg-timeout": BOOT_TIMEOUT * 1000,
                      "socket": {"type": "unix", "path": f"{self.directory}/gpu-{bus:02x}"}}
            if self.machine.iommu:
                options += ["-device", f"pxb-pcie,id=host{bus},bus=pcie.0,bus_nr={bus - 1}",
                            "-device", f"pcie-root-port,id=root{bus},bus=host{bus},chassis={bus}"]
            else:
                options += ["-device", f"pxb,id=root{bus},bus=pci.0,bus_nr={bus - 1}"]
            options += ["-device", json.dumps(device)]
        return options

    def start(self, disks, interactive):
        command = [*DIES_WITH_US, self.qemu_program, "-accel", self.accelerator, "-cpu", CPUS[self.accelerator],
                   "-smp", os.environ.get("GPUVALET_CPUS", "2" if self.accelerator == "kvm" else "1"),
                   "-m", MEMORY, "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot",
                   "-kernel", self.kernel / "vmlinux", "-initrd", self.directory / "initramfs",
                   *self.board_options(), "-serial", f"file:{self.console}",
                   "-device", f"virtio-serial-pci,bus={self.machine.main_bus}", *self.gpu_options()]
        if self.cluster:
            command += self.cluster.qemu_options()
        for number, disk in enumerate(disks):
            command += ["-drive", f"file={str(disk).replace(',', ',,')},format=raw,if=none,id=disk{number},snapshot=on",
                        "-device", f"virtio-blk-pci,drive=disk{number},bus={self.machine.main_bus}"]
        pipes = {name: os.pipe() for name in ("stdout", "stderr", "status")}
        for name, (_, end) in pipes.items():
            command += ["-chardev", f"file,id={name},path=/dev/fd/{end}",
                        "-device", f"virtserialport,chardev={name},name={name}"]
        if interactive:
            command += ["-chardev", "stdio,id=shell,signal=off", "-device", "virtconsole,chardev=shell"]
        self.qemu = subprocess.Popen(command, stdin=None if interactive else subprocess.DEVNULL,
                                     pass_fds=[end for _, end in pipes.values()])
        for _, end in pipes.values():
            os.close(end)
        return {name: open(end, "rb") for name, (end, _) in pipes.items()}

    def fail(self, what):
        lines = self.console.read_text(errors="replace").splitlines() if self.console.exists() else []
        first = next((i for i, line in enumerate(lines) if KERNEL_TROUBLE.search(line)), max(len(lines) - 60, 0))
        others = [line for line in lines[first + 40:] if KERNEL_TROUBLE.search(line)][:10]
        log = (self.directory / "emulator.log").read_text().splitlines()
        raise Failure("\n".join([f"{what} Its console:", *lines[max(first - 3, 0):first + (40 if others else 80)], *others,
                                 f"The end of the emulator's log (its status is {self.emulator.poll()}):", *log[-20:]]),
                      os.EX_SOFTWARE)

    def limit(self, seconds):
        """Ends the guest after that long, in place of any earlier limit. None is no limit."""
        if self.watchdog:
            self.watchdog.cancel()
        self.watchdog = seconds and threading.Timer(seconds, self.qemu.kill)
        if self.watchdog:
            self.watchdog.start()

    def __enter__(self):
        self.watchdog = None
        try:
            self.limit(BOOT_TIMEOUT)
            if not self.status.readline():
                self.fail("The guest did not boot.")
            self.limit(self.timeout)
        except BaseException:
            self.__exit__()
            raise
        return self

    def wait(self):
        """Returns the script's exit status."""
        status = self.status.readline()
        self.limit(10)
        self.qemu.wait()
        for thread in self.relays:
            thread.join()
        if KERNEL_TROUBLE.search(self.console.read_text(errors="replace")):
            self.fail("The guest's kernel reported a bug.")
        if not status:
            self.fail("The guest stopped, or ran out of time, before its script ended.")
        return int(status)

    def __exit__(self, *_):
        self.limit(None)
        for process in self.qemu, self.emulator:
            process.kill()
            process.wait()
        if keep := os.environ.get("GPUVALET_LOGS"):
            for log in filter(pathlib.Path.exists, (self.console, self.directory / "emulator.log")):
                shutil.copy(log, keep)
        if self.cluster:
            self.cluster.close()
        self.turn.close()
        self.scratch.cleanup()


def main():
    parser = argparse.ArgumentParser(prog="./dev guest", description=__doc__.partition(": ")[2])
    parser.add_argument("--machine", choices=MACHINES, default="mi300x", help="which GPUs it has")
    parser.add_argument("--kernel", choices=KERNELS, help="which of Debian's kernels it boots")
    parser.add_argument("--copy", metavar="DIR", type=pathlib.Path, help="put a copy of DIR at /mnt/in")
    parser.add_argument("--volume", action="append", default=[], help="put that test volume at /mnt/VOLUME",
                        choices=sorted(script.stem for script in HERE.glob("volumes/*.sh")))
    parser.add_argument("--bare", action="store_true", help="leave gpuvalet uninstalled")
    parser.add_argument("script", metavar="SCRIPT", nargs="?", type=argparse.FileType("rb"),
                        help="a file to run as root; without it, a shell, or standard input if that is no terminal")
    arguments = parser.parse_args()
    if arguments.copy and not arguments.copy.is_dir():
        parser.error(f"--copy needs a directory, and {arguments.copy} is none")
    source = arguments.script or (None if sys.stdin.isatty() else sys.stdin.buffer)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        volumes = {name: volume(name) for name in arguments.volume}
        if arguments.copy:
            volumes["in"] = arguments.copy.resolve()
        with Guest(arguments.machine, arguments.kernel, source and source.read(), arguments.bare, volumes) as guest:
            return guest.wait()
    except (Failure, subprocess.CalledProcessError) as error:
        print(f"dev: {error}", file=sys.stderr)
        return os.EX_SOFTWARE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
