"""sysfs trees for `--root`: small generated ones, and those recorded on real machines."""

import atexit
import functools
import os
import pathlib
import shutil
import subprocess
import tempfile
import unittest

from tests.support import paths

RECORDINGS = pathlib.Path(os.environ.get("GPUVALET_RECORDINGS", paths.TOP.parent / "shared/sysfs"))
TOPOLOGY = "sys/devices/virtual/kfd/kfd/topology"


@functools.cache
def unpack(name):
    """Returns the root of that recording, which all the cases share. It is thousands of files, so it goes in memory."""
    archive = RECORDINGS / f"{name}.tar.xz"
    if not archive.exists():
        raise unittest.SkipTest(f"there is no recording {archive}; GPUVALET_RECORDINGS names its directory")
    directory = tempfile.mkdtemp(prefix="gpuvalet-", dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)
    atexit.register(shutil.rmtree, directory)
    subprocess.run(["tar", "--no-same-owner", "-xf", archive, "-C", directory], check=True)
    return pathlib.Path(directory, name)


def properties(**values):
    return "\n".join(f"{key} {value}" for key, value in values.items())


class Tree:
    """A machine that starts with no GPU."""

    def __init__(self, root):
        self.root = pathlib.Path(root)
        self.gpus = []
        self.kfd_nodes = 0
        for directory in ("sys/bus/pci/devices", "sys/class/drm"):
            (self.root / directory).mkdir(parents=True)

    def __fspath__(self):
        return str(self.root)

    def write(self, directory, **files):
        for name, value in files.items():
            path = self.root / directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{value}\n")

    def link(self, name, target):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(os.path.relpath(self.root / target, path.parent))

    def add_kfd_node(self, gpu_id, **values):
        node = f"{TOPOLOGY}/nodes/{self.kfd_nodes}"
        self.write(node, gpu_id=gpu_id, properties=properties(**values))
        self.kfd_nodes += 1
        return node

    def add_kfd(self):
        self.write("sys/devices/virtual/kfd/kfd", dev="240:0")
        self.write(TOPOLOGY, generation_id=1)
        self.link("sys/class/kfd/kfd", "sys/devices/virtual/kfd/kfd")
        self.add_kfd_node(0, cpu_cores_count=8, simd_count=0, drm_render_minor=0)

    def add_drm_nodes(self, device, card):
        for name, minor in ((f"card{card}", card), (f"renderD{128 + card}", 128 + card)):
            node = f"{device}/drm/{name}"
            self.write(node, dev=f"226:{minor}", uevent=f"MAJOR=226\nMINOR={minor}\nDEVNAME=dri/{name}")
            self.link(f"{node}/device", device)
            self.link(f"sys/class/drm/{name}", node)
            self.link(f"sys/dev/char/226:{minor}", node)

    def set_memory_counts(self, pci, ue=0, ce=0, de=0, pages=0):
        """Gives the GPU the driver's RAS files, or changes them. Each changes at a stroke, as in sysfs."""
        ras = self.root / "sys/bus/pci/devices" / pci / "ras"
        ras.mkdir(exist_ok=True)
        for name, text in (("umc_err_count", f"ue: {ue}\nce: {ce}\nde: {de}\n"),
                           ("gpu_vram_bad_pages", "".join(f"{page:#010x} : 0x00001000 : R\n" for page in range(pages)))):
            (ras / "new").write_text(text)
            (ras / "new").replace(ras / name)
        return ras

    def add_gpu(self, partitions=1, vram_gib=192, numa_node=0, hive=0, mec=177, gc=(9, 4, 3), svm=True):
        """Adds an MI300X on the next bus (01, 02, ...) and returns its PCI address."""
        if not self.gpus:
            self.add_kfd()
        bus, first_card = len(self.gpus) + 1, 8 * len(self.gpus)
        pci = f"0000:{bus:02x}:00.0"
        device = f"sys/devices/pci0000:00/{pci}"
        self.write(device, vendor="0x1002", device="0x74a1", revision="0x00", numa_node=numa_node,
                   uevent=f"DRIVER=amdgpu\nPCI_CLASS=120000\nPCI_ID=1002:74A1\nPCI_SLOT_NAME={pci}",
                   current_compute_partition={1: "SPX", 2: "DPX", 4: "QPX", 8: "CPX"}[partitions],
                   mem_info_vram_total=vram_gib << 30, mem_info_vram_used=0, run_cleaner_shader="",
                   enforce_isolation=" ".join("0" * partitions), power_dpm_force_performance_level="auto",
                   **{"class": "0x120000", "fw_version/mec_fw_version": f"{mec:#010x}"})
        self.write(f"{device}/ip_discovery/die/0/11/0", major=gc[0], minor=gc[1], revision=gc[2])
        self.link(f"sys/bus/pci/devices/{pci}", device)
        self.link(f"sys/bus/pci/drivers/amdgpu/{pci}", device)
        self.link(f"{device}/driver", "sys/bus/pci/drivers/amdgpu")
        for index in range(partitions):
            card = first_card + index
            self.add_drm_nodes(f"sys/devices/platform/amdgpu_xcp_{card}" if index else device, card)
            node = self.add_kfd_node(1000 + card, cpu_cores_count=0, simd_count=1216 // partitions, mem_banks_count=1,
                                     gfx_target_version=90402, vendor_id=0x1002, device_id=0x74a1, domain=0,
                                     location_id=bus << 8 | index, drm_render_minor=128 + card, hive_id=hive,
                                     fw_version=mec, num_xcc=8 // partitions, capability=0xa477a280 | svm << 27)
            self.write(f"{node}/mem_banks/0",
                       properties=properties(heap_type=1, size_in_bytes=(vram_gib << 30) // partitions))
        self.gpus.append(pci)
        return pci
