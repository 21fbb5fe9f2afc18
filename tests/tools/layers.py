"""./dev lint layers: holds the source, and the objects in build/default, to the architecture in LAYERS."""

import collections
import ctypes
import fnmatch
import json
import os
import re
import subprocess
import sys

from tests.support import paths

# Every folder of the product, from the bottom up, with the folders and +libraries that it may use. A folder may use
# only those listed before it, whatever a pattern matches. All may use common/base.
LAYERS = """
common/base
common/probe
proto/ring
proto                       +protobuf

# gpuvalet-worker and kfd-smoke
daemon/worker/shaders
daemon/worker/kfd/compat/drm
daemon/worker/kfd           common/probe proto/ring daemon/worker/kfd/* +drm
daemon/worker/code          proto/ring daemon/worker/kfd daemon/worker/shaders +elf +mpack
daemon/worker/relay         proto/ring daemon/worker/kfd
daemon/worker/sandbox       proto daemon/worker/kfd +seccomp
daemon/worker/scrub         proto daemon/worker/kfd daemon/worker/code daemon/worker/shaders
daemon/worker/server        proto* daemon/worker/kfd daemon/worker/code daemon/worker/relay daemon/worker/sandbox
daemon/worker               proto daemon/worker/*
daemon/worker/smoke         common/probe proto* daemon/worker/*

# gpuvaletd: its decisions, the kernel's interfaces, and the code that runs in a child
daemon/policy/health
daemon/policy/model
daemon/policy               daemon/policy/model daemon/policy/health
daemon/policy/queues     daemon/policy*
daemon/policy/transition    daemon/policy*
daemon/policy/scheduler     daemon/policy*
daemon/host/process
daemon/host/udev            common/probe
daemon/host/gate            common/probe daemon/host/* +bpf
daemon/host/holders         common/probe proto daemon/host/*
daemon/host/gpu             common/probe proto daemon/host/* +drm
daemon/config               common/probe daemon/policy* +inih
daemon/store                proto +protobuf
daemon/launcher             proto daemon/store +protobuf
daemon/tasks/common         common/probe proto daemon/host/* daemon/config
daemon/tasks/clean          common/probe proto daemon/policy* daemon/host/* daemon/tasks/common
daemon/tasks/lease          common/probe daemon/policy* daemon/host/* daemon/tasks/*
daemon/tasks/users          daemon/host/process daemon/config daemon/tasks/common
daemon/tasks/disk           daemon/policy* daemon/host/process daemon/store daemon/tasks/common
daemon/tasks/jobs           proto daemon/host/process daemon/store daemon/tasks/common +protobuf +systemd
daemon/tasks/machine        common/probe daemon/policy* daemon/host/* daemon/config daemon/tasks/* +json

# gpuvaletd: the code that runs on the event loop
daemon/loop                 daemon/host/process +event +systemd
daemon/ipc                  proto daemon/policy* daemon/host/process daemon/config daemon/loop +event +systemd
daemon/state                common/probe proto daemon/policy* daemon/host/* daemon/config daemon/store daemon/loop
daemon/report               common/probe proto daemon/policy* daemon/host/process daemon/config daemon/store daemon/loop
                            daemon/state +event
daemon/engine/core          daemon/policy* daemon/host/* daemon/config daemon/tasks/* daemon/loop daemon/state daemon/report
daemon/engine/lease         proto daemon/policy* daemon/host/* daemon/tasks/* daemon/loop daemon/state daemon/report
                            daemon/engine/core
daemon/engine/machine       common/probe proto daemon/policy* daemon/host/* daemon/config daemon/store daemon/tasks/*
                            daemon/loop daemon/state daemon/report daemon/engine/* +event +systemd
daemon/engine               daemon/policy* daemon/host/gate daemon/loop daemon/state daemon/report daemon/engine/*
daemon/providers/jobs       proto daemon/policy* daemon/host/process daemon/config daemon/store daemon/tasks/jobs daemon/loop
                            daemon/state daemon/engine/core +protobuf
daemon/providers            daemon/policy* daemon/host/process daemon/config daemon/loop daemon/state daemon/engine/core
                            daemon/engine/lease
daemon/api                  common/probe proto daemon/policy* daemon/host/* daemon/config daemon/store daemon/tasks/*
                            daemon/loop daemon/ipc daemon/state daemon/report daemon/engine* daemon/providers* +protobuf
daemon                      proto daemon/[!w]* +event

# libgpuvalet. Others reach it through client/lib/include alone.
client/ipc                  proto
client/lib/include
client/lib/lease            proto client/ipc client/lib/include
client/lib/broker           proto* client/ipc client/lib/*
client/lib                  proto client/ipc client/lib/*

# The hooks and the command line
client/align
client/examples             client/lib/include
client/output               proto client/ipc client/lib/include +json
client/pam                  proto client/ipc +pam
client/slurm                proto client/ipc client/lib/include client/output
client/container            client/ipc client/lib/include client/output +json
client/kubelet              proto client/lib/include client/output client/container +curl +event +json +nghttp2
                            +protobuf +systemd +yaml
client/libvirt              common/probe client/ipc client/lib/include client/output +expat
client/cli/options          proto client/ipc client/output
client/cli/status           proto client/ipc client/output client/cli/options +json
client/cli/history          proto client/ipc client/output client/cli/options
client/cli/doctor           proto client/ipc client/output client/cli/options common/probe
client/cli/admin            proto client/ipc client/output client/cli/options client/slurm
client/cli/selftest         proto client/ipc client/output client/cli/options client/lib/include
client/cli/jobs             proto client/ipc client/output client/cli/options +protobuf
client/cli/lease            proto client/ipc client/output client/cli/options client/lib/include client/cli/doctor
                            client/cli/jobs
client/cli                  client/output client/cli/*
"""

