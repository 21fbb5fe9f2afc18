"""What a user gets from the source: an installation, Debian packages and RPMs."""

import json
import os
import pathlib
import re
import shutil

from tests.native import harness
from tests.support import testkit
from tests.support.paths import TOP

BUILD_TIMEOUT = 900


@testkit.slow
class Install(harness.DaemonTest):
    def test_a_clone_builds_installs_elsewhere_and_runs(self):
        origin, clone, prefix = (self.directory / name for name in ("origin.git", "clone", "prefix"))
        self.execute([TOP / "tests/tools/snapshot.sh", origin])
        self.execute(["git", "clone", f"file://{origin}", clone])
        self.execute(["meson", "setup", "build", "--buildtype=plain", f"--prefix={prefix}", "-Dintegrate=false"],
                     cwd=clone, timeout=BUILD_TIMEOUT)
        self.execute(["meson", "install", "-C", "build"], cwd=clone, timeout=BUILD_TIMEOUT)
        shutil.rmtree(clone)

        installed = {"PATH": f"{prefix}/bin:{prefix}/sbin"}
        self.start_daemon(env=installed)
        self.assertTrue(pathlib.Path(f"/proc/{self.daemon.pid}/exe").resolve().is_relative_to(prefix.resolve()))
        job = self.gpuvalet("run", "-g", "1", "--", "gpuvalet", "status", "--json", env=installed)
        self.assertEqual([unit["state"] for unit in json.loads(job.stdout)["gpus"]], ["ready", "leased"])

        (library,) = prefix.rglob("libgpuvalet.so")
        found = {"PKG_CONFIG_PATH": f"{library.parent}/pkgconfig", "LD_LIBRARY_PATH": str(library.parent)}
        self.execute("cc -Wall -Werror -o copy share/doc/gpuvalet/examples/copy.c $(pkg-config --cflags --libs gpuvalet)",
                     cwd=prefix, env=found)
        self.assertIn("usage", self.execute([prefix / "copy"], env=found, status=64).stderr)
        self.execute("cc -Wall -Werror -o digits share/doc/gpuvalet/examples/digits.c $(pkg-config --cflags --libs gpuvalet)"
                     " && cc -Wall -Werror -O2 -o train share/doc/gpuvalet/examples/digits_train.c -lm && ./train weights",
                     cwd=prefix, env=found)
        self.assertIn("gfx1100 was asked for",
                      self.execute(["./digits", "weights", "gfx1100"], cwd=prefix, env=found, status=1).stderr)

    def test_a_build_that_cannot_make_the_shaders_fails_and_says_what_to_install(self):
        programs, build = self.directory / "bin", self.directory / "build"
        programs.mkdir()
        for program in pathlib.Path("/usr/bin").iterdir():
            if "clang" not in program.name:
                (programs / program.name).symlink_to(program)
        set_up = self.execute(["meson", "setup", build, "--buildtype=plain", "-Dintegrate=false"], cwd=TOP,
                              env={"PATH": str(programs)}, status=1)
        self.assertIn("Install clang-22 and lld-22", set_up.stdout)

        # A clang that works, and lacks one target.
        (programs / "clang").write_text('#!/bin/sh\n/usr/bin/clang-22 "$@" 2>&1 | grep -vw gfx950\nexit 0\n')
        (programs / "clang").chmod(0o755)
        set_up = self.execute(["meson", "setup", build, "--buildtype=plain", "-Dintegrate=false"], cwd=TOP,
                              env={"PATH": str(programs)}, status=1)
        self.assertIn("does not know gfx950. Install clang-22 and lld-22", set_up.stdout)

    def test_the_packages_pass_lintian(self):
        volume = self.execute([TOP / "tests/guest/machine/volumes/packages.sh"], timeout=BUILD_TIMEOUT).stdout.strip()
        packages = sorted(pathlib.Path(volume, "new").glob("*.deb"))
        self.assertEqual([package.name.partition("_")[0] for package in packages],
                         ["gpuvalet", "libgpuvalet-dev", "libgpuvalet0", "libpam-gpuvalet"])
        no_mailbox = "malformed-contact,bogus-mail-host-in-debian-changelog"
        self.execute(["lintian", "--fail-on", "error,warning", "--suppress-tags", no_mailbox, *packages],
                     timeout=BUILD_TIMEOUT)

    def test_the_rpms_need_no_later_glibc_than_that_of_el9(self):
        built = self.execute([TOP / "tests/guest/machine/volumes/rpm.sh"], timeout=BUILD_TIMEOUT, status=None)
        if built.returncode == os.EX_UNAVAILABLE:
            self.skipTest(built.stderr)
        self.assertEqual(built.returncode, 0, built.stdout + built.stderr)
        packages = sorted(pathlib.Path(built.stdout.strip()).glob("*.rpm"))
        needs = self.execute(["rpm", "--query", "--package", "--requires", *packages]).stdout
        self.assertEqual(max(map(int, re.findall(r"GLIBC_2\.(\d+)", needs))), 34)

    def test_the_packages_have_the_version_of_the_programs(self):
        version = self.gpuvalet("--version").stdout.split()[1]
        self.assertEqual(self.execute("dpkg-parsechangelog --show-field Version", cwd=TOP).stdout.strip(), version)
        self.assertEqual(self.execute("rpmspec --query --srpm --queryformat %{version} rpm/gpuvalet.spec",
                                      cwd=TOP).stdout, version)
