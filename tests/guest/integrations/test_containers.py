"""Debian's Podman, Docker and containerd, through the CDI spec and the runtime wrapper."""

import json
import os
import pathlib
import shutil
import signal

from tests.guest import harness
from tests.guest.programs import rocm_client
from tests.support import testkit, wire
from tests.support.guest.engines import IMAGE, ROOTFS, EngineTest
from tests.support.guest.tenants import GPU0, GPU1, TenantTest, card_node

SPEC = pathlib.Path("/run/cdi/gpuvalet.json")
WRAPPED = f"--runtime={shutil.which('gpuvalet-crun')}"


def spec_nodes():
    return {device["name"]: [node["path"] for node in device["containerEdits"]["deviceNodes"]]
            for device in json.loads(SPEC.read_text())["devices"]}


class Spec(TenantTest):
    machines = ("rdna3-new",)  # on Linux 6.12 a GPU that leaves takes KFD from all

    def test_it_follows_a_hot_plug_and_goes_with_the_gate(self):
        self.assertEqual(spec_nodes(), {"0": self.nodes[:1], "1": self.nodes[1:], "all": self.nodes, "any": self.nodes})
        pathlib.Path("/sys/bus/pci/devices", self.units[0]["pci"], "remove").write_text("1")
        self.wait_status(lambda now: len(now["gpus"]) == 1)
        self.assertEqual(spec_nodes(), dict.fromkeys(("0", "all", "any"), self.nodes[1:]))
        pathlib.Path("/sys/bus/pci/rescan").write_text("1")
        now = self.wait_status(lambda now: [unit["state"] for unit in now["gpus"]] == ["ready", "ready"])
        nodes = [harness.render_node(unit) for unit in now["gpus"]]
        self.assertEqual(spec_nodes(), {"0": nodes[:1], "1": nodes[1:], "all": nodes, "any": nodes})
        self.stop_daemon()
        self.assertFalse(SPEC.exists())


class ForeignSwitch(TenantTest):
    machines = ("mi300x", "mi300x@newest")

    def test_the_spec_and_the_status_follow_a_write_to_sysfs_from_any_namespace(self):
        self.addCleanup(self.gpuvalet, "partition", "1", "SPX", "--wait", "30s")
        follower = self.enterContext(wire.Connection("/run/gpuvalet/socket"))
        follower.ask(status={"follow": True})  # which, unlike the command, makes the daemon look at nothing
        self.execute(["unshare", "--net", "--mount", "sh", "-c",
                      f"mount -t sysfs sysfs /mnt && echo DPX >/mnt/bus/pci/devices/{GPU1}/current_compute_partition"])
        while b"\x0a\x031.1" not in follower.recv(1 << 16):  # a device's id
            pass
        self.assertEqual(list(spec_nodes()), ["0", "1", "1.0", "1.1", "all", "any"])
        self.wait_state("1.1", "ready")
        self.assertEqual(spec_nodes()["1.1"], [harness.render_node(self.unit("1.1"))])
        self.assertFalse(self.can_open(spec_nodes()["1.1"][0], "tenant1"))


class Mounts(TenantTest):
    def test_a_mount_gives_the_nodes_that_the_device_filter_allows(self):
        deny = {"allow": False, "access": "rwm"}
        allow = {"allow": True, "type": "c", "major": 226, "access": "rw"}
        bundle = pathlib.Path("/tmp/bundle")
        bundle.mkdir()
        self.addCleanup(self.execute, ["rm", "-r", bundle])
        (bundle / "link").symlink_to(self.nodes[1])
        for source, rules, expected in ((self.nodes[1], [], ["1"]), ("link", [], ["1"]), ("/dev/dri", [], ["0", "1"]),
                                        ("/dev", [deny, allow], ["0", "1"]), ("/dev", [deny], []),
                                        (card_node(self.units[0]), [], [])):
            with self.subTest(source=source, rules=rules):
                init = self.spawn(["systemd-run", "--quiet", "--scope", "sh", "-c", "echo up; exec cat"])
                init.expect("up")
                (bundle / "config.json").write_text(json.dumps({
                    "mounts": [{"source": source, "destination": "/x", "options": ["rbind"]}],
                    "linux": {"resources": {"devices": rules}}}))
                state = {"id": "mounts", "status": "creating", "pid": init.pid, "bundle": str(bundle)}
                self.execute("/usr/*/libexec/gpuvalet/gpuvalet-oci-hook", input=json.dumps(state))
                self.assertEqual([unit["id"] for unit in self.status()["gpus"] if unit["leases"]], expected)
                init.finish()
                self.wait_status(lambda now: not any(unit["leases"] for unit in now["gpus"]))


