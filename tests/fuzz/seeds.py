"""Each target's first inputs, and the files that it finds around it. An input that once found a fault stays here."""

import json
import pathlib
import time

from tests.support import paths, trees
from tests.support.schema import encode

BUILD = paths.build_directory("fuzz")
TOKEN = b"t" * 16
NEVER = 2**64 - 1
WIPE = {"vram_bytes": 1 << 37, "wiped_bytes": 1 << 36, "reserved_bytes": 1 << 35, "unwiped_bytes": 1 << 35,
        "stranded_bytes": 1 << 30, "gds_bytes": 4096, "ended_at": 1700000000000, "took_ms": 80}
RECEIPT = {"id": "0", "pci": "0000:01:00.0", "cleaning": "firmware", "left_at": 1700000000000, "vram_bytes": 1 << 37,
           "wipe": WIPE, "vram_own": True, "kernel": "6.12", "firmware": "MEC 177", "shortfall": "a\x1b[2J"}
CONFIG = """[Daemon]
Enforce=no
Clean=off
MaxRequests=4
MaxConnections=3
[User 1002]
MaxGPUs=1
MaxDuration=2h
[GPU 02:00.0]
AllowGroups=1001
[GPU 03:00.0]
Scheduler=yes
"""


def piece(tag, content=b""):
    return bytes([tag]) + len(content).to_bytes(2, "little") + content


def make_tree(root):
    """A whole GPU, one in two partitions, and a Radeon, with every kind of file that is read of them."""
    tree = trees.Tree(root)
    tree.add_gpu()
    tree.add_gpu(partitions=2)
    tree.add_gpu(gc=(11, 0, 0))
    first, _, radeon = (f"sys/bus/pci/devices/{pci}" for pci in tree.gpus)
    tree.write(first, current_memory_partition="NPS1", available_compute_partition="SPX, DPX, QPX, CPX",
               available_memory_partition="NPS1, NPS4", product_name="Instinct", gpu_busy_percent=3,
               pp_od_clk_voltage="OD_SCLK:\n0: 500Mhz\n1: 2100Mhz\nOD_MCLK:\n0: 900Mhz\n1: 1300Mhz",
               **{"power/runtime_status": "active", "power/control": "auto", "ip_discovery/die/0/11/0/harvest": 0})
    tree.write(radeon, device="0x6818", boot_vga=1, **{"class": "0x030000", "fw_version/mes_fw_version": "0x63"})
    tree.write(f"{radeon}/drm/card16/card16-DP-1", status="disconnected", enabled="disabled")
    (tree.root / radeon / "current_compute_partition").unlink()
    with (tree.root / trees.TOPOLOGY / "nodes/1/properties").open("a") as properties:
        properties.write("simd_per_cu 4\nmax_waves_per_simd 8\nlds_size_in_kb 64\narray_count 32\n")
    tree.write("sys/module/amdgpu/parameters", noretry=-1, enforce_isolation="N")
    tree.write("usr/share", **{"libdrm/amdgpu.ids": "74A1,\t00,\tAMD Instinct MI300X",
                               "misc/pci.ids": "1002  AMD\n\t6818  Pitcairn XT [Radeon HD 7870]"})
    return tree


def add_holders(tree):
    """The daemon's helpers would wait for these."""
    for pci, render in (tree.gpus[0], 128), (tree.gpus[1], 136):
        rings = ("comp_0.1.0.0", 1), ("comp_1.1.0.0", 2), ("sdma0.0", 2), ("kiq_0.2.1.0", 3)
        tree.write(f"sys/kernel/debug/dri/{pci}", amdgpu_fence_info="\n".join(
            f"--- ring 0 ({ring}) ---\nLast signaled fence 0x1\nLast emitted {last:#x}" for ring, last in rings))
        tree.write(f"sys/kernel/debug/dri/{render}", clients=f"command tgid dev\n{'python':>20} 77 {render} n n 0 0")
    tree.write("sys/class/kfd/kfd/proc/77", vram_1000=0, **{"queues/0/gpuid": 1000})
    tree.write("", **{"dev/kmsg": "6,812,9041,-;amdgpu 0000:01:00.0: amdgpu: GPU reset(1) succeeded!",
                      "0000:01:00.0.power": "1 locked manual 500 1700 900 1300 end"})


