"""A tenant's own program that reads and leaves data in LDS and registers, with no code of gpuvalet's in it."""

from tests.support.guest import topology

PLACES = ("LDS", "a vector register", "a scalar register")
MARK = 0x5EC2E7AB  # what gpu-holder leaves in VRAM and GDS


def probe(case, node):
    """One of programs/shader_probe.c's cases, on a node of KFD's topology."""
    return ["shader-probe", case, f"/dev/dri/renderD{node['drm_render_minor']}", node["gpu_id"],
            *topology.context_save_sizes(node), node["gfx_target_version"]]


def compute_units(node):
    return node["simd_count"] // node["simd_per_cu"]


def command(unit):
    """Add a number. It prints what it finds in each of PLACES, and leaves the number there."""
    return probe("leftovers", topology.node_of(unit))


def spread(unit, sought, left):
    """With waves all over the GPU, it prints how many find `sought` in each of PLACES, and leaves `left` there."""
    node = topology.node_of(unit)
    return [*probe("spread", node), compute_units(node), sought, left]
