"""The OCI hook, the runtime wrapper, the CDI spec and the advice of `run`, against the real daemon."""

import json
import os
import shlex

from tests.native import harness
from tests.support import paths

HOOK = paths.built("gpuvalet-oci-hook")
WRAPPER = paths.built("gpuvalet-runc")
MINORS = (128, 136)
DENY = {"allow": False, "access": "rwm"}
ALLOW = {"allow": True, "access": "rwm"}
POD = "io.kubernetes.cri.sandbox-id"
PODMAN_POD = "io.kubernetes.cri-o.SandboxID"


def device(minor, **fields):
    return {"path": "/dev/any", "type": "c", "major": 226, "minor": minor, **fields}


def rule(minor, **fields):
    return {"allow": True, "type": "c", "major": 226, "minor": minor, "access": "rw", **fields}


def config(devices=(), rules=(), **fields):
    return {"linux": {"devices": list(devices), "resources": {"devices": list(rules)}}, **fields}


def pools(*minors):
    return dict.fromkeys(("all", "any"), list(minors))


class BundleTest(harness.DaemonTest):
    def bundle(self, content, name="bundle"):
        directory = self.directory / name
        directory.mkdir(exist_ok=True)
        (directory / "config.json").write_text(content if isinstance(content, str) else json.dumps(content))
        return directory

    def program(self, name, script="exit 0"):
        """Returns an environment whose PATH begins with that program."""
        path = self.directory / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return {"PATH": f"{path.parent}:{harness.PATH}"}


class HookTest(BundleTest):
    def create(self, name, content, annotations=None, status=0):
        """Returns the container's state, with its first process and what the hook said."""
        init = self.spawn(["cat"])
        state = {"id": name, "status": "creating", "pid": init.pid, "bundle": str(self.bundle(content, name)),
                 "annotations": annotations or {}}
        return state, init, self.execute([HOOK], input=json.dumps(state), status=status).stderr

    def delete(self, state):
        return self.execute([HOOK], input=json.dumps({**state, "status": "stopped", "pid": 0})).stderr

    def leased(self):
        return [unit["id"] for unit in self.status()["gpus"] for _ in unit["leases"]]