def prepare(target, directory):
    """What fuzz_path() finds."""
    tree = make_tree(directory / "root")
    if target == "topology":
        add_holders(tree)
        tree.write(tree.set_memory_counts(tree.gpus[0], ue=1, ce=2, de=3, pages=2), version="table version: 0x21000")
    (directory / "gpuvalet.conf").write_text(CONFIG)
    files = sorted(path for path in (directory / "root").rglob("*") if path.is_file() and not path.is_symlink())
    (directory / "files").write_text("".join(f"{path.relative_to(directory / 'root')}\n" for path in files))


def daemon_requests(_):
    admin, ada, ada_again, other, hurried, hang_up, restart, no_hello, raw = 0, 1, 2, 3, 4, 8, 16, 32, 64

    def ask(tag, **body):
        return piece(tag, encode("wire.Request", {"serial": 1, **body}))

    def acquire(tag, kind="KIND_JOB", **more):
        return ask(tag, acquire={"kind": kind, **more})

    def pod(tag, name, cgroup):
        names = {"kube_namespace": "a", "name": name, "uid": name, "claim": "c"}
        return acquire(tag, "KIND_POD", gpus=["2"], behalf={"key": "c", "cgroup": cgroup, "kubernetes": names})

    def order(verb, *gpus, tag=admin, **more):
        return ask(tag, admin={"verb": verb, "gpus": gpus, **more})

    def vm(tag, *gpus, **more):
        return acquire(tag, "KIND_VM", gpus=gpus, behalf={"key": "v", "vm": "desk", "pid": 1}, **more)

    def book(tag, in_hours, **more):
        return ask(tag, book={"starts_at": int(time.time() + 3600 * in_hours) * 1000, **more})

    return [
        ask(ada | no_hello, hello={"version": 1, "software": "x"}) + ask(ada, status={"follow": True}) +
        acquire(other, note="a\x1b", min_vram_bytes=1) + ask(ada, history={}) + ask(other, release={}),
        acquire(ada, gpus=["0"]) + acquire(other, gpus=["AMD:0"], wait_ms=9000) + ask(admin | restart, status={}) +
        ask(ada, attach={"lease": 1, "token": TOKEN}) + order("REVOKE", lease=1, reason="why"),
        acquire(ada | hang_up, "KIND_RESERVATION", gpus=["1.0-1.1", "01:00.0"], duration_ms=9000000) +
        ask(ada, book={"starts_at": int(time.time() * 1000) + 2000, "duration_ms": 5000, "gpus": ["1"], "note": "a"}) +
        ask(other, book={"starts_at": int(time.time() * 1000) + 3000, "count": 2}) + ask(ada, release={"all": True}),
        ask(ada, environment={}) + ask(ada, extend={"by_ms": 5000}) + acquire(ada_again, "KIND_PROCESS") +
        ask(ada | hurried, release={"gpus": ["1"]}) + ask(admin, release={"lease": 1, "force": True, "canary": True}),
        acquire(ada, count=2, wait_ms=0) + ask(ada, set_power={"level": "POWER_PEAK"}) +
        acquire(other, "KIND_BROKERED") + acquire(ada_again, power="POWER_STANDARD", shared_memory=True),
        order("DRAIN", "0", reason="fan") + order("RESUME", "0-1") + order("ISOLATE", "0", isolation="ISOLATION_ON") +
        order("CLEAN", "1") + order("RELOAD") + order("REVOKE", "0", tag=ada),
        ask(admin, session={"uid": 1001, "open": True, "lease_count": 1, "groups": [1001]}) +
        ask(admin | restart, status={"counters": True}) + ask(admin, session={"uid": 1001, "open": False}),
        ask(ada, partition={"gpu": "0"}) + acquire(other, gpus=["0"]) +
        ask(admin | hurried, partition={"gpu": "0", "mode": "CPX,NPS1", "wait_ms": 9000}) + ask(other, release={}),
        acquire(admin, "KIND_BATCH", gpus=["0"], behalf={"key": "7", "cgroup": 9, "uid": 1001, "groups": [1001]}) +
        acquire(ada, "KIND_CONTAINER", gpus=["1"], behalf={"key": "c", "pid": 1, "pod": "p"}) +
        ask(admin, release={"key": "7"}) + acquire(ada_again, shared=True) + acquire(other, shared=True),
        pod(admin | hang_up, "p", 8) + pod(admin, "q", 9) + pod(ada, "r", 10) + ask(admin | restart, status={}) +
        ask(admin, release={"key": "c"}),
        acquire(ada) + ask(ada, receipt={}) + ask(ada_again, receipt={}) + ask(other, receipt={"lease": 1}) +
        ask(admin | restart, receipt={"inherited": 1}) + ask(other, receipt={"lease": 9}),
        ask(ada, upload={"piece": b"x"}) +
        ask(ada, submit={"acquire": {"kind": "KIND_JOB"}, "token": TOKEN, "log_directory": "/"}) +
        ask(ada, jobs={"after": 1}) + ask(other, jobs={"ids": [1], "until": "FINISHED"}) + ask(admin, cancel={"ids": [1]}),
        ask(ada, history={}) + ask(admin, history={"lease": 1}) + ask(other | no_hello, hello={"version": 0}),
        acquire(other, gpus=["0"]) + book(ada, 24, gpus=["0"], duration_ms=9000000) + book(ada, -1) +
        ask(ada, release={"gpus": ["0"]}) + ask(admin | restart, status={}) + order("REVOKE", lease=2),
        acquire(ada | hang_up, "KIND_RESERVATION", gpus=["0"]) + acquire(ada | hang_up, "KIND_RESERVATION") +
        ask(ada, environment={}) + ask(ada, extend={"by_ms": 5000}) + ask(ada, receipt={}) +
        ask(other, extend={"lease": 1, "by_ms": 1}) + ask(other, release={"lease": 9}) +
        acquire(ada_again, gpus=["0"]) + ask(ada, release={"gpus": ["0"]}) + order("DRAIN", "0") +
        order("REVOKE", "0") + ask(ada, status={"take_ended": True}),
        acquire(ada, gpus=["0"], token=TOKEN) + acquire(other, gpus=["0"]) + ask(other, receipt={}) +
        acquire(ada_again, token=TOKEN, repeated=True) + order("PROMOTE", lease=2) + order("PROMOTE", lease=1) +
        order("PROMOTE", lease=9) + order("REVOKE", lease=9) + ask(ada, restart_worker={}) + acquire(ada),
        vm(ada, "0") + vm(admin) + vm(admin, "0", shared=True) + vm(admin | hang_up, "0") + vm(admin, "2") +
        vm(admin, "0") + order("REVOKE", "0") + ask(admin, release={"key": "v"}),
        ask(admin, exempt={"cgroups": [8, 9]}) + ask(admin, status={}) + ask(admin, exempt={"cgroups": [1]}) +
        ask(admin, exempt={"cgroups": list(range(2, 99))}) + ask(ada, exempt={}),
        acquire(ada, gpus=["7"]) + acquire(ada, count=0) + acquire(ada, note="n" * 2000) + acquire(ada, token=b"t") +
        acquire(other, duration_ms=9000000) + ask(ada, attach={"lease": 9, "token": TOKEN}) +
        ask(admin, partition={"gpu": "0", "mode": "fast"}) + ask(ada, set_power={"level": "POWER_PEAK"}) +
        ask(other, restart_worker={}),
        ask(admin, session={"uid": 1001, "open": True, "lease_count": 1, "groups": [1001], "needs_terminal": True}),
        piece(ada | raw, b"\x01\x08\x01") + piece(other | raw, b"\x80") + ask(admin | no_hello, status={}),
    ]