class SubordinateUids(TenantTest):
    @testkit.slow
    def test_one_is_booked_to_its_owner_and_a_clean_still_comes_between_them(self):
        ranges = pathlib.Path("/etc/subuid")
        self.addCleanup(ranges.write_text, ranges.read_text())
        ranges.write_text("tenant1:700000:10\n")
        job = self.holding(["setpriv", "--reuid=700001", "--regid=700001", "--clear-groups",
                            "gpuvalet", "run", "-g", "1", "--", "gpu-holder", self.nodes[1], "kfd"])
        self.assertEqual(self.unit(1)["leases"][0]["user"], "tenant1 (uid 700001)")
        opened = self.log.wait("open", pci=GPU1, uid=700001)
        self.assertEqual(job.finish(), 0)
        self.gpuvalet("run", "-g", "1", "--", "gpu-holder", self.nodes[1], "kfd", user="tenant1")
        self.assertLess(self.log.wait("clean", after=opened, pci=GPU1, cleaned=1).seq, self.log.wait("open", uid=1001).seq)


@testkit.slow
class Podman(EngineTest):
    def setUp(self):
        super().setUp()
        self.import_image("podman")

    def run_shell(self, *options, podman=()):
        return self.shell(["podman", *podman, "run", "--rm", "-i", *options, IMAGE, "sh"])

    def test_a_root_container_without_a_lease_is_refused(self):
        container = self.run_shell("--privileged")
        for node in (*self.nodes, "/dev/kfd"):
            self.assert_refused(container, node)
        topology = "/sys/class/kfd/kfd/topology/nodes/*/properties"
        self.assertIn("Operation not permitted", self.ask(container, f"busybox cat {topology}")[0])
        self.assertEqual(self.leases(), {})
        self.assertIn("root in a container is not exempt", " ".join(self.gpuvalet("status").stdout.split()))
        self.assertEqual(container.finish(), 0)

    def test_a_partition_is_leased_through_cdi_and_outlives_the_daemon(self):
        self.gpuvalet("partition", "1", "DPX")
        self.addCleanup(self.gpuvalet, "partition", "1", "SPX", "--wait", "30s")
        node = harness.render_node(self.unit("1.1"))
        container = self.run_shell("--device=gpuvalet/gpu=1.1")
        self.assertEqual(self.ask(container, "ls /dev/dri/*"), (f"{node}\n", 0))
        self.restart()
        self.assert_uses(container, node)
        self.assertEqual({unit: leases[0]["kind"] for unit, leases in self.leases().items()}, {"1.1": "container"})
        self.assertFalse(self.can_open(node, "tenant1"))
        since = self.log.mark()
        self.assertEqual(container.finish(), 0)
        self.wait_state("1.1", "ready")
        self.assertEqual({event.partition for event in self.log.events("clean", after=since, cleaned=1)}, {1})

    def test_two_containers_of_one_pod_share_a_gpu_and_a_stranger_does_not_queue(self):
        self.execute(["podman", "pod", "create", "--infra=false", "pair"])
        self.addCleanup(self.execute, ["podman", "pod", "rm", "--force", "--time=0", "pair"])
        first = self.run_shell("--pod=pair", "--device=gpuvalet/gpu=1")
        second = self.run_shell("--pod=pair", "--device=/dev/kfd", f"--device={self.nodes[1]}",
                                podman=[WRAPPED])
        self.assertEqual(len(self.leases()["1"]), 2)
        second.send_line(f"gpu-holder {self.nodes[1]} kfd")
        second.expect("holding")
        self.assert_uses(first, self.nodes[1])

        stranger = self.execute(["podman", "run", "--rm", "--device=gpuvalet/gpu=1", IMAGE, "ls"], status=None)
        self.assertIn(f"exit code: {os.EX_TEMPFAIL}", stranger.stderr)
        self.spawn(["journalctl", "--identifier=gpuvalet-oci-hook", "--follow"]).expect("cannot have its GPUs: .*GPU 1")

        since = self.log.mark()
        self.assertEqual(first.finish(), 0)
        self.assertEqual(len(self.leases()["1"]), 1)
        self.assertEqual(self.log.events("clean", after=since), [])
        self.assertEqual(second.finish(), 0)
        self.wait_state(1, "ready")
        self.assertTrue(self.log.events("clean", after=since, pci=GPU1, cleaned=1))

    def test_a_container_that_vanishes_gives_its_gpu_back(self):
        client = self.run_shell("--name=vanishing", "--device=gpuvalet/gpu=0")
        self.addCleanup(self.execute, ["podman", "rm", "--force", "--time=0", "vanishing"])
        self.assert_uses(client, self.nodes[0])
        init = self.leases()["0"][0]["pid"]
        conmon = int(pathlib.Path(f"/proc/{init}/stat").read_text().rpartition(") ")[2].split()[1])
        # With these two gone first, nothing is left to run the hook.
        os.kill(conmon, signal.SIGSTOP)
        used = self.log.events("open", pci=GPU0, uid=0)[-1]
        for pid in (client.pid, conmon, init):
            harness.wait_exit(pid, send=signal.SIGKILL)
        self.wait_state(0, "ready")
        self.gpuvalet("run", "-g", "0", "--", "gpu-holder", self.nodes[0], "kfd", user="tenant2")
        self.assertLess(self.log.wait("clean", after=used, pci=GPU0, cleaned=1).seq, self.log.wait("open", uid=1002).seq)

    def test_the_socket_alone_serves_a_brokered_lease(self):
        container = self.run_shell("--volume=/run/gpuvalet/socket:/run/gpuvalet/socket")
        self.assertEqual(self.ask(container, "ls -d /dev/kfd /dev/dri 2>&-"), ("", 1))
        self.restart()
        self.assertEqual(self.ask(container, "gpuvalet-copy-example /bin/sh /tmp/copy && cmp /bin/sh /tmp/copy"), ("", 0))
        self.assertGreaterEqual(sum(event.bytes for event in self.log.events("work", engine="sdma")),
                                2 * (ROOTFS / "bin/sh").stat().st_size)
        self.assertEqual(container.finish(), 0)