class Hook(HookTest):
    def test_it_leases_what_was_given(self):
        self.start_daemon()
        everything = [device(minor) for minor in (0, 8, 128, 129, 136, 200)]
        kubernetes = {"annotations": {POD: "pod"}}
        for content, expected in (
                (config([device(136)], [DENY, rule(136)]), ["1"]),
                (config([device(128, type="u")]), ["0"]),
                (config(everything, [ALLOW]), ["0", "1"]),
                (config([], [DENY, rule(128)]), ["0"]),
                (config([device(136)], [DENY, rule(None)]), ["1"]),
                (config([], [DENY, rule(128), DENY]), []),
                (config([], [DENY, rule(128, access="m"), rule(136, type="b")]), []),
                (config([device(128, type="b"), device(136, major=10), device(8), device(-1), device(1 << 40)]), []),
                (config([device(200)]), []),
                (config(everything, [ALLOW], process={"env": ["A=1", "GPUVALET_NO_LEASE=1"]}), []),
                (config(everything, [ALLOW], **kubernetes), []),
                (config([device(136), *everything], [ALLOW], **kubernetes), ["1"]),
                (config(everything, [ALLOW, rule(128)], **kubernetes), ["0"]),
                ({"mounts": [{"type": "bind", "source": name} for name in ("/dev/null", "missing", "", 7)]}, []),
                ({"linux": {"devices": [None, 3, {"minor": "128"}], "resources": []}, "mounts": {}, "process": 1}, [])):
            with self.subTest(content):
                state, _, said = self.create("box", content)
                self.assertEqual((self.leased(), said), (expected, ""))
                self.assertEqual((self.delete(state), self.leased()), ("", []))

    def test_it_leaves_an_open_gpu_alone(self):
        self.start_daemon(config="[GPU 0000:01:00.0]\nMode=open\n")
        self.create("box", config(map(device, MINORS)))
        self.assertEqual(self.leased(), ["1"])

    def test_it_may_run_twice_and_the_lease_ends_with_the_container(self):
        self.start_daemon()
        state, init, _ = self.create("box", config([device(128)]))
        self.execute([HOOK], input=json.dumps(state))
        self.assertEqual(self.leased(), ["0"])
        init.finish()
        self.wait_state(0, "ready")
        self.assertEqual(self.delete(state), "")

    def test_it_does_not_queue_and_takes_all_or_nothing(self):
        self.start_daemon()
        self.hold("-g", "1")
        self.assertRegex(self.create("box", config(map(device, MINORS)), status=os.EX_TEMPFAIL)[2],
                         "container box cannot have its GPUs: .*GPU 1")
        self.assertEqual((self.leased(), self.status()["waiting"]), (["1"], []))

    def test_a_pod_shares_unless_its_annotations_disagree(self):
        self.start_daemon()
        gpu = config([device(128)])
        first = self.create("first", gpu, {POD: "pod"})[0]
        self.create("second", gpu, {PODMAN_POD: "pod"})
        for annotations in ({}, {POD: "pod", PODMAN_POD: "other"}, {POD: "other"}):
            self.create("third", gpu, annotations, status=os.EX_TEMPFAIL)
        self.assertEqual(self.leased(), ["0", "0"])
        self.delete(first)
        self.assertEqual([lease["note"] for lease in self.unit(0)["leases"]], ["container second"])

    def test_the_same_id_in_two_of_containerd_s_namespaces_is_two_tenants(self):
        self.start_daemon()

        def create(space, name, minor, status=0):
            (self.directory / space).mkdir(exist_ok=True)
            state = {"id": name, "status": "creating", "pid": self.spawn(["cat"]).pid, "annotations": {POD: "pod"},
                     "bundle": str(self.bundle(config([device(minor)]), f"{space}/{name}"))}
            self.execute([HOOK], input=json.dumps(state), status=status)
            return state

        create("default", "web", 128)
        twin = create("k8s.io", "web", 136)
        self.assertEqual(self.leased(), ["0", "1"])
        create("k8s.io", "sidecar", 128, status=os.EX_TEMPFAIL)
        self.delete(twin)
        self.delete(twin)
        self.assertEqual(self.leased(), ["0"])

    def test_only_a_container_with_a_gpu_needs_the_daemon_and_only_to_start(self):
        state, _, said = self.create("plain", config([], [DENY]))
        self.assertEqual((said, self.delete(state)), ("", ""))
        state, _, said = self.create("gpu", config([device(128)]), status=os.EX_UNAVAILABLE)
        self.assertIn("gpuvaletd is not running", said)
        self.assertIn("left to end by itself", self.delete(state))

    def test_bad_input_is_named(self):
        good = {"id": "a\x1b[2J", "status": "created", "pid": 1, "bundle": str(self.bundle("{"))}
        for state, text in (("", "not JSON"), ("[]", "not one JSON object"), ("{} x", "not JSON"), ("[" * 999, "deep"),
                            ({**good, "id": ""}, '"id"'), ({**good, "status": None}, '"status"'),
                            ({**good, "pid": "1"}, '"pid"'), ({**good, "pid": (1 << 32) + 1}, '"pid"'),
                            ({**good, "bundle": 1}, '"bundle"'), (good, "config.json is not JSON"),
                            ({**good, "bundle": str(self.directory)}, "No such file")):
            with self.subTest(state):
                said = self.execute([HOOK], input=state if isinstance(state, str) else json.dumps(state),
                                    status=os.EX_DATAERR).stderr
                self.assertIn(text, said)
                self.assertNotIn("\x1b", said)
        self.assertIn("gpuvalet-runc(1)", self.execute([HOOK, "--help"], status=os.EX_USAGE).stderr)


class Any(HookTest):
    def with_names(self, *names):
        """The configuration that an engine makes of those CDI names."""
        edits = [entry["containerEdits"] for entry in json.loads((self.state / "cdi.json").read_text())["devices"]
                 if entry["name"] in names]
        minors = {int(node["path"].removeprefix("/dev/dri/renderD")) for edit in edits for node in edit["deviceNodes"]}
        return config(map(device, minors), process={"env": [each for edit in edits for each in edit.get("env", ())]},
                      hooks={"poststop": [hook for edit in edits for hook in edit["hooks"]]})

    def test_each_container_gets_another_of_the_devices_that_anyone_may_lease(self):
        tree = self.tree(4)
        tree.add_gpu(partitions=2)
        rules = ("Mode=open", "Mode=ignore", "Scheduler=yes", "Service=ollama")
        self.start_daemon(tree, "IgnoreGEMHandleFault=yes\n" +
                          "".join(f"[GPU {pci}]\n{rule}\n" for pci, rule in zip(tree.gpus, rules)))
        first, second = (self.create(name, self.with_names("any"))[0] for name in ("first", "second"))
        self.execute([HOOK], input=json.dumps(second))
        self.assertEqual(self.leased(), ["3", "4.0", "4.1"])
        self.assertRegex(self.create("third", self.with_names("any"), status=os.EX_TEMPFAIL)[2], "no GPU is free for it: GPU 4.0")
        self.delete(first)
        self.create("third", self.with_names("any"))
        self.assertEqual(self.unit("4.0")["leases"][0]["note"], "container third")

    def test_it_adds_one_gpu_to_those_that_are_named(self):
        self.start_daemon(self.tree(4))
        image = self.with_names("any")
        image["process"]["env"] += [f"GPUVALET_NAMED_{minor}=1" for minor in MINORS]
        some = config(map(device, (136, 144)), process={"env": ["GPUVALET_ANY_GPU=1"]})
        for content, expected in ((self.with_names("any", "2"), "02"), (self.with_names("any", "0", "3"), "013"),
                                  (self.with_names("any", "all"), "0123"), (image, "0"), (some, "1")):
            with self.subTest(content):
                self.wait_status(lambda now: all(unit["state"] == "ready" for unit in now["gpus"]))
                state = self.create("box", content)[0]
                self.execute([HOOK], input=json.dumps(state))
                self.assertEqual(self.leased(), list(expected))
                self.delete(state)
        self.hold("-g", "0,1,3")
        self.assertIn("no GPU is free", self.create("box", self.with_names("any", "2"), status=os.EX_TEMPFAIL)[2])

    def test_without_a_managed_gpu_it_takes_an_open_one(self):
        tree = self.tree(2)
        self.start_daemon(tree, "".join(f"[GPU {pci}]\nMode=open\n" for pci in tree.gpus))
        self.create("box", self.with_names("any"))
        self.assertEqual(self.leased(), ["0"])