def stored_state(_):
    def record(**body):
        return piece(0, encode("stored.Record", {"next_lease_id": 9, **body}))

    def unit(slot, **more):
        return record(unit={"slot": slot, "pci": f"0000:{slot // 8 + 1:02}:00.0", "seen_usable": True, **more})

    def slots(*numbers):
        return sum(1 << number for number in numbers).to_bytes(64, "little")

    def lease(number, kind, state, units, **more):
        return record(lease={"id": number, "kind": kind, "state": state, "tenant": 1001, "tenant_name": "ada",
                             "uid": 1001, "groups": [1001], "token": TOKEN, "anchor": {"pid": 1}, "count": 1,
                             "named": slots(), "units": slots(*units), "was_active": state >= 2, "give_up_at": NEVER,
                             "duration": NEVER, "expires_at": NEVER, "idle_since": NEVER, **more})

    leased = {"step": 1, "departing": True, "residue": 2, "last_tenant": 1001}
    return [
        unit(0, **leased) + lease(1, 0, 2, [0], note="a job") + lease(2, 1, 0, [], named=slots(0)) + record(),
        unit(8, **leased) + unit(9, **leased) + lease(3, 3, 2, [8, 9]) + lease(4, 0, 2, [9], outer=3),
        unit(0, **leased) + lease(5, 4, 2, [0], closing=True) + record(session={"uid": 1001, "anchor": {"pid": 1}}),
        unit(0, **leased) + lease(6, 2, 2, [0], worker={"pid": 1}, power=4, power_level="peak", power_keeper={"pid": 1}),
        unit(0, step=2) + lease(7, 0, 3, [0], cause=3, reason="revoked") + unit(8, **leased) + lease(8, 5, 1, [8]),
        unit(0, step=5, reason="it hung", drained=True, proof={"subject": "x", "verdict": 1, "runs": 1}) + unit(40),
        # The reservation goes with its other unit's record, and the job inside it is left.
        unit(9, **leased) + lease(3, 3, 2, [8, 9]) + lease(4, 0, 2, [9], outer=3),
        unit(0, **leased, slicing=1) + lease(1, 2, 2, [0], shared=True, worker={"pid": 1}) +
        lease(2, 2, 2, [0], shared=True, tenant=1002) + unit(8, **leased) + lease(3, 7, 2, [8], key=5),
        unit(0, **leased) + lease(1, 0, 2, [0]) + piece(128 + 1, b"damage"),
    ]


