"""Runs clang-tidy on the C files given, in parallel, each with the flags that it is built with."""

import concurrent.futures
import json
import os
import pathlib
import re
import shlex
import subprocess
import sys

from tests.support.paths import TOP

# The analyser's default budget of paths for each function takes ten times as long.
COMMON_FLAGS = ["-w", "-Xclang", "-analyzer-config", "-Xclang", "max-nodes=20000"]


def preprocessor_flags(command):
    """Only these, because clang does not know all of gcc's others."""
    words = shlex.split(command)
    paired = ("-include", "-isystem", "-idirafter")
    return [word for before, word in zip(["", *words], words)
            if before in paired or word.startswith(("-I", "-D", "-U", "-std=", "-nostdinc", *paired))]


def meson_flags(build):
    commands = json.loads((build / "compile_commands.json").read_text())
    return {(build / entry["file"]).resolve(): (build, preprocessor_flags(entry["command"])) for entry in commands}


def tidy(source, known):
    if source.name.endswith(".bpf.c"):
        multiarch = subprocess.check_output(["gcc", "-print-multiarch"], text=True).strip()
        directory, flags = TOP, ["-target", "bpf", "-O2", "-I.", f"-I/usr/include/{multiarch}"]
    elif source.parent.name in ("shaders", "kernels") or source.name.endswith("_kernel.c") and source not in known:
        directory, flags = TOP, ["-target", "amdgcn-amd-amdhsa", "-mcpu=gfx90a", "-nogpulib", "-ffreestanding",
                                 f"-I{TOP}/daemon/worker/shaders",
                                 # Built-ins that are newer than Debian 12's clang-tidy.
                                 "-D__builtin_readsteadycounter=__builtin_readcyclecounter",
                                 "-D__builtin_amdgcn_ballot_w32=(unsigned)"]
    elif source in known:
        directory, flags = known[source]
    else:
        return f"{source}: nothing builds this file, so it cannot be checked\n"
    done = subprocess.run(["clang-tidy", "--quiet", source, "--", *COMMON_FLAGS, *flags], cwd=directory,
                          text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return re.sub(r"\d+ warnings? generated.\n", "", done.stdout) if done.returncode else ""


def main(names):
    known = meson_flags(TOP / "build/emulator") | meson_flags(TOP / "build/default")
    failed = False
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for findings in pool.map(lambda name: tidy(pathlib.Path(name).resolve(), known), names):
            print(findings, end="", flush=True)
            failed |= bool(findings)
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