class Wrapper(BundleTest):
    def setUp(self):
        super().setUp()
        for runtime in ("runc", "crun"):
            self.environment = self.program(runtime, f'printf "%s\\n" {runtime} "$@"; exit 7')

    def wrap(self, *arguments, wrapper=WRAPPER, runtime="runc", **options):
        done = self.execute([wrapper, *arguments], env=self.environment, status=7, **options)
        self.assertEqual(done.stdout.splitlines(), [runtime, *map(str, arguments)])

    def test_it_adds_the_hook_once_and_changes_nothing_else(self):
        theirs = {"path": "/bin/theirs"}
        content = config([device(128)], hooks={"createRuntime": [theirs], "prestart": [theirs]}, future=[0.1, None],
                         process={"args": ["\u6f22\0\n\U0001f600"], "rlimits": [{"hard": (1 << 64) - 1, "soft": -1}]})
        file = self.bundle(content) / "config.json"
        file.chmod(0o640)
        for _ in range(2):
            self.wrap("create", "--bundle", file.parent, "box")
        edited = json.loads(file.read_text())
        hook = edited["hooks"]["createRuntime"].pop()
        self.assertRegex(hook["path"], "^/.*/gpuvalet-oci-hook$")
        self.assertEqual(edited["hooks"].pop("poststop"), [hook])
        self.assertEqual((edited, file.stat().st_mode & 0o777), (content, 0o640))
        self.assertEqual(list(file.parent.iterdir()), [file])

    def test_it_finds_the_bundle_of_the_commands_that_make_a_container(self):
        for line, edits in (("--root create --log=x --systemd-cgroup create --pid-file -b --bundle bundle box", True),
                            ("-log-format json run -d -b bundle box", True), ("restore box -bundle=bundle", True),
                            ("--root create delete -b bundle", False), ("exec box run -b bundle", False),
                            ("create --help -b bundle", False), ("--version", False), ("", False), ("--log", False)):
            with self.subTest(line):
                file = self.bundle(config([device(128)])) / "config.json"
                self.wrap(*line.split(), cwd=self.directory)
                self.assertEqual("hooks" in json.loads(file.read_text()), edits)
        self.wrap("run", "box", cwd=file.parent)
        self.assertIn("hooks", json.loads(file.read_text()))

    def test_a_container_without_a_gpu_is_left_as_it_is(self):
        text = json.dumps(config([device(3, major=1)], [DENY]), indent=3)
        self.wrap("create", "-b", self.bundle(text), "box")
        self.assertEqual((self.directory / "bundle/config.json").read_text(), text)

    def test_its_name_chooses_the_runtime_and_it_never_runs_itself(self):
        for name in ("gpuvalet-crun", "runc"):
            (self.directory / name).symlink_to(WRAPPER)
        self.environment["PATH"] = f"{self.directory}:{self.environment['PATH']}"
        self.wrap("list", wrapper="gpuvalet-crun", runtime="crun")
        self.wrap("list", wrapper="runc")

    def test_a_failure_reaches_the_runtime_s_log_and_starts_nothing(self):
        log = self.directory / "log.json"
        for options, status, text in ((["-b", self.bundle('{"linux":')], os.EX_DATAERR, "is not JSON"),
                                      (["-b", self.directory], os.EX_DATAERR, "No such file"),
                                      (["--config", "other.json"], os.EX_USAGE, "leave out --config")):
            done = self.execute([WRAPPER, "--log", log, "--log-format=json", "create", *options, "box"],
                                env=self.environment, status=status)
            self.assertEqual(done.stdout, "")
            self.assertIn(text, done.stderr)
            self.assertEqual(json.loads(log.read_text().splitlines()[-1]), {"level": "error", "msg": done.stderr.strip()})