@testkit.slow
class RootlessPodman(EngineTest):
    tenant = {"user": "tenant1", "env": {"XDG_RUNTIME_DIR": "/run/user/1001"}}

    def setUp(self):
        super().setUp()
        self.start_user_manager("tenant1")
        self.import_image("podman", **self.tenant)

    def test_the_lease_is_the_container_s_and_fits_inside_a_reservation(self):
        advice = self.gpuvalet("run", "-g", "1", "--", "podman", "run", "--rm", "-i", "--user=7", IMAGE, "sh",
                               status=os.EX_USAGE, **self.tenant)
        container = self.shell(advice.stdout, **self.tenant)
        self.assert_uses(container, self.nodes[1])
        self.assertEqual({unit: leases[0]["user"] for unit, leases in self.leases().items()}, {"1": "tenant1"})
        self.assertFalse(self.can_open(self.nodes[1], "tenant1"))
        self.assertEqual(container.finish(), 0)
        self.wait_state(1, "ready")

        self.gpuvalet("reserve", "-g", "0", user="tenant1")
        self.addCleanup(self.gpuvalet, "release", "--force", user="tenant1")
        container = self.shell(["podman", WRAPPED, "run", "--rm", "-i", "--device=/dev/kfd",
                                f"--device={self.nodes[0]}", IMAGE, "sh"], **self.tenant)
        self.assert_uses(container, self.nodes[0])
        self.assertEqual([lease["kind"] for lease in self.leases()["0"]], ["reservation", "container"])
        self.assertEqual(container.finish(), 0)
        self.assertEqual([lease["kind"] for lease in self.leases()["0"]], ["reservation"])