def daemon_replies(_):
    last, hang_up, more, descriptor = 1, 2, 4, 8
    calls = 25
    gpus = [{"id": f"1.{index}", "pci": "0000:02:00.0", "render_minor": 136 + index} for index in range(3)]
    lease = {"id": 7, "kind": "KIND_JOB", "state": "ACTIVE", "uid": 1001, "user": "ada", "note": "a\x1b[2J", "pid": 5,
             "since_at": 1700000000000, "expires_at": 1900000000000, "gpus": gpus, "token": TOKEN, "notices": ["soon"]}
    waiting = {**lease, "state": "WAITING", "wants": "2 GPUs", "place": 1}
    ended = {**lease, "state": "ENDED", "cause": "REVOKED", "reason": "by root"}
    counters = {"grants": 2, "cleans": [{"name": "firmware", "value": 2}], "handovers_within": [1, 2]}
    unit = {"id": "0", "pci": "0000:01:00.0", "render_minor": 128, "name": "AMD Instinct", "mode": "MANAGED",
            "state": "LEASED", "cleaning": "FIRMWARE", "isolation": "ON", "leases": [lease], "vram_bytes": 1 << 37,
            "vram_used_bytes": 1 << 30, "busy_percent": 50, "since_at": 1700000000000, "counters": counters,
            "power": {"level": "POWER_PEAK", "lease": 7, "user": "ada", "applied": "profile_peak"},
            "canary": {"verdict": "VERIFIED", "runs": 1}, "wipe": WIPE}
    partitions = [{**unit, **gpu, "partition": index, "state": "QUARANTINED", "reason": "it hung", "leases": [],
                   "cleaning": "NONE", "cleaning_reason": "old firmware", "dirty": True}
                  for index, gpu in enumerate(gpus[:2])]
    status = {"gpus": [unit, *partitions], "waiting": [waiting], "enforcing": True, "warnings": ["take care"],
              "refusals": [{"uid": 1001, "command": "python", "device": "/dev/kfd", "count": 2}],
              "counters": {"refusals": [{"name": "busy", "value": 1}], "handover_bounds_ms": [10, 100]}}
    pod = {"kube_namespace": "team", "name": "a\x1b[2J", "claim": "c", "count": 4, "names": ["a\x1b[2J", *"bcd"]}
    health = {"uncorrectable": 1, "deferred": 0, "correctable": 2, "retired_pages": 1, "max_retired_pages": 9}
    process = {"pid": 5, "user": "ada", "command": "a\x1b[2J", "vram_bytes": 1 << 30, "pod": pod}
    in_a_pod = {**unit, "leases": [{**lease, "kind": "KIND_POD", "pod": pod}], "pod": pod, "processes": [process],
                "health": health}
    cluster = {**status, "gpus": [in_a_pod], "bookings": [{**waiting, "starts_at": 1800000000000}],
               "ended": [{"lease": 6, "kind": "KIND_JOB", "gpus": "GPU 0", "reason": "a\x1b[2J", "note": "b"}]}
    partitioning = {"pci": "0000:01:00.0", "partitions": 8, "compute": "CPX", "memory": 1, "pending_memory": 4,
                    "compute_modes": ["SPX", "CPX"], "memory_modes": [1, 4]}

    def reply(tag, serial, **body):
        return piece(tag, encode("wire.Reply", {"serial": serial, **body}))

    hello = reply(0, 1, hello={"version": 1})
    everything = hello + reply(last, 2, status=status, leases=[lease], partitioning=partitioning, visible_devices="0,'",
                               receipt={"lease": 7, "gpus": [RECEIPT]},
                               jobs=[{"id": 3, "state": "FAILED", "command": "a\x1b[2J", "gpus": ["1.0"], "reason": "b"}])
    in_pieces = encode("wire.Reply", {"serial": 2, "status": {"gpus": [unit]}})
    return [
        *(piece(call) + everything + hello + reply(descriptor, 2) for call in range(calls)),
        *(piece(call) + hello + reply(last, 2, status=cluster) for call in range(calls)),
        piece(0) + hello + piece(more, in_pieces[:9]) + piece(0, in_pieces[9:]),
        piece(0) + reply(hang_up, 0, error={"code": "BUSY", "message": "too many\n"}),
        piece(1) + hello + reply(0, 2, leases=[waiting]) + reply(descriptor | hang_up, 0, leases=[lease]) + hello +
        reply(0, 2, leases=[lease]) + reply(0, 0, leases=[ended]),
    ]