class Spec(harness.DaemonTest):
    def minors(self):
        return {entry["name"]: [int(node["path"].removeprefix("/dev/dri/renderD"))
                                for node in entry["containerEdits"]["deviceNodes"]]
                for entry in json.loads((self.state / "cdi.json").read_text())["devices"]}

    def test_it_follows_partitions_and_modes(self):
        tree = self.tree(1)
        tree.add_gpu(partitions=2)
        self.start_daemon(tree)
        split = {"1": [136, 137], "1.0": [136], "1.1": [137]}
        self.assertEqual(self.minors(), {"0": [128], **split, **pools(128, 136, 137)})
        for modes, expected in ((("open", "managed"), {"0": [128], **split, **pools(136, 137)}),
                                (("open", "ignore"), {"0": [128], **pools(128)}), (("ignore", "ignore"), None)):
            self.configure("".join(f"[GPU {pci}]\nMode={mode}\n" for pci, mode in zip(tree.gpus, modes)))
            self.gpuvalet("reload")
            self.assertEqual(self.minors() if (self.state / "cdi.json").exists() else None, expected)

    def test_one_that_cannot_be_written_is_removed_and_reported(self):
        self.start_daemon()
        (self.state / "cdi.json.draft").mkdir()
        self.gpuvalet("reload")
        self.assertFalse((self.state / "cdi.json").exists())
        self.assertIn("cdi.json: Is a directory", self.daemon_log())


class Advice(BundleTest):
    def setUp(self):
        super().setUp()
        for name in ("docker", "podman", "sudo"):
            self.environment = self.program(name, 'printf "%s\\0" "$@"')
        tree = self.tree(1)
        tree.add_gpu(partitions=4)
        self.start_daemon(tree)

    def advise(self, line, status=os.EX_USAGE):
        return self.gpuvalet("run", *shlex.split(line), env=self.environment, status=status)

    def test_it_prints_the_command_that_works(self):
        docker = "--runtime=gpuvalet --device=/dev/kfd --device=/dev/dri/renderD"
        for line, expected in (
                ("docker run -it image", f"docker run {docker}128 -it image"),
                ("-g 1.2 sudo docker -H run container create --rm --device /dev/kfd -itv a:b --device=/dev/dri --gpus all "
                 "--device /dev/fuse --runtime runc image vainfo --device /dev/dri/x",
                 f"sudo docker -H run container create {docker}138 --rm -itv a:b --device /dev/fuse image vainfo "
                 "--device /dev/dri/x"),
                ("-g AMD:1.1-1.2,01:00.0 podman run image",
                 "podman run --device=gpuvalet/gpu=0 --device=gpuvalet/gpu=1.1 --device=gpuvalet/gpu=1.2 image"),
                ("-n 2 podman run image", "podman run --device=gpuvalet/gpu=1.0 --device=gpuvalet/gpu=1.1 image")):
            self.assertEqual(self.advise(line).stdout, f"{expected}\n")

    def test_a_shell_reads_back_every_word(self):
        words = ["image", "", "it's $HOME", "a\x1b[2J\n'\\ \u6f22"]
        line = self.advise(shlex.join(["podman", "run", *words])).stdout
        self.assertNotIn("\x1b", line)
        self.assertEqual(self.execute(["bash", "-c", line], env=self.environment).stdout.split("\0")[2:-1], words)

    def test_it_prefers_a_free_gpu_and_says_what_will_not_do(self):
        self.hold("-g", "0")
        self.assertIn("gpu=1.0 ", self.advise("podman run image").stdout)
        for line, text in (("-g 0 podman run image", "GPU 0 is not free"), ("-g 7 podman run image", "GPU '7'"),
                           ("--for 1h podman run image", "only the choice of GPUs"),
                           ("docker run --privileged image", "and leases, every GPU"),
                           ("docker compose -f x up", "`runtime: gpuvalet`")):
            self.assertIn(text, self.advise(line).stderr)
        self.assertIn("has 4", self.advise("-n 5 podman run image", os.EX_UNAVAILABLE).stderr)

    def test_what_makes_no_container_elsewhere_runs_as_ever(self):
        for line in ("docker", "docker ps", "docker exec box run", "podman run --cgroups=split image", "sudo run"):
            self.assertEqual(self.advise(line, status=0).stdout.strip("\0"), "\0".join(line.split()[1:]))
