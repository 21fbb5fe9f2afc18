"""Rules for whole cgroups: those that root exempts by id, and the paths in Service= and Exempt=."""

import os
import pathlib

from tests.guest.gate import test_gate
from tests.support.guest.tenants import GPU1

CGROUPS = pathlib.Path("/sys/fs/cgroup")
EXEMPT = """
import ctypes, sys
ids = [int(word) for word in sys.argv[1:]]
sys.exit(-ctypes.CDLL("libgpuvalet.so.0").gpuvalet_exempt_cgroups((ctypes.c_uint64 * 64)(*ids), ctypes.c_size_t(len(ids))))
"""


class CgroupTest(test_gate.GateTest):
    def cgroup(self, path):
        """Makes it for this case, and gives the start of a command that runs in it."""
        directory = CGROUPS / path
        for each in [*reversed(directory.parents), directory]:
            if not each.exists():
                each.mkdir()
                self.addCleanup(each.rmdir)
        return ["sh", "-c", f'echo 0 >{directory}/cgroup.procs && exec "$@"', "sh"]


class ById(CgroupTest):
    def exempt(self, *ids):
        self.execute(["python3", "-c", EXEMPT, *ids])

    def test_all_below_is_exempt_until_the_set_is_replaced(self):
        agent, other = ([*self.cgroup(f"pods/{pod}/box"), *test_gate.CONTAINER] for pod in ("agent", "other"))
        everything = ["/dev/kfd", *self.nodes]
        self.addCleanup(self.exempt)
        self.exempt((CGROUPS / "pods/agent").stat().st_ino, 1 << 30)
        self.assertEqual((self.opened(agent), self.opened(other)), (everything, []))
        self.assertEqual(self.opened([*agent, "gpuvalet", "run", "-g", "1", "--"]), ["/dev/kfd", self.nodes[1]])
        report = " ".join(self.gpuvalet("doctor", "-v", status=None).stdout.split())
        self.assertEqual((report.count("is exempt, as"), "/sys/fs/cgroup/pods/agent" in report), (1, True))

        monitor = self.spawn([*agent, "sh", "-c", 'exec 3<>"$0"; echo open; cat', self.nodes[0]])
        monitor.expect("open")
        self.gpuvalet("reload")
        self.restart()
        self.assertEqual(self.opened(agent), everything)
        self.gpuvalet("run", "-g", "0", "--wait", "0", "--", "true", user="tenant1")
        self.wait_state(0, "ready")
        self.assertEqual(monitor.finish(), os.EX_OK)

        self.exempt((CGROUPS / "pods/other").stat().st_ino)
        self.assertEqual((self.opened(agent), self.opened(other)), ([], everything))


class ByPath(CgroupTest):
    machines = ("mi300x", "mi300x@newest")

    def test_a_path_counts_from_the_root_and_only_where_root_chose_its_names(self):
        self.reconfigure(f"[Daemon]\nExempt=root /watch/all /lent/all /shared/all\n[GPU {GPU1}]\nService=/boxes/101\n")
        self.wait_status(lambda now: [lease["state"] for lease in now["gpus"][1]["leases"]] == ["active"])
        everything, leased = ["/dev/kfd", *self.nodes], ["/dev/kfd", self.nodes[1]]
        expected = {"boxes/101/ns/init.scope": leased, "boxes/1010": [], "boxes/102/boxes/101": [], "watch/all": everything,
                    "watch/all/" + "x" * 200: everything, "watch/" + "all" * 60: [], "lent/all": [], "shared/all": []}
        commands = {path: [*self.cgroup(path), "setpriv", "--reuid=800000"] for path in expected}
        os.chown(CGROUPS / "lent", 1001, 0)
        os.chmod(CGROUPS / "shared", 0o775)
        self.assertEqual({path: self.opened(command) for path, command in commands.items()}, expected)

        monitor = self.spawn([*commands["watch/all"], "sh", "-c", 'exec 3<>"$0"; echo open; cat', self.nodes[0]])
        monitor.expect("open")
        self.gpuvalet("run", "-g", "0", "--wait", "0", "--", "true", user="tenant1")
        self.assertEqual(monitor.finish(), os.EX_OK)