def worker_requests(_):
    def ask(tag=0, **body):
        return piece(tag, encode("worker.Request", body))

    code_size = paths.built("example_gfx942.co", "fuzz").stat().st_size
    return [
        ask(allocate={"memory": "VRAM", "size": 4096}) + ask(share={"buffer": 1, "gpu": 1}) + ask(export_buffer=1) +
        ask(free_buffer=1),
        ask(create_queue={"engine": "SDMA", "ring_size": 4096, "direct": True}) + ask(set_hang_limit=5) +
        ask(allocate={"gpu": 1, "memory": "VRAM", "size": 1}) + ask(destroy_queue=1),
        ask(create_queue={"engine": "AQL"}) + ask(allocate={"memory": "GTT", "size": code_size}) +
        ask(load_code={"buffer": 2, "size": code_size}) + ask(find_kernel={"code": 3, "name": "add"}) +
        ask(list_symbols={"code": 3, "cursor": 0}) + ask(unload_code=3),
        ask(create_queue={"engine": "AQL"}) + ask(create_queue={"gpu": 1, "engine": "SDMA"}) +
        ask(depend={"queue": 1, "other": 2}) + ask(depend={"queue": 2, "other": 1}) + ask(destroy_queue=2) +
        ask(reserve_scratch={"queue": 1, "wave_size": 1}) + ask(reserve_scratch={"queue": 1, "wave_size": 5000}) +
        ask(describe={"gpu": 1}),
        b"".join(ask(tag, **{"import": {}}) for tag in (1, 1 | 4, 1 | 8, 1 | 16)) + ask(free_buffer=1) + ask(2),
    ]


