"""Memory that the CPU and a GPU share: what `doctor` and `run` say of XNACK, and the allocator of `run --align-2m`."""

import ctypes.util
import json
import os
import pathlib
import random
import sys

from tests.native import harness
from tests.support import paths

PROBE = paths.built("allocator-probe")
ALIGNER = paths.built("libgpuvalet-align.so")
RDNA3, MI100, MI200, RENOIR = (11, 0, 0), (9, 4, 1), (9, 4, 2), (9, 3, 0)
SHOW = ["--", "sh", "-c", "echo $GPUVALET_GPUS ${HSA_XNACK-unset}"]

# Prints, for each size, whether malloc gave whole huge pages.
IS_BLOCK = """
import ctypes, sys
c = ctypes.CDLL(None)
c.malloc.restype, c.malloc_usable_size.restype = ctypes.c_void_p, ctypes.c_size_t
def is_block(address):
    return address % 2**21 == 0 and c.malloc_usable_size(ctypes.c_void_p(address)) % 2**21 == 0
print(*(int(is_block(c.malloc(int(size)))) for size in sys.argv[1:]))
"""


class SharedMemory(harness.DaemonTest):
    def findings(self, root, gpu=0):
        report = json.loads(self.gpuvalet("doctor", "--json", "--root", pathlib.Path(root)).stdout)
        return {each["check"]: f"{each['severity']}: {each['text']} / {each['remedy']}"
                for each in report["gpus"][gpu]["findings"]}

    def test_doctor_on_recorded_machines(self):
        for name, verdict in (("mi300x-cpx", "^ok"), ("mi210", "^ok"), ("phoenix", "^note.*XNACK on RDNA"),
                              ("rx7900xtx", "^note.*cannot")):
            with self.subTest(name):
                self.assertRegex(self.findings(self.recording(name))["malloc"], verdict)

    def test_doctor_follows_the_driver_s_rules(self):
        for options, noretry, verdict in (
                ({}, 1, "^ok"),
                ({"svm": False}, -1, "^note.*no SVM.*CONFIG_HSA_AMD_SVM"),
                ({"gc": MI200}, 1, "^ok"),
                ({"gc": MI100}, -1, "^note.*unless.*noretry=0"),
                ({"gc": MI100}, 0, "^ok"),
                ({"gc": RENOIR}, -1, "^ok"),
                ({"gc": RENOIR}, 1, "^note.*noretry is set"),
                ({"gc": (12, 1, 0)}, 0, "^ok"),
                ({"gc": (12, 1, 0)}, 1, "^note.*noretry is set"),
                ({"gc": (12, 1, 0)}, -1, "^ok"),  # the trees' chips are of revision 1
                ({"gc": RDNA3}, 0, "^note.*RDNA")):
            with self.subTest(options, noretry=noretry):
                tree = self.tree(1, **options)
                tree.write("sys/module/amdgpu/parameters", noretry=noretry)
                self.assertRegex(self.findings(tree)["malloc"], verdict)
        tree = self.tree(1, gc=MI200)
        tree.write(f"sys/bus/pci/devices/{tree.gpus[0]}", device="0x7410")
        self.assertRegex(self.findings(tree)["malloc"], "^note.*virtual function")

    def test_doctor_on_paging_and_huge_pages(self):
        tree = self.tree(1)
        self.assertRegex(self.findings(tree)["hugepages"], "^note.*CONFIG_TRANSPARENT_HUGEPAGE")
        tree.write("proc", cpuinfo="flags\t\t: fpu la57 rdpid")
        tree.write("sys/kernel/mm/transparent_hugepage", enabled="always madvise [never]")
        found = self.findings(tree)
        self.assertRegex(found["malloc"], "^ok")
        self.assertRegex(found["paging"], "^warning: 5-level.*no5lvl")
        self.assertRegex(found["hugepages"], "^note.*are off.*madvise")
        tree.write("proc", cpuinfo="flags\t\t: fpu rdpid")
        tree.write("sys/kernel/mm/transparent_hugepage", enabled="always [madvise] never")
        found = self.findings(tree)
        self.assertNotIn("paging", found)
        self.assertRegex(found["hugepages"], "^ok")

    def start_mixed(self):
        tree = self.tree(1, svm=False)
        tree.add_gpu()
        self.start_daemon(tree)

    def test_run_picks_a_capable_gpu_and_turns_xnack_on(self):
        self.start_mixed()
        self.assertEqual(self.gpuvalet("run", *SHOW).stdout, "0 unset\n")
        self.assertEqual(self.gpuvalet("run", "--shared-memory", *SHOW, env={"HSA_XNACK": "0"}).stdout, "1 1\n")
        for options in (["-g", "0"], ["-n", "2"]):
            refused = self.gpuvalet("run", "--shared-memory", *options, *SHOW, status=69)
            self.assertRegex(refused.stderr, "GPU 0 cannot use shared system memory.*no SVM")

    def test_the_wish_holds_inside_a_reservation(self):
        self.start_mixed()
        self.gpuvalet("reserve", "-n", "2")
        self.assertEqual(self.gpuvalet("run", "--shared-memory", *SHOW).stdout, "1 1\n")
        self.assertIn("no SVM", self.gpuvalet("run", "--shared-memory", "-g", "0", *SHOW, status=69).stderr)

    def test_the_wish_holds_in_line_across_a_restart(self):
        self.start_mixed()
        job = self.hold("-g", "1")
        waiter = self.spawn(["gpuvalet", "run", "--shared-memory", *SHOW])
        waiter.expect("place 1")
        self.restart_daemon()
        self.wait_status(lambda status: len(status["waiting"]) == 1 and status["gpus"][0]["state"] == "ready")
        job.finish()
        waiter.expect("^1 1$")

    def test_an_unfenced_gpu_without_xnack_spoils_it_for_the_others(self):
        tree = self.tree(1)
        tree.add_gpu(gc=RDNA3)
        self.assertRegex(self.findings(tree)["malloc"], "^ok")
        self.start_daemon(tree)
        self.assertRegex(self.findings(tree)["malloc"], f"^note.*also open GPU 1.*Enforce=yes.*{tree.gpus[1]}")
        self.assertIn("also open GPU 1", self.gpuvalet("run", "--shared-memory", *SHOW, status=69).stderr)


