"""The machines that the guest can be, and the kernels that it can boot."""

import dataclasses

KERNELS = ("6.12", "newest", "6.1", "6.12.88")
ONLY_BY_NAME = "6.12.88"  # the last whose KFD hands out VRAM uncleared; a mirror may drop it at any time


@dataclasses.dataclass(frozen=True)
class Machine:
    gpus: dict[int, str]  # by PCI bus: how tests/emulator/main.c is told of the GPU
    kernel: str = KERNELS[0]  # unless another is asked for
    modprobe: str = ""  # for /etc/modprobe.d
    iommu: bool = False  # it is then a q35, with each GPU behind a PCI Express root port

    @property
    def main_bus(self):
        return "pcie.0" if self.iommu else "pci.0"


MI300X = "chip=mi300x,vram=6144"
RADEON = "chip=rx7900xtx,vram=4096,bar=256"
EIGHT_BUSES = (0x05, 0x26, 0x46, 0x65, 0x85, 0xA6, 0xC6, 0xE5)
# As if kept for a virtual machine. vfio-pci takes no device without an IOMMU.
LAST_ON_STUB = ("install amdgpu echo pci-stub >/sys/bus/pci/devices/0000:63:00.0/driver_override && "
                "modprobe pci-stub && modprobe --ignore-install amdgpu $CMDLINE_OPTS\n")
IN_CPX = "options amdgpu user_partt_mode=4\n"  # the driver sets the mode as it loads, whatever it finds

# The driver has a cleaner shader for the MI300X from MEC firmware 153 on.
MACHINES = {
    "mi300x": Machine(dict.fromkeys(EIGHT_BUSES[:2], f"{MI300X},mec=177,hive")),
    "mi300x-8": Machine(dict.fromkeys(EIGHT_BUSES, f"{MI300X},mec=177,hive"), modprobe=IN_CPX),
    "mi300x-oldfw": Machine(dict.fromkeys(EIGHT_BUSES[:2], f"{MI300X},mec=149")),
    "mi300x-ras": Machine({EIGHT_BUSES[0]: f"{MI300X},mec=177,ras"}),
    # The driver takes them from last to first, so KFD lists the boot display between the others.
    "workstation": Machine({bus: f"{RADEON},mec=2450{',vga' * (bus == 0x03)}" for bus in (0x26, 0x03, 0x43, 0x63)},
                           modprobe=LAST_ON_STUB),
    "rdna3-new": Machine(dict.fromkeys((0x26, 0x43), f"{RADEON},mec=3450"), "newest", "options amdgpu user_queue=1\n"),
    # The emulator's log reaches the guest's memory through the first GPU, which must therefore never go to vfio-pci.
    "passthrough": Machine({0x63: f"{RADEON},mec=3450", 0x26: f"{RADEON},mec=3450", 0x46: f"{MI300X},mec=177"}, "newest",
                           LAST_ON_STUB, iommu=True),
}