# Each library: how its headers' names begin, and how its symbols begin.
LIBRARIES = {
    "bpf": ("bpf/", "bpf_|libbpf_|ring_buffer__"),
    "curl": ("curl/", "curl_"),
    "drm": ("amdgpu.h|libdrm/amdgpu.h|xf86drm", "drm[A-Z]|amdgpu_"),
    "elf": ("gelf.h|libelf.h", "g?elf(32|64)?_"),
    "event": ("event2/|event.h", "event_|evbuffer_|evutil_|evconnlistener_|bufferevent_"),
    "expat": ("expat.h", "XML_"),
    "inih": ("ini.h", "ini_"),
    "json": ("json-c/|json.h", "json_"),
    "mpack": ("mpack.h", "mpack_"),
    "nghttp2": ("nghttp2/", "nghttp2_"),
    "pam": ("security/", "pam_"),
    "protobuf": ("protobuf-c", "protobuf_c_"),
    "seccomp": ("seccomp.h", "seccomp_"),
    "systemd": ("systemd/", "sd_"),
    "yaml": ("yaml.h", "yaml_"),
}

LIBRARY = "client/lib"  # a call of its public functions counts as a use of its public header
MOST_FILES = 20
# A lease's transitions and a device's call each other.
MAY_HAVE_CYCLES = "daemon/policy/transition"

# The policy makes no system call and reads no clock. A task may name its types, but the parent makes the decisions.
POLICY, TASKS = "daemon/policy", "daemon/tasks"
PURE_HEADERS = {"assert.h", "ctype.h", "errno.h", "inttypes.h", "limits.h", "stdarg.h", "stdbool.h", "stddef.h",
                "stdint.h", "stdio.h", "stdlib.h", "string.h", "strings.h", "sys/queue.h", "sys/types.h"}

# These folders run on the event loop. These functions wait for a directory service, or for a lock that a tenant can hold.
ON_THE_LOOP = [f"daemon/{name}" for name in ("loop", "ipc", "state", "report", "engine", "providers", "api")]
MAY_STALL = {"getpwnam", "getpwnam_r", "getpwuid", "getpwuid_r", "getgrnam", "getgrnam_r", "getgrgid", "getgrgid_r",
             "getgrouplist", "user_name_quickly", "pidref_open", "cgroup_holds", "cgroup_holding",
             "process_read", "process_pin",
             "process_read_stat", "process_cgroup_path", "process_live_thread", "process_in_container",
             "process_is_exiting"}
