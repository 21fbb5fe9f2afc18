"""Checks that each folder includes only what its layer may use, and that the event loop calls nothing that stalls."""

import os
import re
import sys

from tests.support.paths import TOP

# The libraries, by how the names of their headers begin.
LIBRARIES = {
    "protobuf-c": ("protobuf-c",),
    "libdrm_amdgpu": ("amdgpu.h", "libdrm/amdgpu.h", "xf86drm"),
    "libbpf": ("bpf/",),
    "libevent": ("event2/", "event.h"),
    "libsystemd": ("systemd/",),
    "inih": ("ini.h",),
    "libseccomp": ("seccomp.h",),
    "libelf": ("gelf.h", "libelf.h"),
    "libmpack": ("mpack.h",),
    "json-c": ("json-c/", "json.h"),
    "libpam": ("security/",),
}

MAY_USE = {
    "common/base": set(),
    "proto": {"protobuf-c"},
    "daemon/policy": set(),
    "common/probe": set(),
    "daemon/host": {"common/probe", "libdrm_amdgpu", "libbpf"},
    "daemon/server": {"proto", "daemon/policy", "common/probe", "daemon/host", "protobuf-c", "libevent", "libsystemd",
                      "inih", "json-c"},
    "daemon/worker": {"proto", "common/probe", "protobuf-c", "libseccomp", "libelf", "libmpack"},
    "client": {"proto", "protobuf-c", "json-c", "libpam"},
}

# The policy makes no system call and reads no clock.
PURE_HEADERS = {"assert.h", "ctype.h", "errno.h", "inttypes.h", "limits.h", "stdarg.h", "stdbool.h", "stddef.h",
                "stdint.h", "stdio.h", "stdlib.h", "string.h", "strings.h", "sys/queue.h", "sys/types.h"}

# These files of daemon/server run wholly on the event loop, and these functions wait for a directory service or for a
# lock that a tenant can hold.
ON_THE_LOOP = ("account", "actions", "audit", "behalf", "describe", "listener", "outbox", "peer", "records_load", "redact",
               "request_acquire", "request_admin", "requests", "session", "status", "tell", "tenancy", "turns")
MAY_STALL = (r"getpw(nam|uid)|getgr(nam|gid|ouplist)|user_name_quickly|pidref_open|cgroup_holds|"
             r"process_(read|pin|cgroup_path|live_thread|in_container|is_exiting)")


def owner(source, header):
    """The folder or library that a header belongs to; None for the C library's and the kernel's."""
    beside = source.parent / header
    path = os.path.relpath(beside, TOP) if beside.exists() else header
    for folder in [*MAY_USE, "tests"]:
        if path.startswith(f"{folder}/"):
            return folder
    return next((name for name, beginnings in LIBRARIES.items() if header.startswith(beginnings)), None)


def violations(folder, source):
    allowed = MAY_USE[folder] | {folder, "common/base"}
    if folder == "client" and "doctor" in str(source.relative_to(TOP)):
        allowed.add("common/probe")
    for number, line in enumerate(source.read_text().splitlines(), 1):
        if folder == "daemon/server" and source.stem in ON_THE_LOOP and (call := re.search(rf"\b({MAY_STALL})\(", line)):
            yield f"{source.relative_to(TOP)}:{number}: {call[1]} can stall the event loop"
        if include := re.match(r'\s*#\s*include\s*[<"](.*?)[>"]', line):
            used = owner(source, include[1])
            if used is None and folder == "daemon/policy" and include[1] not in PURE_HEADERS:
                used = include[1]
            if used and used not in allowed:
                yield f"{source.relative_to(TOP)}:{number}: {folder}/ may not use {used}"


if __name__ == "__main__":
    found = [violation for folder in MAY_USE for source in sorted((TOP / folder).rglob("*.[ch]"))
             for violation in violations(folder, source)]
    sys.exit("\n".join(found) or 0)
