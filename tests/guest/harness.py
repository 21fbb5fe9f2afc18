"""The base of the guest tests, which run as root inside the guest. testkit.TestCase has the rest of its methods."""

import contextlib
import ctypes
import errno
import json
import os
import pathlib
import pwd
import select
import shutil
import signal
import time

from tests.support import testkit
from tests.support.guest import gpu_log
from tests.support.testkit import TIMEOUT

CONFIG = pathlib.Path("/etc/gpuvalet/gpuvalet.conf")
STATE = pathlib.Path("/run/gpuvalet/state")
UNITS = ("gpuvalet.socket", "gpuvalet.service")
DRIVER = pathlib.Path("/sys/bus/pci/drivers/amdgpu")
BOTH_CHIPS_ON_BOTH_KERNELS = ("mi300x", "mi300x@newest", "workstation", "rdna3-new")
IN_OPEN, IN_CREATE, IN_DELETE = 0x20, 0x100, 0x200
UIDS = {"tenant1": 1001, "tenant2": 1002, "tenant3": 1003}
USERS_SIDE_BY_SIDE = "[Daemon]\nIgnoreGEMHandleFault=yes\n"  # on one GPU's partitions: each kernel here has that fault


def tenant_processes():
    for entry in os.scandir("/proc"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if entry.name.isdecimal():
                status = dict(line.split(":", 1) for line in pathlib.Path(entry, "status").read_text().splitlines())
                if int(status["Uid"].split()[0]) in UIDS.values() and "zombie" not in status["State"]:
                    yield int(entry.name)


def wait_exit(pid, timeout=TIMEOUT, send=None):
    """Waits for any process to exit, after sending it that signal."""
    with contextlib.suppress(ProcessLookupError), open(os.pidfd_open(pid)) as process:
        if send:
            signal.pidfd_send_signal(process.fileno(), send)
        if not select.select([process], [], [], timeout)[0]:
            raise AssertionError(f"Process {pid} did not exit")


def default_settings():
    """The sysfs files that a reset puts back, with their values. The partition mode is the one found at boot."""
    settings = {path: path.read_text() for path in DRIVER.glob("*/current_compute_partition")}
    for path in DRIVER.glob("*/enforce_isolation"):
        settings[path] = " ".join("0" for _ in path.read_text().split())
    return {**settings, **dict.fromkeys(DRIVER.glob("*/power_dpm_force_performance_level"), "auto")}


def reads_as(path, value):
    """After Linux 6.12, a sleeping GPU refuses a read of its power level, and wakes for a write."""
    try:
        return path.read_text().split() == value.split()
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return False


def write_once_free(path, text):
    """KFD stays busy for a moment after the last trace of a process has gone, and offers nothing to wait on."""
    deadline = time.monotonic() + TIMEOUT
    while True:
        try:
            return path.write_text(text)
        except OSError as error:
            if error.errno != errno.EBUSY or time.monotonic() > deadline:
                raise
            os.sched_yield()


def reset_file(pci):
    minor = next((DRIVER / pci).glob("drm/card*")).name.removeprefix("card")  # Linux 6.1 has it under no other
    return pathlib.Path(f"/sys/kernel/debug/dri/{minor}/amdgpu_gpu_recover")


def render_node(unit):
    return f"/dev/dri/renderD{unit['render_minor']}"


class GuestTest(testkit.TestCase):
    """Each case starts with the default configuration, no fault, no lease and every GPU as it was after boot."""

    machines = ("mi300x",)  # the class runs on each; "mi300x@newest" names a kernel too
    daemon = True  # False: the daemon is stopped and the gate removed, for tests of the driver alone
    bare = False  # True: a guest of its own, with gpuvalet not installed
    volumes = ()  # each NAME is machine/volumes/NAME.sh's directory, at /mnt/NAME

    # What the cases of one boot hand on to each other.
    _running = True
    _spoiled = False
    _driver_spoiled = False
    _baseline = None
    _baseline_state = None
    _settings = None

    def setUp(self):
        self.machine = pathlib.Path("/opt/gpuvalet/machine").read_text()
        self.kernel = pathlib.Path("/opt/gpuvalet/kernel").read_text()
        self.began = time.time()
        self.log = gpu_log.shared()
        self.modes = {}
        GuestTest._settings = GuestTest._settings or default_settings()
        self.manages_daemon = not self.bare and shutil.which("gpuvalet")
        if self.manages_daemon:
            self.restore()
        self.began = time.time()
        self.log.forget()
        self.addCleanup(self.end_tenants)
        self.addCleanup(self.clear_faults)

    def tearDown(self):
        # A process that a fault blocks in the driver could not be killed.
        self.clear_faults()

    def refuse_writes(self, pci, name):
        """Makes each write to one of the GPU's sysfs files fail, even root's, until clear_faults()."""
        path = DRIVER / pci / name
        self.modes[path] = path.stat().st_mode
        path.chmod(self.modes[path] & 0o444)

    def clear_faults(self):
        self.log.clear_faults()
        while self.modes:
            os.chmod(*self.modes.popitem())

    def reset_gpu(self, pci):
        """Returns when the driver has finished, well or not."""
        reset_file(pci).read_text()

    def popen_options(self, user=None, env=None, **options):
        """`user` runs it under that account, with no login session; see login() for one."""
        if user:
            account = pwd.getpwnam(user)
            options = {"user": account.pw_uid, "group": account.pw_gid, "cwd": account.pw_dir,
                       "extra_groups": os.getgrouplist(user, account.pw_gid), **options}
            env = {"HOME": account.pw_dir, "USER": user, "LOGNAME": user, **(env or {})}
        return super().popen_options(env, **options)

    @staticmethod
    def login(user, script):
        """The command that runs a script through PAM, in a logind session."""
        return ["runuser", "--login", user, "--command", script]

    def start_user_manager(self, user):
        """Runs systemd --user for this case. Without lingering, logind stops it some seconds after an earlier logout."""
        unit = f"user@{pwd.getpwnam(user).pw_uid}.service"
        self.addCleanup(self.execute, f"systemctl mask user@.service && loginctl disable-linger {user} && systemctl stop {unit}")
        self.execute(f"systemctl unmask user@.service && loginctl enable-linger {user} && systemctl start {unit}")

    def can_open(self, path, user):
        """Whether that user's new process opens the node. Any refusal but the gate's EPERM fails the case."""
        done = self.execute(["sh", "-c", 'exec 3<>"$0"', path], user=user, status=None)
        if done.returncode:
            self.assertIn("Operation not permitted", done.stderr)
        return done.returncode == 0

    def systemctl(self, *arguments, **options):
        return self.execute(["systemctl", *arguments], **options)

    def daemon_pid(self):
        return int(self.systemctl("show", "--value", "--property=MainPID", "gpuvalet.service").stdout)

    def restart(self):
        self.systemctl("reset-failed", *UNITS, status=None)  # or systemd's start limit would count all the cases
        self.systemctl("restart", "gpuvalet.service")

    def configure(self, text, apply="restart"):
        """Writes the configuration file. `apply` is "restart", "reload" or None."""
        self.spoil()
        CONFIG.parent.mkdir(exist_ok=True)
        CONFIG.write_bytes(text.encode())
        if apply == "restart":
            self.restart()
        elif apply:
            self.systemctl(apply, "gpuvalet.service")

    def reconfigure(self, text):
        """Reloads with that configuration, or with None the default, as again after the case. It needs no reset."""
        if text is None:
            CONFIG.unlink(missing_ok=True)
        else:
            self.addCleanup(self.reconfigure, None)
            CONFIG.parent.mkdir(exist_ok=True)
            CONFIG.write_text(text)
        self.gpuvalet("reload")

    def journal_command(self, *arguments):
        return ["journalctl", "--unit=gpuvalet*", f"--since=@{self.began:.6f}", "--all", "--no-tail", *arguments]

    def journal(self):
        """The daemon's entries since this case began, as dictionaries of fields."""
        self.execute(["journalctl", "--sync"])
        return [json.loads(line) for line in self.execute(self.journal_command("--output=json")).stdout.splitlines()]

    def watch(self, directory, mask):
        """Returns a function that waits for the next inotify event there."""
        libc = ctypes.CDLL(None)
        events = libc.inotify_init1(os.O_CLOEXEC)
        self.addCleanup(os.close, events)
        self.assertGreater(libc.inotify_add_watch(events, directory.encode(), mask), 0)

        def wait():
            self.assertTrue(select.select([events], [], [], TIMEOUT)[0], f"Nothing happened in {directory}")
            os.read(events, 4096)
        return wait

    def wait_journal(self, pattern):
        return self.spawn(self.journal_command("--output=cat", "--follow")).expect(pattern)

    def diagnostics(self):
        self.spoil(driver=True)
        journal = self.execute(self.journal_command("--output=short-monotonic"), status=None).stdout.splitlines()
        return "\n".join(["--- the daemon's journal", *journal[-60:], "--- the GPUs' log", self.log.tail(25),
                          "--- the kernel's log", *self.execute(["dmesg"]).stdout.splitlines()[-15:]])

    def spoil(self, driver=False):
        """Asks for a full reset before the next case, which with `driver` also reloads the driver. Call it when
        changing what status does not show."""
        GuestTest._spoiled = True
        GuestTest._driver_spoiled |= driver

    def end_tenants(self):
        while pids := list(tenant_processes()):
            for pid in pids:
                wait_exit(pid, send=signal.SIGKILL)

    def stop_daemon(self):
        """Stops it and removes the gate and all its state, as if it had never run."""
        GuestTest._running = False
        # udev's program writes there when it hears that the driver has gone.
        self.execute("systemctl stop 'gpuvalet*' && gpuvaletd --disarm && udevadm settle && "
                     "rm -rf /run/gpuvalet /var/lib/gpuvalet/*")

    def start_daemon(self):
        GuestTest._running = True
        self.execute(f"systemctl reset-failed; systemctl start {' '.join(UNITS)}")

    def unload_driver(self):
        self.log.mark()
        self.log.trace.leave_driver()
        self.execute(["modprobe", "-r", "amdgpu"])

    def load_driver(self, *parameters):
        self.execute(f"modprobe amdgpu {' '.join(parameters)} && udevadm settle")
        self.log.trace.forget_places()
        self.log.trace.follow_driver()

    def start_over_as_at_boot(self):
        """Leaves no daemon, and GPUs that udev has seen arrive, which alone count as unused."""
        cards = [path.resolve() for path in DRIVER.glob("0000:*")]
        self.spoil()
        self.systemctl("stop", "gpuvalet*")
        self.unload_driver()
        for card in cards:
            (card / "remove").write_text("1")
        self.stop_daemon()
        self.execute("echo 1 >/sys/bus/pci/rescan")
        self.load_driver()

    def reload_driver(self, *parameters):
        self.unload_driver()
        self.load_driver(*parameters)

    def reset(self, config=None, start=True, driver=False):
        """The full reset: a new daemon with no state and that configuration. It takes seconds. With `driver` the
        driver is new too, as after a reboot, which takes more."""
        driver |= GuestTest._driver_spoiled
        self.clear_faults()
        self.end_tenants()
        if driver:  # with the driver gone first, disarming has no nodes for udev to go through
            self.systemctl("stop", "gpuvalet*")
            self.unload_driver()
        self.stop_daemon()
        CONFIG.unlink(missing_ok=True)
        if driver:
            self.load_driver()
        for path, value in GuestTest._settings.items():
            if not reads_as(path, value):
                write_once_free(path, value)
        GuestTest._spoiled = GuestTest._driver_spoiled = False
        if config is not None:
            self.configure(config, apply=None)
        if start:
            self.start_daemon()

    def settled(self):
        """What the cheap reset compares, once the hand-overs under way have ended."""
        def summary(status):
            return [status["waiting"], *([unit[key] for key in ("id", "mode", "state", "leases", "render_minor")]
                                         for unit in status["gpus"])]

        def at_rest(status):
            return not any(unit["state"] in ("draining", "cleaning") for unit in status["gpus"])

        return summary(self.wait_status(at_rest))

    def restore(self):
        if not self.daemon:
            if GuestTest._running or GuestTest._spoiled:
                self.reset(start=False)
            return
        if GuestTest._running and not GuestTest._spoiled:
            with contextlib.suppress(AssertionError):
                state = self.settled()
                if not GuestTest._baseline:
                    self.take_baseline(state)
                if state == GuestTest._baseline:
                    return
        # The stored state says that cleaning was verified, which saves a canary on each GPU.
        if GuestTest._baseline_state and not GuestTest._driver_spoiled:
            self.reset(start=False)
            STATE.parent.mkdir()
            STATE.write_bytes(GuestTest._baseline_state)
            STATE.chmod(0o600)
            self.start_daemon()
            if (state := self.settled()) == GuestTest._baseline:
                return self.take_baseline(state)
        self.reset()
        self.take_baseline(self.settled())

    def take_baseline(self, state):
        GuestTest._baseline, GuestTest._baseline_state = state, STATE.read_bytes()