class Align(harness.DaemonTest):
    def setUp(self):
        super().setUp()
        self.start_daemon()

    def aligned(self, *command, option="--align-2m", **options):
        return self.gpuvalet("run", option, "--", *command, **options).stdout

    def test_every_entry_point(self):
        self.aligned(PROBE, "entry-points")
        self.assertIn("is_block", self.execute([PROBE, "entry-points"], status=1).stderr)

    def test_resizing_keeps_the_contents(self):
        self.aligned(PROBE, "resizing")

    def test_what_cannot_be_had_fails_and_loses_nothing(self):
        self.aligned(PROBE, "failures")

    def test_threads_and_fork(self):
        self.aligned(PROBE, "threads-and-fork")

    def test_the_threshold(self):
        sizes = [2**16 - 1, 2**16, 2**21 - 1, 2**21, 2**23]
        for option, blocks in (("--align-2m", "0 0 0 1 1"), ("--align-2m=64K", "0 1 1 1 1"),
                               ("--align-2m=8M", "0 0 0 0 1"), ("--align-2m=0", "0 0 0 0 0")):
            self.assertEqual(self.aligned(sys.executable, "-c", IS_BLOCK, *sizes, option=option).strip(), blocks)
        off = {"LD_PRELOAD": str(ALIGNER), "GPUVALET_ALIGN_THRESHOLD": "0"}
        self.assertEqual(self.execute([sys.executable, "-c", IS_BLOCK, 2**23], env=off).stdout, "0\n")
        self.assertIn("--align-2m takes a size", self.gpuvalet("run", "--align-2m=big", "true", status=64).stderr)

    def test_blocks_ask_for_huge_pages(self):
        if not os.path.exists("/sys/kernel/mm/transparent_hugepage"):
            self.skipTest("this kernel has no transparent huge pages")
        script = IS_BLOCK + """
import re
start = c.malloc(2**22)
for low, high, flags in re.findall(r"(?ms)^(\\w+)-(\\w+) .*?^VmFlags:(.*?)$", open("/proc/self/smaps").read()):
    if int(low, 16) <= start < int(high, 16):
        print(flags)
"""
        self.assertIn("hg", self.aligned(sys.executable, "-c", script).split())

    def test_new_and_delete_go_through_it(self):
        script = IS_BLOCK + """
cxx = ctypes.CDLL("libstdc++.so.6")
for new, delete in (("_Znwm", "_ZdlPv"), ("_Znam", "_ZdaPv"), ("_ZnwmSt11align_val_t", "_ZdlPvSt11align_val_t")):
    address = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)((new, cxx))(3 << 20, 256)
    was_block = is_block(address)
    cxx[delete](ctypes.c_void_p(address), ctypes.c_size_t(256))
    print(was_block, c.msync(ctypes.c_void_p(address), 1, 1))
"""
        self.assertEqual(self.aligned(sys.executable, "-c", script).split(), ["True", "-1"] * 3)

    def test_stock_programs(self):
        script = ("import hashlib, subprocess; data = bytearray()\n"
                  "for i in range(40): data += bytes([i]) * 700001\n"
                  "print(hashlib.sha256(subprocess.check_output('cat', input=data)).hexdigest(), sum(list(range(10**6))))")
        self.assertEqual(self.aligned(sys.executable, "-c", script), self.execute([sys.executable, "-c", script]).stdout)
        numbers = random.Random(1).sample(range(10**9), 300000)
        unsorted = self.directory / "numbers"
        unsorted.write_text("".join(f"{number}\n" for number in numbers))
        self.assertTrue(self.aligned("sort", "-n", "--parallel=2", unsorted).split() == [*map(str, sorted(numbers))])

    def test_an_existing_preload_is_kept(self):
        for option, before, after in (("--align-2m", "libm.so.6", f"{ALIGNER}:libm.so.6"),
                                      ("--align-2m=0", "libm.so.6", "libm.so.6"), ("--align-2m", "", str(ALIGNER))):
            env = {"LD_PRELOAD": before, "ASAN_OPTIONS": "verify_asan_link_order=0"}
            self.assertEqual(self.aligned("printenv", "LD_PRELOAD", option=option, env=env).strip(), after)

    def test_another_preloaded_allocator_keeps_the_small_allocations(self):
        jemalloc = ctypes.util.find_library("jemalloc") or self.skipTest("jemalloc is not installed")
        env = {"LD_PRELOAD": f"{ALIGNER}:{jemalloc}"}
        for check in ("resizing", "threads-and-fork"):
            self.execute([PROBE, check], env=env)
        # sallocx is jemalloc's own, and knows only jemalloc's memory.
        script = IS_BLOCK + "print(c.sallocx(ctypes.c_void_p(c.malloc(100)), 0))"
        self.assertEqual(self.execute([sys.executable, "-c", script, 3 << 20], env=env).stdout.split(), ["1", "112"])
