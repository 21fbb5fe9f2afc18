"""The command line against the real daemon."""

import json
import os
import pathlib
import re
import signal
import socket
import time
import unicodedata

from tests.native import harness
from tests.support import paths, testkit
from tests.support.terminal import Terminal

HOSTILE = 'a\x1b[31mb\n"c" \\ \x9b2J \u202e d\u00e9\u6f22'
COMPLETIONS = paths.source("gpuvalet.bash").parent


def columns(line):
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in line)


class CliTest(harness.DaemonTest):
    def commands(self):
        return re.findall(r"^  ([a-z]+) ", self.gpuvalet("--help").stdout, re.M)

    def options(self, command):
        return re.findall(r"^  (?:-.,|   ) (--[a-z-]+)", self.gpuvalet(command, "--help").stdout, re.M)

    def refused(self, status, arguments, *texts, **options):
        done = self.gpuvalet(*arguments, status=status, **options)
        self.assertEqual(done.stdout, "")
        self.assertRegex(done.stderr, r"\Agpuvalet: .*\n\Z")
        for text in texts:
            self.assertIn(text, done.stderr)

    def assert_plain(self, text):
        self.assertNotRegex(text, "[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")

    def assert_fits(self, text):
        self.assertEqual([line for line in text.splitlines() if columns(line) > 80], [])

    def wait_ready(self):
        self.wait_status(lambda status: all(unit["state"] == "ready" for unit in status["gpus"]))

    def reserve(self, *arguments):
        return json.loads(self.gpuvalet("reserve", "--json", *arguments).stdout)["leases"][0]


class WithoutDaemon(CliTest):
    def test_help_fits_and_the_manual_has_every_command_and_option(self):
        manual = (paths.TOP / "man/gpuvalet.1").read_text().replace("\\-", "-")
        self.assertRegex(self.gpuvalet("--version").stdout, r"\Agpuvalet \d+\.\d+\.\d+\n\Z")
        self.assertIn("run", self.commands())
        for command in self.commands():
            with self.subTest(command):
                self.assert_fits(self.gpuvalet("help", command).stdout)
                self.assertRegex(manual, rf"(?m)^\.B[RI]? {command}\b")
                self.assertEqual([option for option in self.options(command) if option not in manual], [])

    def test_a_mistake_is_named_with_what_is_valid(self):
        for arguments, *texts in (
                ("stauts", "'stauts'", "status, run"),
                ("status --jason", "'--jason'", "--json"),
                ("status -x", "'-x'", "--follow"),
                ("status 1", "'1'"),
                ("status --json=yes", "takes no value"),
                ("release --for", "'--for'", "--force"),
                ("release --lease 1 0", "not both"),
                ("run", "needs a command"),
                ("run -n", "needs a value"),
                ("run -n 0 true", "'0'"),
                ("run -n -1 true", "'-1'"),
                ("run -n 99999999999 true", "at most"),
                ("run -n 1 -g 0 true", "only one"),
                ("run -g 0, true", "'0,'"),
                ("run --wait 5 true", "'5'", "90min"),
                ("run --for 0 true", "'0'"),
                ("run --min-vram lots true", "'lots'", "16G"),
                ("run --stable-power=max true", "'max'", "peak"),
                ("reserve soon", "'soon'"),
                ("extend", "duration"),
                ("extend soon", "'soon'"),
                ("clean", "needs a GPU"),
                ("revoke", "--lease"),
                ("isolation 0 maybe", "'maybe'", "on, auto or off"),
                ("isolation on", "needs a GPU"),
                ("\x1b[2J", "\\x1b[2J")):
            with self.subTest(arguments):
                self.refused(64, arguments.split(), *texts)

    def test_every_command_says_how_to_start_the_daemon(self):
        for arguments in ("", "status --follow", "top", "run true", "reserve", "extend 1h", "release", "env", "clean 0",
                          "drain 0", "resume 0", "revoke 0", "isolation 0 on", "reload"):
            with self.subTest(arguments):
                self.refused(69, arguments.split(), "sudo systemctl enable --now gpuvalet")

    def test_the_command_is_looked_up_before_the_wait(self):
        (self.directory / "plain").touch()
        self.refused(127, ["run", "no-such-program"], "no-such-program", "not found")
        self.refused(127, ["run", "./no-such-program"], "No such file")
        self.refused(127, ["run", "echo one two"], "leave out the quotes")
        (self.directory / "here").touch(0o755)
        self.assertIn("type ./here", self.execute(f"cd {self.directory} && gpuvalet run here", status=127).stderr)
        self.refused(126, ["run", self.directory], "directory")
        self.refused(126, ["run", "plain"], "Permission denied", env={"PATH": f"{self.directory}:{harness.PATH}"})