@testkit.slow
class AnyGpu(EngineTest):
    volumes = ("containers", "rocm")

    def run_shell(self, *options, **user):
        self.import_image("podman", **user)
        mounts = [f"--volume={path}:{path}:ro" for path in ("/usr", "/mnt/rocm", rocm_client.__file__)]
        return self.shell(["podman", "run", "--rm", "-i", "--device=gpuvalet/gpu=any", *mounts, *options, IMAGE, "sh"], **user)

    def seen_by_rocm(self, container):
        output, status = self.ask(container, f"/usr/bin/python3 -S {rocm_client.__file__} hsa")
        self.assertEqual(status, 0, output)
        return json.loads(output.splitlines()[-1])

    def test_each_container_gets_one_gpu_of_its_own_while_there_is_one(self):
        self.start_user_manager("tenant1")
        self.gpuvalet("reserve", "-g", "1", user="tenant1")
        self.addCleanup(self.gpuvalet, "release", "--force", user="tenant1")
        rootless, roots = self.run_shell(**RootlessPodman.tenant), self.run_shell("--env=GPUVALET_ANY_GPU=0")
        self.assertEqual((self.seen_by_rocm(roots), self.seen_by_rocm(rootless)), ([GPU0], [GPU1]))
        self.assert_refused(roots, self.nodes[1])

        late = self.execute(["podman", "run", "--rm", "--device=gpuvalet/gpu=any", IMAGE, "ls"], status=None)
        self.assertIn(f"exit code: {os.EX_TEMPFAIL}", late.stderr)
        self.spawn(["journalctl", "--identifier=gpuvalet-oci-hook", "--follow"]).expect("no GPU is free for it: GPU 0")
        self.assertEqual((rootless.finish(), roots.finish()), (0, 0))

    def test_it_adds_to_a_named_gpu(self):
        container = self.run_shell("--device=gpuvalet/gpu=1")
        self.assertEqual(list(self.leases()), ["0", "1"])
        self.assertEqual(container.finish(), 0)


@testkit.slow
class Docker(EngineTest):
    @classmethod
    def tearDownClass(cls):
        os.system("systemctl stop docker.socket docker.service containerd.service")

    def setUp(self):
        super().setUp()
        self.systemctl("start", "docker.service", timeout=180)
        self.import_image("docker")

    def test_the_printed_command_works_and_a_restart_gets_a_clean_gpu(self):
        advice = self.gpuvalet("run", "-g", "1", "--", "docker", "run", "-di", "--name", "again", "--device", "/dev/dri",
                               IMAGE, "gpu-holder", self.nodes[1], "kfd", status=os.EX_USAGE)
        self.addCleanup(self.execute, ["docker", "rm", "--force", "again"])
        identity = self.execute(advice.stdout).stdout
        (first,) = self.leases()["1"]
        opened = self.log.wait("open", pci=GPU1, pid=first["pid"])
        self.assertEqual(first["note"], f"container {identity[:12]}")

        rival = self.execute(["docker", "run", "--rm", "--runtime=gpuvalet", "--device=/dev/dri", IMAGE, "ls"], status=None)
        self.assertRegex(rival.stderr, "cannot have its GPUs: .*GPU 1")

        self.execute(["docker", "restart", "--time=0", "again"])
        leases = self.leases()
        self.assertEqual(list(leases), ["1"])
        cleaned = self.log.wait("clean", after=opened, pci=GPU1, cleaned=1)
        self.log.wait("open", after=cleaned, pci=GPU1, pid=leases["1"][0]["pid"])

        self.gpuvalet("revoke", "1")
        self.assertEqual(self.execute(["docker", "wait", "again"]).stdout, "137\n")

    def test_a_root_container_without_a_lease_is_refused(self):
        container = self.shell(["docker", "run", "--rm", "-i", "--device=/dev/kfd", "--device=/dev/dri", IMAGE, "sh"])
        for node in (*self.nodes, "/dev/kfd"):
            self.assert_refused(container, node)
        self.assertEqual(container.finish(), 0)

    def test_containerd_runs_a_pod_as_the_device_plugin_asks(self):
        def in_pod(name, pod, *options):
            return ["ctr", "run", "--rm", "--runc-binary=gpuvalet-runc", "--env=PATH=/bin", *options,
                    *(f"--annotation=io.kubernetes.cri.{annotation}" for annotation in
                      (f"sandbox-id={pod}", "sandbox-namespace=team", f"sandbox-name={pod}")),
                    "--rootfs", ROOTFS, name, "sh"]

        allocated = [f"--device={node}" for node in ("/dev/kfd", card_node(self.units[1]), self.nodes[1])]
        pair = [self.shell(in_pod(name, "train", *allocated)) for name in ("first", "second")]
        for container in pair:
            self.assert_uses(container, self.nodes[1])
        self.assert_refused(pair[0], card_node(self.units[1]))
        self.assertEqual([lease["note"] for lease in self.leases()["1"]],
                         ["container first of pod team/train", "container second of pod team/train"])
        self.assertIn("cannot have its GPUs", self.execute(in_pod("third", "other", *allocated), status=1).stderr)

        agent = self.shell(in_pod("agent", "system", "--privileged"))
        self.assertEqual(list(self.leases()), ["1"])
        for container in (*pair, agent):
            container.send_line("exit")
            self.assertEqual(container.finish(), 0)
        self.wait_state(1, "ready")
