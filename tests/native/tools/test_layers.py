"""The layer lint passes a small product that keeps the rules, and names each way of breaking them."""

import json
import pathlib
import subprocess
import tempfile
import unittest

from tests.tools import layers

LAYERS = """
common/base
daemon/policy/transition
daemon/tasks    daemon/policy/*
daemon/loop     daemon/tasks +event
daemon          daemon/*
"""
FILES = {
    "common/base/wait.c": "void wait_long(void) {}",
    "daemon/policy/transition/lease.c": "#include <stdint.h>\nvoid device(void); void lease(void) { device(); }",
    "daemon/policy/transition/device.c": "void lease(void); void device(void) { lease(); }",
    "daemon/policy/transition/lease.h": "",
    "daemon/tasks/task.c": '#include "daemon/policy/transition/lease.h"\n'
                           "void wait_long(void); void task(void) { wait_long(); }",
    "daemon/loop/loop.h": "",
    "daemon/loop/loop.c": '#include "daemon/loop/loop.h"\nvoid event_add(void); void loop(void) { event_add(); }',
    "daemon/main.c": "void loop(void); int main(void) { loop(); }",
}


def calling(function, caller="extra"):
    return f"void {function}(void); void {caller}(void) {{ {function}(); }}"


class Layers(unittest.TestCase):
    def violations(self, files, table=LAYERS, may_stall=("wait_long", "getpwnam"), exceptions=None):
        top = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        build, files = top / "build", {**FILES, **files}
        build.mkdir()
        for name, text in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(text + "\n")
        commands = [{"file": f"../{name}", "output": f"{pathlib.Path(name).stem}.o"} for name in files
                    if name.endswith(".c") and not name.startswith("tests/")]
        (build / "compile_commands.json").write_text(json.dumps(commands))
        subprocess.run(["cc", "-c", "-w", "-I..", *(command["file"] for command in commands)], cwd=build, check=True)
        return layers.violations(top, build, build / "main.o", table, set(may_stall), exceptions or {})

    def assert_caught(self, words, files=None, **options):
        self.assertIn(words, "\n".join(self.violations(files or {}, **options)))

    def test_a_product_that_keeps_the_rules_passes(self):
        self.assertEqual(self.violations({}), [])

    def test_the_table_and_the_folders_must_agree(self):
        self.assert_caught("daemon/new/ is not in LAYERS", {"daemon/new/new.h": ""})
        self.assert_caught("daemon/gone/ is in LAYERS", table=LAYERS + "daemon/gone")
        with self.assertRaisesRegex(ValueError, "no folder listed before it"):
            layers.parse("daemon/tasks daemon/loop\ndaemon/loop")

    def test_a_use_of_a_folder_that_is_not_below(self):
        self.assert_caught("daemon/tasks/ may not use daemon/loop", {"daemon/tasks/x.h": '#include "daemon/loop/loop.h"'})
        self.assert_caught("daemon/tasks/ may not use daemon/loop", {"daemon/tasks/x.h": '#include "../loop/loop.h"'})
        self.assert_caught("daemon/tasks/ may not use daemon/loop (loop)", {"daemon/tasks/x.c": calling("loop")})

    def test_libgpuvalet_is_reached_by_its_public_functions_alone(self):
        table = LAYERS + "client/lib/include\nclient/lib\nclient/cli client/lib/include"
        library = {"client/lib/include/gpuvalet.h": "", "client/lib/lib.c": "void gpuvalet_a(void) {} void inner(void) {}"}
        self.assertEqual(self.violations({**library, "client/cli/x.c": calling("gpuvalet_a")}, table), [])
        self.assert_caught("may not use client/lib (inner)", {**library, "client/cli/x.c": calling("inner")}, table=table)

    def test_a_library_that_is_not_allowed(self):
        self.assert_caught("may not use +event (event2/event.h)", {"daemon/tasks/x.h": "#include <event2/event.h>"})
        self.assert_caught("may not use +event (event_add)", {"daemon/tasks/x.c": calling("event_add")})

    def test_a_cycle_between_files(self):
        self.assert_caught("a cycle: daemon/loop/a.[ch] -> daemon/loop/b.[ch] -> daemon/loop/a.[ch]",
                           {"daemon/loop/a.c": calling("b"), "daemon/loop/a.h": "",
                            "daemon/loop/b.c": '#include "daemon/loop/a.h"\nvoid b(void) {}'})

    def test_a_cycle_between_folders_whose_subfolders_have_none(self):
        self.assert_caught("a cycle: client -> daemon -> client",
                           {"client/low/a.c": "void a(void) {}", "daemon/middle/b.c": calling("a", "b"),
                            "client/high/c.c": calling("b")},
                           table=LAYERS + "client/low\ndaemon/middle client/low\nclient/high daemon/middle")

    def test_a_crowded_folder(self):
        files = {f"tests/unit/{number}.c": "" for number in range(20)}
        self.assertEqual(self.violations(files), [])
        self.assert_caught("tests/unit/ has 21 .c files", {**files, "tests/unit/more.c": ""})

    def test_a_system_header_in_the_policy(self):
        self.assert_caught("may not include time.h", {"daemon/policy/transition/x.h": "#include <time.h>"})

    def test_a_task_that_calls_the_policy(self):
        self.assert_caught("a task may not call the policy (lease)", {"daemon/tasks/x.c": calling("lease")})

    def test_a_thread_in_the_daemon(self):
        self.assert_caught("may have no thread", {"daemon/main.c": calling("pthread_create")})

    def test_a_call_that_can_stall_the_loop(self):
        for function in "wait_long", "getpwnam":
            self.assert_caught(f"daemon/loop/x.c: {function} can stall", {"daemon/loop/x.c": calling(function)})
        excepted = {("daemon/loop/x.c", "wait_long"): "a reason"}
        self.assertEqual(self.violations({"daemon/loop/x.c": calling("wait_long")}, exceptions=excepted), [])
        self.assert_caught("does not call wait_long", exceptions=excepted)
        self.assert_caught("renamed is in MAY_STALL, but nothing defines it", may_stall=["renamed"])