class Status(CliTest):
    def test_json_has_its_fields_and_types(self):
        tree = self.tree(1)
        tree.add_gpu(partitions=2)
        self.start_daemon(tree)
        job = self.hold("-g", "1.1", "--note", "training")
        self.spawn("gpuvalet run -g 1 true").expect("place 1")
        self.wait_state(0, "ready")
        status = self.status()
        whole, _, part = status["gpus"]
        self.assertEqual((status["version"], status["enforcing"]), (1, False))
        self.assertEqual([whole[key] for key in ("id", "partition", "mode", "state", "reason", "power", "leases")],
                         ["0", None, "managed", "ready", None, None, []])
        self.assertEqual([part[key] for key in ("id", "partition", "state")], ["1.1", 1, "leased"])
        self.assertIsInstance(part["render_minor"], int)
        self.assertIn(part["isolation"], ("on", "off"))
        lease, = part["leases"]
        self.assertEqual([lease[key] for key in ("kind", "uid", "pid", "note", "gpus", "expires_at")],
                         ["job", os.getuid(), job.job_pid, "training", ["1.1"], None])
        self.assertEqual(lease["user"], self.execute("id -un").stdout.strip())
        self.assertEqual([(waiting["place"], waiting["state"]) for waiting in status["waiting"]], [(1, "waiting")])

    def test_text_tells_who_has_what_and_who_waits(self):
        self.start_daemon()
        self.reserve("-g", "0", "--for", "2h", "--note", "notebook")
        self.hold("-g", "1")
        self.spawn("gpuvalet run -g 1 --note next true").expect("place 1")
        text = self.gpuvalet().stdout
        self.assert_fits(text)
        self.assert_plain(text)
        self.assertRegex(text, r"(?m)^0 +Instinct MI300X +\S+ +leased +\S+/192G")
        self.assertRegex(" ".join(text.split()), r'since [-\d :]+ \(.*?\), until .*? left\).*"notebook".* Waiting 1\. '
                                                 r'\S+ wants GPU 1.*"next"')

    def test_a_host_without_gpus_is_no_error(self):
        self.start_daemon(self.tree(0))
        self.assertEqual(self.status()["gpus"], [])
        self.assertIn("no AMD GPU", self.gpuvalet().stdout)
        self.assertIn("no AMD GPU", self.gpuvalet("top").stdout)
        self.refused(69, ["run", "true"])

    def test_63_partitions_fit_on_one_screen(self):
        self.start_daemon(self.recording("mi300x-cpx"))
        self.wait_ready()
        self.hold("-g", "1.3", "--note", "wide \u6f22\u5b57 " * 12)
        text = self.gpuvalet().stdout
        self.assertEqual(len(self.status()["gpus"]), 63)
        self.assert_fits(text)
        self.assertLessEqual(len(text.splitlines()), 24)
        self.assertEqual(re.findall(r"(?m)^1\S*", text), ["1.0-1.2", "1.3", "1.4-1.7"])
        self.assert_fits(self.gpuvalet("top").stdout)
        self.assertIn("Reserved GPUs 2.0-2.2,2.4,3.0-3.7 ", self.gpuvalet("reserve", "-g", "2.0-2.2,2.4,3").stdout)

    def test_hostile_text_stays_text(self):
        self.start_daemon()
        self.hold("-g", "0", "--note", HOSTILE)
        self.gpuvalet("drain", "1", "--reason", HOSTILE)
        self.spawn(["gpuvalet", "run", "-g", "0", "--note", HOSTILE, "true"]).expect("place 1")
        for arguments in (["status"], ["status", "--json"], ["top"]):
            self.assert_plain(self.gpuvalet(*arguments).stdout)
        self.assertIn(r"a\x1b[31mb\n", self.gpuvalet().stdout)
        self.assertEqual(self.unit(0)["leases"][0]["note"], HOSTILE)
        self.assertIn(HOSTILE, self.unit(1)["reason"])

    def test_stray_bytes_never_reach_the_output(self):
        self.start_daemon()
        stray = os.fsdecode(b"x\xff\xc0\x9b\xed\xa0\x80y")
        self.refused(64, ["run", "-g", stray, "true"], "x", "y")
        self.hold("-g", "0", "--note", stray)
        for command in ("gpuvalet status", "gpuvalet status --json"):
            process = self.spawn(command)
            self.assertEqual(process.finish(), 0)
            self.assertRegex(process.received.decode(errors="strict"), r'"x\S+y"')

    def test_colour_only_on_a_terminal(self):
        self.start_daemon()
        for env, coloured in (({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)):
            terminal = Terminal(self, ["gpuvalet"], env=env)
            terminal.expect("ISOLATION")
            self.assertEqual(terminal.finish(), 0)
            self.assertEqual("\x1b[" in terminal.process.output, coloured, env)

    def test_follow_carries_on_across_a_restart(self):
        self.start_daemon()
        follower = self.spawn("exec gpuvalet status --json --follow")
        self.assertEqual(len(json.loads(follower.read_line())["gpus"]), 2)
        self.stop_daemon(signal.SIGKILL)
        follower.expect("gone away")
        self.start_daemon()
        self.hold("--note", "afterwards")
        follower.expect("afterwards")

    def test_lost_output_is_an_error(self):
        self.start_daemon()
        for command in ("status", "status --follow"):
            self.assertIn("cannot write", self.execute(f"gpuvalet {command} >/dev/full", status=74).stderr)


class Run(CliTest):
    def setUp(self):
        super().setUp()
        self.start_daemon(config="WarnBefore=1s\nKillGrace=1s\n")
        self.wait_ready()

    def test_input_output_and_status_are_the_command_s(self):
        done = self.gpuvalet("run", "sh", "-c", 'cat; echo "$@" >&2; exit 42', "sh", "--help", "-n", input="in",
                             status=42)
        self.assertEqual((done.stdout, done.stderr), ("in", "--help -n\n"))
        self.gpuvalet("run", "--", "sh", "-c", "kill -USR1 $$", status=-signal.SIGUSR1)

    def test_the_command_finds_the_process_as_it_was(self):
        # The glob's own descriptor takes the lowest free number, so a leak shows even in a gap.
        look = "sh -c 'echo /proc/self/fd/*; exec grep -E \"^Sig(Blk|Ign)\" /proc/self/status'"
        for before in ("true", "exec 7</dev/null <&- 2>&-; trap '' PIPE CHLD INT"):
            self.assertEqual(self.execute(["bash", "-c", f"{before}; exec gpuvalet run -- {look}"]).stdout,
                             self.execute(["bash", "-c", f"{before}; exec {look}"]).stdout)
        self.gpuvalet("run", "python3", "-c", "import os\ntry: os.waitpid(-1, os.WNOHANG)\n"
                                              "except ChildProcessError: exit(3)", status=3)

    def test_inherited_masks_are_cleared(self):
        masks = dict.fromkeys(("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES",
                               "GPU_DEVICE_ORDINAL"), "7")
        seen = dict(re.findall(r"(?m)^(\w+)=(.*)", self.gpuvalet("run", "-g", "1", "env", env=masks).stdout))
        self.assertEqual({name: seen[name] for name in masks if name in seen}, {"ROCR_VISIBLE_DEVICES": "1"})
        self.assertEqual(seen["GPUVALET_GPUS"], "1")
        self.assertRegex(seen["GPUVALET_LEASE"], r"\A\d+\Z")

    def test_gpus_as_people_type_them(self):
        address = self.unit(1)["pci"]
        for options, gpus in (("-g 0,1", "0,1"), ("-g0-1", "0,1"), ("-g 0 --gpus=1", "0,1"), ("-n 2", "0,1"),
                              ("-g AMD:1", "1"), (f"-g {address.upper()}", "1"), (f"-g {address[5:]}", "1"),
                              ("-g 1 --min-vram 16GiB --for 1h30m --wait 90min", "1")):
            with self.subTest(options):
                self.assertEqual(self.gpuvalet("run", *options.split(), "printenv", "GPUVALET_GPUS").stdout, gpus + "\n")

    def test_refusals_have_their_exit_status(self):
        self.hold("-g", "0")
        self.refused(64, ["run", "-g", "9", "true"], "9")
        self.refused(69, ["run", "-n", "3", "true"])
        self.refused(75, ["run", "-g", "0", "--wait", "0", "true"])
        self.gpuvalet("run", "-g", "0", "--wait", "1s", "true", status=75)

    def test_a_script_without_its_interpreter_gives_the_gpu_back(self):
        script = self.directory / "script"
        script.write_text("#!/no/such/shell\n")
        script.chmod(0o755)
        self.assertIn("interpreter", self.gpuvalet("run", script, status=127).stderr)
        self.wait_ready()

    def test_it_shows_its_place_and_an_interrupt_gives_it_up(self):
        job = self.hold("-g", "0")
        first = self.spawn(["gpuvalet", "run", "-g", "0", "echo", "first"])
        first.expect("waiting for GPU 0: place 1 in line")
        second = self.spawn(["gpuvalet", "run", "-g", "0", "echo", "second"])
        second.expect("place 2 in line")
        first.terminate()
        job.finish()
        second.expect("got GPU 0\nsecond\n")
        self.assertEqual((first.finish(), second.finish()), (-signal.SIGTERM, 0))

    def test_the_tenant_hears_of_a_revocation_after_a_restart(self):
        job = self.hold("-g", "0")
        waiter = self.spawn(["gpuvalet", "run", "-g", "0", "echo", "my turn"])
        waiter.expect("place 1")
        self.restart_daemon(signal.SIGKILL)
        self.gpuvalet("revoke", "0", "--reason", HOSTILE)
        job.expect(r"^gpuvalet: lease \d+ has ended: .*\n")
        self.assert_plain(job.output)
        waiter.expect("my turn")

    def test_a_wait_that_runs_out_across_a_restart_is_a_wait_that_ran_out(self):
        self.hold("-g", "0")
        waiter = self.spawn(["gpuvalet", "run", "-g", "0", "--wait", "1s", "true"])
        waiter.expect("place 1")
        waiter.send_signal(signal.SIGSTOP)
        self.restart_daemon(signal.SIGKILL)
        self.wait_status(lambda status: not status["waiting"])
        waiter.send_signal(signal.SIGCONT)
        self.assertEqual(waiter.finish(), os.EX_TEMPFAIL)

    @testkit.slow
    def test_a_wait_runs_out_at_a_socket_that_nobody_serves(self):
        self.hold("-g", "0")
        waiter = self.spawn(["gpuvalet", "run", "-g", "0", "--wait", "1s", "true"])
        waiter.expect("place 1")
        self.socket.unlink()
        listener = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        listener.bind(str(self.socket))
        listener.listen()
        self.stop_daemon(signal.SIGKILL)
        self.assertEqual(waiter.finish(), os.EX_TEMPFAIL)
        self.assertIn("the wait ran out", waiter.output)

    def test_a_card_has_as_much_memory_as_it_is_shown_to_have(self):
        self.root.write(f"sys/bus/pci/devices/{self.root.gpus[0]}", mem_info_vram_total=24560 << 20)
        self.restart_daemon()
        self.assertIn("/24G", self.gpuvalet("status").stdout)
        self.gpuvalet("run", "-g", "0", "--min-vram", "24.1G", "true", status=os.EX_UNAVAILABLE)
        self.gpuvalet("reserve", "-g", "0", "--min-vram", "24G")
        self.gpuvalet("run", "-g", "0", "--min-vram", "24G", "true")

    def test_a_request_names_a_target(self):
        for path in sorted(pathlib.Path(self.root).glob("sys/**/kfd/topology/nodes/*/properties")):
            if f"drm_render_minor {self.status()['gpus'][1]['render_minor']}\n" in path.read_text():
                path.write_text(path.read_text().replace("gfx_target_version 90402", "gfx_target_version 90010"))
        self.restart_daemon()
        self.assertEqual([unit["target"] for unit in self.status()["gpus"][:2]], ["gfx942", "gfx90a"])
        for typed in "gfx90a", " GFX90A":
            self.assertEqual(self.gpuvalet("run", "--target", typed, "printenv", "GPUVALET_GPUS").stdout, "1\n")
        for typed, status, words in (("gfx1100", os.EX_UNAVAILABLE, "GPU 0 is a gfx942, and gfx1100 was asked for"),
                                     ("gfx942:xnack-", os.EX_USAGE, "write gfx942"), ("MI300X", os.EX_USAGE, "no target")):
            self.assertIn(words, self.gpuvalet("run", "--target", typed, "true", status=status).stderr)
        self.gpuvalet("reserve", "--target", "gfx90a")
        self.assertEqual([bool(unit["leases"]) for unit in self.status()["gpus"][:2]], [False, True])
        self.gpuvalet("release")
        # A waiting request keeps its target over a restart, and leaves the other GPUs alone.
        holder = self.hold("-g", "1")
        waiter = self.spawn(["gpuvalet", "run", "--target", "gfx90a", "printenv", "GPUVALET_GPUS"])
        self.wait_status(lambda status: status["waiting"])
        self.restart_daemon()
        self.assertEqual((holder.finish(), waiter.finish()), (0, 0))
        self.assertRegex(waiter.output, "(?m)^1$")

    def test_the_tenant_is_warned_and_then_told_of_the_expiry(self):
        job = self.hold("--for", "2s")
        job.expect(r"^gpuvalet: lease \d+ has ended: .*\n")
        self.assertEqual(job.output.count("gpuvalet: "), 2, job.output)

    def test_the_watcher_holds_no_pipe_even_with_the_daemon_away(self):
        job = self.hold()
        self.stop_daemon(signal.SIGKILL)
        self.assertEqual(job.finish(), 0)
        self.assertEqual(self.execute(["cat", f"/proc/{os.getpid()}/fd/{job.stdout.fileno()}"]).stdout, "")


class Reservations(CliTest):
    def setUp(self):
        super().setUp()
        self.start_daemon()

    def test_reserve_extend_release(self):
        self.assertRegex(self.gpuvalet("reserve", "-g", "1").stdout, r"\AReserved GPU 1 \(lease \d+\) until .*\(8h left\)")
        expiry = self.unit(1)["leases"][0]["expires_at"]
        self.assertAlmostEqual(expiry / 1000, time.time() + 8 * 3600, delta=600)
        self.assertRegex(self.gpuvalet("extend", "90min").stdout, r"\AExtended GPU 1 .* until")
        extended, = json.loads(self.gpuvalet("extend", "-g", "1", "--for", "30min", "--json").stdout)["leases"]
        self.assertAlmostEqual(extended["expires_at"], expiry + 2 * 3600_000, delta=1000)
        self.assertRegex(self.gpuvalet("release").stdout, r"\AReleased GPU 1 ")
        self.wait_state(1, "ready")
        for arguments in (["release"], ["extend", "1h"], ["env", "--json"], ["release", "--lease", "999"]):
            self.refused(69, arguments)

    def test_release_chooses_by_gpu_or_lease(self):
        self.reserve("-g", "0")
        second = self.reserve("-g", "1")
        self.gpuvalet("release", "0")
        self.wait_state(0, "ready")
        self.assertEqual(self.unit(1)["state"], "leased")
        released = json.loads(self.gpuvalet("release", "--lease", second["id"], "--json").stdout)
        self.assertEqual([lease["id"] for lease in released["leases"]], [second["id"]])

    def test_a_reservation_in_use_wants_force(self):
        self.reserve("-g", "1")
        job = self.hold()
        self.refused(75, ["release"], "--force")
        self.gpuvalet("release", "--force")
        job.expect("has ended")
        self.wait_state(1, "ready")

    def test_env_selects_the_reserved_gpus(self):
        self.reserve("-g", "1")
        for evaluate in ('eval "$(gpuvalet env)"', "eval $(gpuvalet env)"):
            self.assertEqual(self.execute(f"{evaluate}; env | grep VISIBLE", env={"HIP_VISIBLE_DEVICES": "3"}).stdout,
                             "ROCR_VISIBLE_DEVICES=1\n")
        report = json.loads(self.gpuvalet("env", "--json").stdout)
        self.assertEqual(report["set"], {"ROCR_VISIBLE_DEVICES": "1"})
        self.assertIn("CUDA_VISIBLE_DEVICES", report["unset"])


class Admin(CliTest):
    def setUp(self):
        super().setUp()
        self.start_daemon()
        self.wait_ready()

    def test_drain_and_resume(self):
        self.assertIn("1", self.gpuvalet("drain", "1", "--reason", "new fan").stdout)
        self.assertEqual(self.unit(1)["state"], "offline")
        self.assertIn("new fan", self.gpuvalet().stdout)
        self.gpuvalet("resume", "0,1")
        self.wait_state(1, "ready")

    def test_revoke_by_lease(self):
        self.gpuvalet("revoke", "--lease", self.reserve("-g", "0")["id"])
        self.wait_state(0, "ready")
        self.refused(69, ["revoke", "--lease", "999"], "no such lease")

    def test_unknown_gpus_are_refused(self):
        for arguments in ("clean 7", "drain 7", "resume 7", "revoke 7", "isolation 7 on"):
            with self.subTest(arguments):
                self.refused(64, arguments.split(), "7")

    def test_a_leased_gpu_is_not_cleaned(self):
        self.hold("-g", "0")
        self.refused(75, ["clean", "0"])

    def test_isolation_sets_the_rule(self):
        self.gpuvalet("isolation", "1", "OFF")
        self.assertEqual([unit["isolation_rule"] for unit in self.status()["gpus"]], ["auto", "off"])

    def test_a_failed_reload_names_the_line(self):
        self.configure("ReserveFor=3h\n")
        self.gpuvalet("reload")
        self.configure("ReserveFor=soon\n")
        self.refused(78, ["reload"], f"{self.config}:4")
        self.assertIn("(3h left)", self.gpuvalet("reserve").stdout)


class Top(CliTest):
    ROW = r"\x1b\[(\d+)H\x1b\[K"

    def frame(self, terminal, rows):
        """The text of the next whole frame that has so many rows."""
        drawn = terminal.expect(rf"\x1b\[1H(?:(?!\x1b\[1H).)*\x1b\[{rows}H\x1b\[K(?:\x1b\[2m)?q quit.*?\x1b\[0m")[0]
        return [re.sub(r"\x1b\[\d+m", "", line) for line in re.split(self.ROW, drawn)[2::2]]

    def test_without_a_terminal_it_prints_once(self):
        self.start_daemon()
        self.hold("-g", "1")
        text = self.gpuvalet("top").stdout
        self.assert_plain(text)
        self.assertRegex(text, r"(?m)^GPU 1 .*busy \[.*\] .*mem \[.*\] \S+/192G\n 1 +leased .* [ .~]*[a-z#]$")

    def test_it_follows_leases_resizes_scrolls_and_restores_the_terminal(self):
        self.start_daemon(self.tree(8, partitions=8))
        terminal = Terminal(self, ["gpuvalet", "top", "--interval", "1h"])
        self.assertLessEqual(max(map(columns, self.frame(terminal, 24))), 80)
        self.assertFalse(terminal.is_cooked())
        self.hold("-g", "0.1")
        terminal.expect(r" 0\.1 \S*leased")
        for rows, width in ((10, 37), (5, 12), (30, 200)):
            terminal.resize(rows, width)
            while len(frame := self.frame(terminal, rows)) != rows:
                pass
            self.assertLessEqual(max(map(columns, frame)), width)
        for unit in (r" 5\.4 ", r" 7\.7 "):
            terminal.type(" ")
            terminal.expect(unit)
        terminal.type("q")
        terminal.expect(r"\x1b\[\?25h\x1b\[\?1049l")
        self.assertEqual(terminal.finish(), 0)
        self.assertTrue(terminal.is_cooked())

    def test_it_outlives_the_daemon_and_quits_on_ctrl_c(self):
        self.start_daemon()
        terminal = Terminal(self, ["gpuvalet", "top"])
        terminal.expect("q quit")
        self.stop_daemon()
        terminal.expect("gone away")
        self.start_daemon()
        terminal.expect("q quit")
        terminal.type("\x03")
        self.assertEqual(terminal.finish(), 0)
        self.assertTrue(terminal.is_cooked())


class Completion(CliTest):
    def bash(self, *words):
        script = f'. {COMPLETIONS}/gpuvalet.bash; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _gpuvalet gpuvalet; ' \
                 'echo "${COMPREPLY[@]}"'
        return self.execute(["bash", "-c", script, "bash", "gpuvalet", *words]).stdout.split()

    def test_bash(self):
        self.start_daemon()
        self.assertEqual(self.bash("re"), ["reserve", "release", "receipt", "resume", "revoke", "reload"])
        self.assertEqual(self.bash("reserve", "--"), self.options("reserve"))
        self.assertEqual(self.bash("run", "-g", "0,"), ["0,0", "0,1"])
        self.assertEqual(self.bash("run", "--stable-power", "=", "p"), ["peak"])
        self.assertEqual(self.bash("run", "--note", ""), [])
        self.assertEqual(self.bash("drain", ""), ["0", "1"])
        self.assertEqual(self.bash("isolation", "0", "a"), ["auto"])
        self.hold()
        self.assertEqual(self.bash("receipt", ""), ["1"])
        self.assertIn("printenv", self.bash("run", "-n", "2", "--stable-power", "printe"))

    def test_zsh(self):
        self.start_daemon()
        self.hold()
        terminal = Terminal(self, ["zsh", "-f"], columns=200)
        terminal.type(f"fpath=({COMPLETIONS} $fpath); autoload compinit; compinit -u -D; unset zle_bracketed_paste\n")
        for typed, completed in (("iso\t1 a\t", "isolation 1 auto"), ("run --min\t1G", "run --min-vram=1G"),
                                 ("run --stable-power=p\t", "run --stable-power=peak"),
                                 ("receipt \t", "receipt 1"),
                                 ("run -n 2 -- printen\t", "run -n 2 -- printenv")):
            terminal.type(f"gpuvalet {typed}\x01echo completed-$((6*7)) \n")
            self.assertEqual(terminal.expect(r"completed-42 gpuvalet (.*?)\r")[1], completed)
        terminal.type("gpuvalet drain \t")
        terminal.expect(r"0 +1")
