"""KFD's view of the GPUs, for programs that use it without gpuvalet."""

import contextlib
import pathlib

KFD = pathlib.Path("/sys/class/kfd/kfd")


def nodes():
    """KFD's GPU nodes, as their properties with `gpu_id` and `path`."""
    for path in sorted(KFD.glob("topology/nodes/*"), key=lambda path: int(path.name))[1:]:
        with contextlib.suppress(FileNotFoundError):  # during a partition switch
            lines = (path / "properties").read_text().splitlines()
            yield {**{key: int(value) for key, value in map(str.split, lines)},
                   "gpu_id": int((path / "gpu_id").read_text()), "path": path}


def node_of(unit):
    return next(node for node in nodes() if node["drm_render_minor"] == unit["render_minor"])


def context_save_sizes(node):
    """Of the control stack, of one XCC's area, and of the whole mapping, as kfd_queue_ctx_save_restore_size has them."""
    gfx9, xccs = node["wave_front_size"] == 64, node.get("num_xcc", 1)
    units = node["simd_count"] // node["simd_per_cu"] // xccs
    waves = units * (40 if gfx9 else 32)
    control_stack = round_up(40 + waves * (8 if gfx9 else 12) + 8)
    area = control_stack + round_up(units * ((0x80000 if gfx9 else 0x60000) + 0x4000 + 0x10000 + 0x1000))
    return control_stack, area, round_up((area + round_up(32 * waves, 64)) * xccs)


def round_up(size, unit=4096):
    return -(-size // unit) * unit