def worker_replies(_):
    def reply(call, descriptors=0, **body):
        return piece(call + 16 * descriptors, encode("worker.Reply", body))

    nothing = 15
    buffer = {"id": 1, "address": 1 << 32, "size": 8192, "mappable": True}
    queue = {"id": 2, "ring_size": 4096, "sdma_version": 6, "gfx_target_version": 90402, "target": "gfx942"}
    kernel = {"lds_max": 65536, "own_size": 8, "padded_size": 8, "all_size": 64, "workgroup_max": 256,
              "hidden": [8, 12, 16, 20, 22, 24, 26, 28, 30, 32, 36, 40, 44, 48], "required_workgroup": [0, 0, 0]}
    return [
        reply(0, 1, buffer=buffer) + reply(2, 7, queue={**queue, "direct": True}) + reply(6) + reply(7),
        reply(1, buffer={**buffer, "memory": "HOST"}) + reply(2, 6, queue=queue),
        reply(4, 1, buffer=buffer) + reply(nothing, code={"id": 3}) + reply(nothing) + reply(5, kernel=kernel) +
        reply(3, 7, queue=queue),
        reply(4, 1, buffer=buffer) + reply(nothing, code={"id": 3}) + reply(nothing) +
        reply(5, kernel=kernel) +
        reply(13, symbols=[{"name": b"table", "kernel": False, "address": 1 << 32, "size": 20},
                           {"name": b"kernel", "kernel": True, "address": 1 << 33, "size": 64}]) +
        reply(12, facts=[1] * 15) + reply(2, 6, queue=queue) + reply(14, facts=[10 ** 8] * 15) +
        reply(nothing, 1, buffer={**buffer, "size": 1 << 18}),
        # Each without what was asked for, and then a queue that is too new.
        reply(0) + reply(2) + reply(4, 1, buffer=buffer) + reply(nothing) + reply(nothing),
        reply(4, 1, buffer=buffer) + reply(nothing, code={"id": 3}) + reply(nothing) + reply(5),
        reply(2, 6, queue={**queue, "sdma_version": 99}),
        # Sizes that the library once took on trust.
        reply(0, 1, buffer={**buffer, "size": 1}) + reply(1, buffer={**buffer, "memory": "HOST", "size": NEVER}) +
        reply(3, 7, queue={**queue, "ring_size": 1}),
        reply(0, failure={"number": 122, "message": "over\nthe limit"}),
    ]


def code_object(_):
    return [path.read_bytes() for path in sorted(paths.built("example_gfx942.co", "fuzz").parent.glob("*.co"))]


def configuration(_):
    shipped = (paths.TOP / "systemd/gpuvalet.conf").read_text()
    return [text.encode() for text in (
        CONFIG,
        "".join(line[1:] for line in shipped.splitlines(True) if line[1:2].isupper() or line[1:2] == "["),
        '\ufeff[daemon]\r\n Exempt = "root Ada, m.service 7" ; why\r\nAdminGroup=lab\nKillGrace=1.5min\nHistorySize=1GiB\n'
        "MaxBrokeredVRAM=auto\nMaxGPUs=unlimited\nVerify=always\nDirectDoorbells=off\n",
        "[GPU 0000:26:00.0]\nMode=open\nPartition=CPX,NPS4\nService=ollama\nAllowUsers=ada\nIsolation=on\n"
        "[Group lab]\nMaxDuration=forever\n[User ada]\nMaxGPUs=2\n[User ada]\nMaxGPUs=2\n",
        "[Daemon]\nExempt=/sys/fs/cgroup/lxc/101/ lxc.payload.a\n[GPU 1:0.0]\nService=0::/user.slice/a/user@1.service\n",
        '[Daemon]\nAdminGroup="gpu admins"\nExempt=\'a b\', c\n[Group "first years"]\n[GPU 1:0.0]\nAllowGroups="0 1"\n',
        "[Daemon]\nClean=sometimes\n", "[Daemon]\nMaxGPU=1\n", "[User root]\n", "[Deamon]\n", "Enforce\n",
        "Enforce=no\n", "[GPU 0]\n", "[Daemon\n", "[GPU 1:0.0]\nMode=ignore\nService=a\n",
        *(f"[Daemon]\n{lines}\n" for lines in ("Enforce=maybe", "KillGrace=soon", "HistorySize=big", "MaxGPUs=-1",
                                                "MaxGPUs=1\nMaxGPUs=2", "Exempt=a@.service", "Colour=\x1b", "Colour=red",
                                                "AdminGroup=\u201cgpu admins\u201d")),
    )]


