"""The device nodes' modes and seat tags, the units, and services' leases."""

import grp
import os
import pathlib
import re
import stat

from tests.guest import harness
from tests.support import testkit

CLOSED = ("root", 0o600)

# Asks logind for each card as a compositor does: on one connection, as the controller of a session on seat0.
COMPOSITOR = """
import ctypes, os, sys
systemd = ctypes.CDLL("libsystemd.so.0")
bus = ctypes.c_void_p()
assert systemd.sd_bus_open_system(ctypes.byref(bus)) >= 0
def call(method, *arguments):
    return systemd.sd_bus_call_method(bus, b"org.freedesktop.login1", b"/org/freedesktop/login1/session/self",
                                      b"org.freedesktop.login1.Session", method, None, None, *arguments)
assert call(b"TakeControl", b"b", 0) >= 0
for path in sys.argv[1:]:
    device = os.stat(path).st_rdev
    if call(b"TakeDevice", b"uu", os.major(device), os.minor(device)) >= 0:
        print(path)
"""


def node_of(pci, pattern):
    return f"/dev/dri/{next(pathlib.Path('/sys/bus/pci/devices', pci, 'drm').glob(pattern)).name}"


def card(pci):
    return node_of(pci, "card*")


def render(pci):
    return node_of(pci, "renderD*")


def access(path):
    status = os.stat(path)
    return grp.getgrgid(status.st_gid).gr_name, stat.S_IMODE(status.st_mode)


def has_acl(path):
    return "system.posix_acl_access" in os.listxattr(path)


class NodesTest(harness.GuestTest):
    def tags(self, path):
        found = re.search(r"^CURRENT_TAGS=:(.*):$", self.execute(["udevadm", "info", "-q", "property", path]).stdout, re.M)
        return set(found[1].split(":")) & {"seat", "master-of-seat", "uaccess"} if found else set()

    def retrigger(self, action):
        self.execute(["udevadm", "trigger", "--settle", f"--action={action}", "-s", "drm", "-s", "kfd"])

    def rebind(self, pci):
        self.execute(f"cd /sys/bus/pci/drivers/amdgpu && echo {pci} >unbind && echo {pci} >bind && udevadm settle")

    def assert_closed(self, path):
        self.assertEqual((access(path), has_acl(path), self.tags(path)), (CLOSED, False, set()), path)

    def disarm(self):
        self.spoil()
        self.execute("systemctl stop gpuvalet.socket gpuvalet.service && gpuvaletd --disarm")