# (file, function): why that call does no harm.
STALL_EXCEPTIONS = {("daemon/ipc/caller.c", "process_in_container"): "only for an admin, or root outside any namespace"}

LIBC = ctypes.CDLL("libc.so.6")
Use = collections.namedtuple("Use", "file target what")  # the target is a file or a +library


def within(path, folder):
    return f"{path}/".startswith(f"{folder}/")


def parse(layers):
    """For each folder, the folders and +libraries that it may use."""
    allowed = {}
    for folder, *patterns in map(str.split, re.split(r"\n(?=\S)", re.sub(r"#.*", "", layers).strip())):
        uses = {folder, "common/base"}
        for pattern in patterns:
            if not (found := fnmatch.filter([*allowed, *(f"+{name}" for name in LIBRARIES)], pattern)):
                raise ValueError(f"{folder} uses {pattern}, which is no library and no folder listed before it")
            uses.update(found)
        allowed[folder] = uses
    return allowed


def library_of(name, column):
    return next((f"+{library}" for library, starts in LIBRARIES.items() if re.match(starts[column], name)), None)


def symbols(*files):
    """Yields (file, symbol, whether the file defines it)."""
    listing = subprocess.check_output(["nm", "--extern-only", "--portability", "--print-file-name", *files], text=True)
    for file, name, kind in re.findall(r"^(.*): ([^\s@]+)\S* (\w)", listing, re.M):
        yield file, name, kind not in "Uvw"


class Product:
    """The product's files, by their paths from the top, with what each includes, defines and refers to."""

    def __init__(self, top, build):
        self.top = top
        self.files = self.find(top, "*.[ch]")
        self.headers = self.files + self.find(build, "*.h")
        objects = {}
        for entry in json.loads((build / "compile_commands.json").read_text()):
            source = (build / entry["file"]).resolve()
            # A generated file belongs to the folder that generates it.
            file = source.relative_to(build if source.is_relative_to(build) else top)
            if file.parts[0] in paths.PRODUCT and not entry["output"].startswith("tests/"):
                objects[str(build / entry["output"])] = re.sub(r"[^/]*\.p/", "", str(file))
        self.definitions, self.references = collections.defaultdict(set), set()
        for built, name, defined in symbols(*objects):
            if not defined:
                self.references.add((objects[built], name))
            elif not hasattr(LIBC, name):  # the preloaded allocator's malloc is not the one that others mean
                self.definitions[name].add(objects[built])

    @staticmethod
    def find(root, pattern):
        return sorted(str(path.relative_to(root)) for folder in paths.PRODUCT for path in (root / folder).rglob(pattern))

    def includes(self):
        """The target is None for a header of the C library's or the kernel's."""
        for file in self.files:
            for mark, name in re.findall(r'^\s*#\s*include\s*([<"])(.*?)[>"]', (self.top / file).read_text(), re.M):
                beside = os.path.normpath(os.path.join(os.path.dirname(file), name))
                if mark == '"' and beside in self.headers:
                    target = beside
                elif name.partition("/")[0] in (*paths.PRODUCT, "tests"):
                    target = name
                elif mark == '"' or name == "gpuvalet.h":
                    target = next((header for header in self.headers if header.endswith(f"/{name}")), None)
                else:
                    target = None
                yield Use(file, target or library_of(name, 0), name)

    def links(self, allowed):
        for file, name in sorted(self.references):
            # Two programs may each define a name. A file means the nearest definition that it may use.
            usable = allowed.get(os.path.dirname(file), ())
            target = max(sorted(self.definitions.get(name, ())), default=library_of(name, 1),
                         key=lambda other: (os.path.dirname(other) in usable, len(os.path.commonpath([file, other]))))
            if name.startswith("gpuvalet_") and target and within(target, LIBRARY) and not within(file, LIBRARY):
                target = f"{LIBRARY}/include/gpuvalet.h"
            if target:
                yield Use(file, target, name)