def history(_):
    def line(event, lease, gpus, **more):
        return json.dumps({"version": 1, "event": event, "at": 1800000000000, "boot": "b", "lease": lease, "uid": 1001,
                           "since_at": 1700000000000, "user": "ada", "gpus": gpus, **more}, separators=",:") + "\n"

    whole = [{"pci": "0000:01:00.0", "id": "0"}]
    part = [{"pci": "0000:02:00.0", "id": "1.3", "partition": 3, "partitions": 8}]
    return [text.encode() for text in (
        line("grant", 1, whole, kind="job", note="a\x1b\u202e") + line("end", 1, whole, result="exited") +
        line("clean", 1, whole, result="firmware", reason="late"),
        line("grant", 2, part, kind="reservation") + line("end", 3, part, inside=2, reason="why") + '{"vers',
        line("quarantine", 0, part, reason="it hung") + line("end", 4, whole + part, uid=None, user="a.service"),
        line("grant", 5, [{**whole[0], "receipt": RECEIPT}, {**part[0], "receipt": {**RECEIPT, "wipe": 1}}]) +
        line("end", 5, whole + part),
        line("end", 6, whole, command='=x "\r"', held_ms=9, used_ms=3) + line("exit", 6, [], exit_status=143, signal=15),
        "".join(line(event, 7, whole, uid=None, user="namespace:a", namespace="a", pod=pod, claim="c")
                for event, pod in (("grant", "p"), ("join", "p"), ("join", "q"), ("end", "p"))),
    )]


def slurm_configuration(_):
    def files(numbers, gres, slurm="", included=""):
        return b"".join(piece(tag, text.encode()) for tag, text in enumerate((numbers, gres, slurm, included)))

    return [
        files("0,1", "NodeName=gpu[01-04,07],login Name=gpu \\\n File=/dev/dri/renderD[128-129] # two\nName=mps Count=9"),
        files("2,0", 'Name=gpu Type=b File="/dev/dri/renderD129"\nInclude more.conf\nName=gpu Type=c File=/dev/nvidia0',
              "NodeName=DEFAULT Gres=gpu:1\nNodeName=gpu02 Gres=gpu:a:1,gpu:b:1,gpu:c:1",
              "Name=gpu Type=a MultipleFiles=/dev/dri/card0,/dev/dri/renderD128"),
        files("0", "AutoDetect=rsmi\n"),
    ]


def container_configuration(_):
    device = {"type": "c", "major": 226, "minor": 129}
    return [json.dumps(config, separators=",:").encode() for config in (
        {"linux": {"devices": [device], "resources": {"devices": [{"allow": False}, {**device, "allow": True}]}}},
        {"mounts": [{"type": "bind", "source": "/node"}, {"options": ["rbind"], "source": "directory"}],
         "linux": {"resources": {"devices": [{"allow": True, "major": 226, "access": "rwm"}]}}},
        {"annotations": {"io.kubernetes.pod.uid": "p"}, "process": {"env": ["GPUVALET_NO_LEASE=0"]},
         "linux": {"devices": [device, device], "resources": {"devices": [{"allow": True, "type": "a"}]}}},
    )]


def kubelet_calls(_):
    def frame(kind, flags, stream, payload):
        return len(payload).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big") + payload

    def call(stream, path, message, compressed=0):
        return (frame(1, 4, stream, b"\x83\x04" + bytes([len(path)]) + path) +
                frame(0, 1, stream, bytes([compressed]) + len(message).to_bytes(4, "big") + message))

    claims = b"\x0a\x09\x0a\x01n\x12\x01u\x1a\x01c"
    reset = frame(3, 0, 1, b"\0\0\0\x08")
    return [call(1, b"/echo", claims) + call(3, b"/watch", b""), call(1, b"/other", b""), call(1, b"/echo", b"\xff"),
            call(1, b"/echo", claims, 1), call(1, b"/watch", b"") + reset, frame(1, 5, 1, b"\x04\x05/echo"),
            frame(1, 4, 1, b"\x04\x05/echo") + frame(7, 0, 0, bytes(8))]