class Workstation(NodesTest):
    machines = ("workstation",)
    DISPLAY, MANAGED, OTHER = "0000:03:00.0", "0000:26:00.0", "0000:43:00.0"

    def assert_stock(self, pci):
        self.assertEqual((access(card(pci)), access(render(pci))), (("video", 0o660), ("render", 0o660)))
        self.assertEqual(self.tags(card(pci)), {"seat", "master-of-seat", "uaccess"})

    def assert_armed(self):
        self.assert_closed(card(self.MANAGED))
        for path in render(self.MANAGED), render(self.DISPLAY), "/dev/kfd":
            self.assertEqual(access(path)[1], 0o666, path)
        self.assertEqual((has_acl(render(self.MANAGED)), self.tags(render(self.MANAGED))), (False, set()))
        self.assertEqual(access(card(self.DISPLAY)), ("video", 0o660))
        self.assertEqual(self.tags(card(self.DISPLAY)), {"seat", "master-of-seat", "uaccess"})

    def cards_from_logind(self):
        """Which cards a compositor gets."""
        cards = [card(self.DISPLAY), card(self.MANAGED)]
        session = ["-p", "PAMName=runuser-l", "--uid=tenant1", "-E", "XDG_SEAT=seat0", "-E", "XDG_VTNR=1"]
        return self.execute(["systemd-run", "--quiet", "--pipe", "--collect", *session, "python3", "-", *cards],
                            input=COMPOSITOR).stdout.split()

    @testkit.slow
    def test_the_modes_hold_through_a_retrigger_and_a_stop(self):
        self.assert_armed()
        self.systemctl("stop", *harness.UNITS)
        self.addCleanup(self.start_daemon)
        for action in "change", "add":
            self.retrigger(action)
            self.assert_armed()
        self.assertFalse(self.can_open(render(self.MANAGED), "tenant1"))
        self.assertTrue(self.can_open(render(self.DISPLAY), "tenant1"))

    @testkit.slow
    def test_disarming_gives_back_what_starting_takes_from_a_seat(self):
        self.disarm()
        self.retrigger("change")
        self.assert_stock(self.MANAGED)
        self.assert_stock(self.DISPLAY)
        self.assertEqual(access("/dev/kfd"), ("render", 0o660))
        self.assertEqual(self.cards_from_logind(), [card(self.DISPLAY), card(self.MANAGED)])

        self.execute(["setfacl", "-m", "u:tenant1:rw", card(self.MANAGED), render(self.MANAGED)])
        self.start_daemon()
        self.assert_armed()
        self.assertEqual(self.cards_from_logind(), [card(self.DISPLAY)])

    def test_an_ignored_gpu_and_enforce_no_are_stock(self):
        self.configure(f"[GPU {self.OTHER}]\nMode=ignore\n")
        self.assert_stock(self.OTHER)
        self.assert_armed()
        self.configure("[Daemon]\nEnforce=no\n")
        self.assert_stock(self.MANAGED)
        self.assertEqual(access("/dev/kfd"), ("render", 0o660))

    @testkit.slow
    def test_nodes_are_closed_until_the_gate_covers_them(self):
        self.spoil()
        self.reset(start=False, driver=True)
        for broken in False, True:
            if broken:
                self.configure("[Daemon]\nEnforce=no\nEnforce=yes\n", apply=None)
                self.retrigger("add")
                harness.CONFIG.unlink()
            self.assert_closed(card(self.MANAGED))
            self.assert_closed(render(self.MANAGED))
            self.assert_stock(self.DISPLAY)


class Rebound(NodesTest):
    machines = ("rdna3-new",)  # on Linux 6.12 an unbind locks KFD
    GPU0 = "0000:26:00.0"

    @testkit.slow
    def test_a_gpu_that_comes_back_is_closed_and_counts_as_used(self):
        self.start_over_as_at_boot()
        # Only a GPU that has been closed from the first counts as unused.
        self.rebind(self.GPU0)
        self.start_daemon()
        self.assertEqual([entry["GPUVALET_GPU"] for entry in self.journal() if "was cleaned" in entry["MESSAGE"]], ["0"])

        # A new device does not inherit the mode of the one that had its minor.
        before = render(self.GPU0)
        self.systemctl("stop", *harness.UNITS)
        self.rebind(self.GPU0)
        self.assertEqual(render(self.GPU0), before)
        self.assert_closed(before)
        self.start_daemon()
        self.assert_closed(card(self.GPU0))
        self.assertEqual((access(before)[1], has_acl(before), self.tags(before)), (0o666, False, set()))


class Accelerators(NodesTest):
    @testkit.slow
    def test_the_nodes_of_spare_partitions_are_covered_too(self):
        nodes = pathlib.Path("/dev/dri")
        self.assertEqual([access(path)[1] for path in nodes.glob("renderD*")], [0o666] * 16)
        self.assertEqual({access(path) for path in nodes.glob("card*")}, {CLOSED})

    @testkit.slow
    def test_a_user_wide_lease_is_ready_before_its_service_starts(self):
        unit = pathlib.Path("/run/systemd/system/inference.service")
        self.addCleanup(self.execute, f"systemctl stop {unit.name}; rm {unit} && systemctl daemon-reload")
        self.systemctl("stop", *harness.UNITS)
        self.configure(f"[GPU 0000:26:00.0]\nService={unit.name}\n", apply=None)
        node = render("0000:26:00.0")
        unit.write_text(f"[Service]\nUser=tenant3\nExecStartPre=sh -c ': <>{node}'\nExecStart=sleep infinity\n")
        self.systemctl("daemon-reload")
        self.systemctl("start", unit.name)
        self.assertEqual([lease["user"] for lease in self.unit(1)["leases"]], [unit.name])
        self.assertFalse(self.can_open(node, "tenant3"))

        running = self.systemctl("show", "--property=MainPID", unit.name).stdout
        self.restart()
        self.assertEqual(self.systemctl("show", "--property=MainPID", unit.name).stdout, running)
