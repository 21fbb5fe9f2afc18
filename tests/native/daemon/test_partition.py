"""What can be said of partition modes without a driver that switches them."""

import json
import pathlib

from tests.native import harness


class Modes(harness.DaemonTest):
    def start_with(self, config="", partitions=1, **files):
        tree = self.tree(1, partitions=partitions)
        self.device = pathlib.Path(tree, "sys/bus/pci/devices", tree.gpus[0])
        tree.write(self.device, **{"available_compute_partition": "SPX, DPX, QPX, CPX",
                                   "current_memory_partition": "NPS1", **files})
        self.start_daemon(tree, config)

    def modes(self, *arguments):
        return json.loads(self.gpuvalet("partition", "--json", "0", *arguments).stdout)

    def refusal(self, status, *arguments):
        return self.gpuvalet("partition", *arguments, status=status).stderr

    def test_only_modes_that_suit_the_memory_mode_are_on_offer(self):
        self.start_with(partitions=8, current_memory_partition="NPS4")
        modes = self.modes()
        self.assertEqual([modes[key] for key in ("compute", "memory", "partitions", "compute_modes", "memory_modes")],
                         ["CPX", "NPS4", 8, ["QPX", "CPX"], []])
        self.assertIn("does not allow SPX with NPS4; it allows QPX, CPX", self.refusal(64, "0", "spx"))
        self.assertIn("does not allow TPX", self.refusal(64, "0", "TPX"))
        self.assertIn("Linux 6.13", self.refusal(69, "0", "NPS1"))
        self.assertEqual(self.modes("cpx", "nps4"), modes)
        self.assertEqual((self.device / "current_compute_partition").read_text(), "CPX\n")

    def test_mistakes_are_named(self):
        self.start_with()
        for mode in ("XPX", "CPX,SPX", "NPS9", "CP"):
            self.assertRegex(self.refusal(64, "0", mode), f"{mode}.* SPX, DPX, TPX, QPX or CPX")
        self.assertIn("no GPU", self.refusal(64, "1"))

    def test_a_memory_mode_is_pending_until_the_driver_is_reloaded(self):
        self.start_with(available_memory_partition="NPS1, NPS4")
        self.assertIn("it allows NPS1, NPS4", self.refusal(64, "0", "NPS2"))
        self.assertIn("does not allow DPX with NPS4", self.refusal(64, "0", "DPX,NPS4"))
        self.modes("NPS4")
        current = self.device / "current_memory_partition"
        self.assertEqual(current.read_text(), "NPS4")
        current.write_text("NPS1\n")  # as the driver goes on showing it
        self.assertEqual(self.modes()["pending_memory"], "NPS4")
        self.assertIn("modprobe", self.gpuvalet("partition", "0").stdout)
        current.write_text("NPS4\n")
        self.assertIsNone(self.modes()["pending_memory"])

    def test_a_wait_goes_on_across_a_restart_and_runs_out_as_usual(self):
        self.start_with()
        self.hold()
        idle = self.status()["gpus"]
        switch = self.spawn(["gpuvalet", "partition", "0", "CPX", "--wait", "2s"])
        self.wait_status(lambda status: status["gpus"][0]["reason"] != idle[0]["reason"])
        self.restart_daemon()
        self.assertEqual(switch.finish(), 75)

    def test_no_compute_mode_suits_nps8(self):
        self.start_with(available_memory_partition="NPS1, NPS4, NPS8")
        self.assertIn("does not allow CPX with NPS8; it allows no compute mode", self.refusal(64, "0", "CPX,NPS8"))

    def test_partitions_that_can_take_each_other_s_memory_are_a_warning(self):
        self.start_with(partitions=2, compute_partition_mem_alloc_mode="ALL")
        self.assertIn("can take its neighbours' VRAM", self.status()["warnings"][0])
        self.assertIn("write CAPPING", " ".join(self.gpuvalet("doctor", "-v", "--root", self.root.root).stdout.split()))

    def test_a_configured_mode_that_cannot_be_had_is_a_warning(self):
        self.start_with("[GPU 01:00.0]\nPartition=tpx\n")
        self.assertRegex(self.status()["warnings"][0], "Partition= was not applied .* does not allow TPX")

    def test_a_guest_is_told_that_the_host_decides(self):
        self.start_with(device="0x74b5")
        self.assertIn("the host decides", self.modes()["reason"])
        self.assertIn("the host decides", self.refusal(69, "0", "CPX"))
        self.assertIn("SR-IOV", self.gpuvalet("doctor", "-v", "--root", self.root.root).stdout)

    def test_doctor_reports_a_gim_host_s_functions_and_scheduling(self):
        tree = self.tree(2)
        tree.write("sys/module/gim/parameters", vf_num="1,12", sch_policy="1,2")
        for pci in tree.gpus:
            (tree.root / "sys/bus/pci/devices" / pci / "driver").unlink()
            tree.link(f"sys/devices/pci0000:00/{pci}/driver", "sys/bus/pci/drivers/gim")
            tree.write(f"sys/devices/pci0000:00/{pci}", uevent="DRIVER=gim")
        self.assertRegex(" ".join(self.gpuvalet("doctor", "-v", "--root", tree.root).stdout.split()),
                         "1 virtual function; its scheduling is solid.* 12 virtual functions; its scheduling is liquid")