def kubelet_documents(_):
    uid = "0a1b2c3d-1111-2222-3333-444455556666"
    result = {"driver": "gpuvalet", "pool": "n", "device": "gpu-0", "request": "gpu/big"}
    entry = {"PodUID": uid, "ResourceName": "amd.com/gpu", "DeviceIDs": {"-1": ["gpu-0"], "1": ["gpu-1"]}}

    def claim(*parameters):
        config = [{"source": source, "requests": ["gpu"], "opaque": {"driver": "gpuvalet", "parameters": each}}
                  for source, each in zip(("FromClass", "FromClaim", "FromClaim"), parameters)]
        results = [result, {**result, "adminAccess": True}, {"driver": "other"}]
        return {"metadata": {"namespace": "team", "name": "c", "uid": uid},
                "status": {"allocation": {"devices": {"results": results, "config": config}}}}

    documents = [claim({"kind": "K", "power": "peak"}, {"power": "standard"}, {"power": "peak"}), claim({"power": "peak"}),
                 claim({"power": None}), claim({"speed": 1}),
                 {"Data": {"PodDeviceEntries": [entry, {**entry, "ResourceName": "other"}]}},
                 {"Data": {"PodDeviceEntries": [entry, {**entry, "PodUID": "b"}]}}]
    kubeconfig = """current-context: c
contexts: [{name: c, context: {cluster: k, user: u}}]
clusters: [{name: k, cluster: {server: "https://server", certificate-authority: ca.crt}}]
users: [{name: u, user: {%s}}]"""
    users = ("token: t, exec: null", "client-certificate-data: YQ==, client-key: /key", "exec: {command: c}", "token: ''")
    texts = [f"team_train_{uid}", f"0::/kubepods.slice/kubepods-pod{uid.replace('-', '_')}.slice/c.scope"]
    return [text.encode() for text in [*map(json.dumps, documents), *(kubeconfig % user for user in users), *texts]]


def engine_command(_):
    return [bytes([choice]) + words.replace(" ", "\0").encode() for choice in range(3) for words in (
        "sudo -E docker --context x run -it --rm --device /dev/kfd --gpus=all -e A='b' rocm/pytorch python3",
        "/usr/bin/podman container create --privileged --device=/dev/dri image", "docker compose up",
        "podman run --cgroups=disabled image")]


def topology(directory):
    names = (directory / "files").read_text().splitlines()
    unchanged = [piece(tag, pathlib.Path(directory, "root", name).read_bytes()) for tag, name in enumerate(names)]
    removed = [piece(tag) for tag in range(len(names))]
    return unchanged + removed


def user_queues(_):
    line = b"    00000000: " + b"00001000 " * 8 + b"\n"
    return [b"Node 1, gpu_id 3e8:\n  00000000: c000a100 00008001 c005a200 20000010 00000800 00001000 00000000 00007038\n"
            b"  00000020: 00007f00\nNode 2, gpu_id 3e9:\n  No active runlist\n",
            b"Process 7 PASID 0x8001:\n  Compute queue on device 3e8\n" + 18 * line + b"  SDMA queue on device 3e8\n" + 4 * line]


def domain_xml(_):
    devices = ("<hostdev type='pci'><source><address domain='0x0000' bus='0x26' slot='0x00' function='0x0'/></source>"
               "<address type='pci' slot='2'/></hostdev><hostdev type='usb'><source><address bus='1'/></source></hostdev>")
    whole = f"<domain><uuid>2fa9130f-2879-4a46-9f9e-95ffce90bbf7</uuid><devices>{devices}</devices></domain>"
    return [text.encode() for text in (whole, whole.replace("0x26", "0x126"), "<!DOCTYPE a><a/>", "<domain/>")]


def subordinate_uids(_):
    return [b"ada:100000:65536\n1001:165536:65536\n", b"# none\n\nroot:0x186a0: 1\r\n:1:1\nada:5:18446744073709551615"]


def words(_):
    return [text.encode() for text in ("1h30m", "1.5 hours", "forever", "16GiB", "0000:26:00.0", "cpx,NPS4", "0, 2-3",
                                       "tomorrow at 2:30p.m.", "2027-10-31T02:30:00+02:00", "Jan 15th, 2028 noon UTC",
                                       "mon midnight", "15 dec 9am", "in 2h", "now", "2027-10-31 2:30", "2:30", "0:10",
                                       "\x1b[2J\u202e\U0001f600")]