def check_folders(product, allowed):
    present = set(map(os.path.dirname, product.files))
    yield from (f"{folder}/ is not in LAYERS" for folder in sorted(present - allowed.keys()))
    yield from (f"{folder}/ is in LAYERS, but has no C file" for folder in sorted(allowed.keys() - present))
    sizes = collections.Counter(path.parent.relative_to(product.top) for folder in (*paths.PRODUCT, "tests")
                                for path in (product.top / folder).rglob("*.c"))
    yield from (f"{folder}/ has {size} .c files, and may have {MOST_FILES}" for folder, size in sizes.items()
                if size > MOST_FILES)


def check_direction(uses, allowed):
    for file, target, what in uses:
        folder, used = os.path.dirname(file), os.path.dirname(target) or target
        if folder in allowed and used not in allowed[folder]:
            yield f"{file}: {folder}/ may not use {used} ({what})"


def check_cycles(uses):
    """A use joins the two entries of the folder where its paths part, so one graph has every depth. foo.c is foo.h."""
    graph = collections.defaultdict(dict)
    for use in uses:
        ends = [re.sub(r"\.[ch]$", ".[ch]", path) for path in (use.file, use.target)]
        shared = os.path.commonpath(ends)
        if ends[0] != ends[1] and not within(shared, MAY_HAVE_CYCLES):
            user, used = (os.path.join(shared, os.path.relpath(end, shared or ".").partition("/")[0]) for end in ends)
            graph[user].setdefault(used, use)
    reported = set()
    for start in sorted(graph):
        routes = collections.deque([[start]] if start not in reported else [])
        seen = set()
        while routes:
            route = routes.popleft()
            if start in graph.get(route[-1], ()):
                reported.update(route)
                steps = [graph[user][used] for user, used in zip(route, [*route[1:], start])]
                yield (f"a cycle: {' -> '.join([*route, start])}" +
                       "".join(f"\n    {step.file} uses {step.what}" for step in steps))
                break
            following = sorted(graph.get(route[-1], {}).keys() - seen)
            seen.update(following)
            routes += ([*route, node] for node in following)


def check_policy(includes, links):
    for file, target, what in includes:
        if within(file, POLICY) and not target and what not in PURE_HEADERS:
            yield f"{file}: the policy is pure, and may not include {what}"
    for file, target, what in links:
        if within(file, TASKS) and within(target, POLICY):
            yield f"{file}: a task may not call the policy ({what})"


def check_stalls(product, may_stall, exceptions):
    for name in sorted(may_stall):
        if name not in product.definitions and not hasattr(LIBC, name):
            yield f"{name} is in MAY_STALL, but nothing defines it"
    calls = {(file, name) for file, name in product.references
             if name in may_stall and any(within(file, folder) for folder in ON_THE_LOOP)}
    for file, name in sorted(calls - exceptions.keys()):
        yield f"{file}: {name} can stall the event loop. Call it in a task"
    for file, name in sorted(exceptions.keys() - calls):
        yield f"{file} does not call {name}. Take it out of STALL_EXCEPTIONS"


def check_threads(daemon):
    """The daemon forks its tasks, and a lock that another thread held would stay held in the child."""
    for _, name, _ in symbols(daemon):
        if name in ("pthread_create", "thrd_create"):
            yield f"{daemon.name} may have no thread, but uses {name}"


def violations(top, build, daemon, layers, may_stall, exceptions):
    allowed, product = parse(layers), Product(top, build)
    includes, links = list(product.includes()), list(product.links(allowed))
    uses = [use for use in includes + links if use.target]
    return [*check_folders(product, allowed), *check_direction(uses, allowed),
            *check_cycles(use for use in uses if not use.target.startswith("+")), *check_policy(includes, links),
            *check_stalls(product, may_stall, exceptions), *check_threads(daemon)]


if __name__ == "__main__":
    found = violations(paths.TOP, paths.build_directory("default"), paths.built("gpuvaletd", "default"), LAYERS, MAY_STALL,
                       STALL_EXCEPTIONS)
    sys.exit("\n".join(found) or 0)
