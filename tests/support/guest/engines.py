"""Debian's container engines, from the volume, and a shell in a container."""

import functools
import os
import pathlib
import re
import shutil
import subprocess
import tarfile

from tests.support.guest.tenants import TenantTest

VOLUME = pathlib.Path("/mnt/containers")
ROOTFS = pathlib.Path("/var/lib/test-image")
ARCHIVE = ROOTFS.with_suffix(".tar")
IMAGE = "localhost/test"
# The guest has no network, and journald would cost seconds.
PODMAN_SETTINGS = '[containers]\nnetns = "none"\nlog_driver = "none"\n[engine]\nevents_logger = "none"\n'
DOCKER_SETTINGS = """{"runtimes": {"gpuvalet": {"path": "gpuvalet-runc"}},
    "bridge": "none", "iptables": false, "ip-forward": false, "userland-proxy": false}"""


def write(path, text):
    pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(path).write_text(text)


def build_image():
    for directory in ("bin", "tmp"):
        (ROOTFS / directory).mkdir(parents=True)
    shutil.copy(VOLUME / "usr/bin/busybox", ROOTFS / "bin")
    for applet in ("sh", "cmp", "ls", "sleep"):
        (ROOTFS / "bin" / applet).symlink_to("busybox")
    programs = [shutil.which(name) for name in ("gpu-holder", "gpuvalet-copy-example")]
    for program in programs:
        shutil.copy(program, ROOTFS / "bin")
    for library in set(re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *programs], text=True))):
        directory = ROOTFS / ("lib64" if "ld-linux" in library else "lib")
        directory.mkdir(exist_ok=True)
        shutil.copy(library, directory)
    with tarfile.open(ARCHIVE, "w") as archive:
        archive.add(ROOTFS, ".")


@functools.cache
def install():
    subprocess.run(["cp", "--recursive", "--symbolic-link", "--no-clobber", "--no-dereference", VOLUME / "usr", "/"],
                   check=True)
    subprocess.run(["cp", "--recursive", "--no-clobber", VOLUME / "etc", "/"], check=True)
    subprocess.run(["ldconfig"], check=True)
    os.symlink("iptables-nft", "/usr/sbin/iptables")
    write("/etc/containers/containers.conf", PODMAN_SETTINGS)
    write("/etc/docker/daemon.json", DOCKER_SETTINGS)
    subprocess.run("groupadd --system docker && systemctl daemon-reload", shell=True, check=True)
    build_image()


class EngineTest(TenantTest):
    volumes = ("containers",)
    imported = set()

    def setUp(self):
        super().setUp()
        install()

    def import_image(self, engine, **options):
        if (key := (engine, options.get("user"))) not in self.imported:
            self.execute([engine, "import", ARCHIVE, IMAGE], **options)
            self.imported.add(key)

    def shell(self, command, **options):
        """Returns the engine's client once the container's shell, which `command` must start, answers it."""
        container = self.spawn(command, **options)
        self.ask(container, "true")
        return container

    @staticmethod
    def ask(container, script):
        """Returns the script's output, and its status."""
        container.send_line(f'{{ {script}; }} 2>&1 </dev/null; echo "status=$?"')
        output, status = container.expect(r"(?s)(.*?)status=(\d+)\n").groups()
        return output, int(status)

    def assert_uses(self, container, node):
        output, status = self.ask(container, f"gpu-holder {node} kfd")
        self.assertEqual(status, 0, output)

    def assert_refused(self, container, node):
        self.assertIn("Operation not permitted", self.ask(container, f"(: <{node})")[0])

    def leases(self):
        """The leases of each unit that has any, by its id."""
        return {unit["id"]: unit["leases"] for unit in self.status()["gpus"] if unit["leases"]}
