"""What one boot adds to the cached root file system: an initramfs, and an archive that it unpacks over the root."""

import io
import os
import pathlib
import shutil
import subprocess
import tarfile

from tests.support import paths, schema

HERE = pathlib.Path(__file__).resolve().parent
BUILD = paths.build_directory("default")
HOME = "/opt/gpuvalet"

# They cost seconds of an emulated boot, or would start in the middle of a test.
MASKED = """apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service
    fstrim.timer systemd-tmpfiles-clean.timer getty.target dev-hugepages.mount dev-mqueue.mount
    sys-fs-fuse-connections.mount sys-kernel-config.mount sys-kernel-tracing.mount modprobe@.service
    kmod-static-nodes.service proc-sys-fs-binfmt_misc.automount systemd-binfmt.service systemd-firstboot.service
    systemd-journal-flush.service systemd-machine-id-commit.service systemd-pstore.service
    systemd-random-seed.service systemd-remount-fs.service systemd-update-utmp.service
    systemd-update-utmp-runlevel.service user@.service""".split()
# Tests that log in start it themselves.
DISABLED = ["ssh.service"]


def write_initramfs(path, kernel):
    tree = path.with_suffix(".tree")
    shutil.copytree(kernel / "early", tree)
    for directory in ("bin", "dev", "root"):
        (tree / directory).mkdir()
    shutil.copy("/bin/busybox", tree / "bin/sh")
    for applet in ("chroot", "mkdir", "modprobe", "mount", "switch_root", "tar"):
        (tree / "bin" / applet).symlink_to("sh")
    shutil.copy(HERE / "init", tree)
    with path.open("wb") as archive:
        subprocess.run("chmod -R a+rX . && find . | cpio --quiet -o -H newc -R 0:0", shell=True, cwd=tree,
                       stdout=archive, check=True)


class Overlay(tarfile.TarFile):
    """Files for the guest's root. They are root's and readable by all, whoever builds them under whatever umask."""

    def put(self, name, content, executable=False):
        entry = tarfile.TarInfo(str(name).lstrip("/"))
        entry.size, entry.mode = len(content), 0o755 if executable else 0o644
        self.addfile(entry, io.BytesIO(content))

    def link(self, name, target):
        entry = tarfile.TarInfo(str(name).lstrip("/"))
        entry.type, entry.linkname = tarfile.SYMTYPE, str(target)
        self.addfile(entry)

    def copy(self, source, name):
        if source.is_symlink():
            self.link(name, os.readlink(source))
        elif source.is_file():
            self.put(name, source.read_bytes(), os.access(source, os.X_OK))
        elif source.name != "__pycache__":
            for child in source.iterdir():
                # /lib is a link in the guest, and must stay one.
                self.copy(child, "/usr/lib" if f"{name}/{child.name}" == "/lib" else f"{name}/{child.name}")


def add_test_programs(overlay):
    for target in paths.targets("default"):
        program = pathlib.Path(target["filename"][0])
        unit_test = program.is_relative_to(BUILD / "tests/unit")
        if target["type"] == "executable" and not target["installed"] and not unit_test and program.exists():
            overlay.copy(program, f"{HOME}/bin/{program.name}")


def write_overlay(path, product, files):
    """product is a tree from `meson install`, or None. files maps paths under HOME to their contents."""
    with Overlay.open(path, "w", format=tarfile.GNU_FORMAT) as overlay:
        overlay.copy(HERE / "files", "")
        for unit in MASKED:
            overlay.link(f"/etc/systemd/system/{unit}", "/dev/null")
        for unit in DISABLED:
            overlay.link(f"/etc/systemd/system/multi-user.target.wants/{unit}", "/dev/null")
        for module in (paths.TOP / "tests").rglob("*.py"):
            overlay.copy(module, f"{HOME}/{module.relative_to(paths.TOP)}")
        overlay.put("/usr/lib/python3/dist-packages/gpuvalet-tests.pth", f"{HOME}\n".encode())
        overlay.put(schema.IN_GUEST, schema.DESCRIPTORS)
        add_test_programs(overlay)
        overlay.copy(paths.built("driver_trace.bpf.o", "default"), f"{HOME}/driver_trace.bpf.o")
        if product and product.exists():
            overlay.copy(product, "")
            if any(product.rglob("gpuvalet.service")):
                overlay.put(f"{HOME}/installed", b"")
        for name, content in files.items():
            overlay.put(os.path.join(HOME, name), content, executable=content.startswith(b"#!"))


def write_volume(path, directory):
    used = int(subprocess.check_output(["du", "--summarize", "--apparent-size", "-m", directory]).split()[0])
    subprocess.run(["fakeroot", "/sbin/mke2fs", "-q", "-t", "ext4", "-O", "^has_journal,^metadata_csum", "-d",
                    directory, path, f"{2 * used + 1024}M"], check=True, stdout=subprocess.DEVNULL)
