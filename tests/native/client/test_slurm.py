"""`gpuvalet slurm` without Slurm: its gres.conf, its reading of Slurm's files, and its errors."""

import os
import re

from tests.native import harness

# Above Slurm's largest id, so that no real job's cgroup is touched.
JOB = 4000000000
NODE = "gpu07"


class SlurmTest(harness.DaemonTest):
    def setUp(self):
        super().setUp()
        self.told = self.directory / "told"
        self.scontrol(f"printf '%s\\n' \"$@\" >{self.told}")

    def scontrol(self, script):
        (self.directory / "scontrol").write_text(f"#!/bin/sh\n{script}\n")
        (self.directory / "scontrol").chmod(0o755)

    def write(self, name, text):
        (self.directory / name).write_text(text)

    def environment(self, gpus, job=0, **changes):
        return {"PATH": f"{self.directory}:{harness.PATH}", "SLURM_CONF": str(self.directory / "slurm.conf"),
                "SLURMD_NODENAME": NODE, "SLURM_CLUSTER_NAME": "big", "SLURM_JOB_ID": str(JOB + job),
                "SLURM_JOB_UID": "4321", "SLURM_JOB_GPUS": gpus, **changes}

    def hook(self, command, gpus, job=0, status=0, **changes):
        self.told.unlink(missing_ok=True)
        done = self.gpuvalet("slurm", *command.split(), status=status, env=self.environment(gpus, job, **changes))
        if status == 0:
            self.assertFalse(self.told.exists())
        return done.stderr

    def drains(self, command, gpus, status, text, **options):
        self.assertIn(text, self.hook(command, gpus, status=status, **options))
        *words, reason = self.told.read_text().splitlines()
        self.assertEqual(words, ["update", f"NodeName={NODE}", "State=DRAIN"])
        self.assertRegex(reason, rf'\AReason="gpuvalet: .*{re.escape(text)}.*of job \d+\)"\Z')

    def leases(self):
        return {unit["id"]: lease for unit in self.status()["gpus"] for lease in unit["leases"]}

    def gres(self, *arguments, **options):
        return self.gpuvalet("slurm", "gres", "--root", os.fspath(self.root), *arguments, **options)


class Gres(SlurmTest):
    def test_it_follows_partitions_links_and_sockets(self):
        tree = self.tree(1, hive=7, numa_node=1)
        tree.add_gpu(partitions=2, hive=7)
        tree.add_gpu(numa_node=-1)
        kept = tree.add_gpu()
        # Two sockets of three cores, with CPUs that alternate between them, and then the second threads.
        for cpu in range(12):
            tree.write(f"sys/devices/system/cpu/cpu{cpu}/topology", physical_package_id=cpu % 2,
                       thread_siblings_list=f"{cpu % 6},{cpu % 6 + 6}")
        tree.write("sys/devices/system/node", **{"node0/cpulist": "0,2,4,6,8,10", "node1/cpulist": "1,3,5,7,9,11"})
        self.start_daemon(tree, f"Scheduler=yes\n[GPU {kept}]\nScheduler=no\n")
        whole, half = "Name=gpu Type=instinct_mi300x", "Name=gpu Type=instinct_mi300x_1of2"
        self.assertEqual(self.gres().stdout.splitlines()[1:], [
            "#   Gres=gpu:instinct_mi300x:2,gpu:instinct_mi300x_1of2:2",
            "AutoDetect=off",
            f"{whole} File=/dev/dri/renderD128 Flags=no_gpu_env Cores=3-5 Links=-1,0,1,1 # GPU 0, 0000:01:00.0",
            f"{whole} File=/dev/dri/renderD144 Flags=no_gpu_env Links=0,-1,0,0 # GPU 2, 0000:03:00.0",
            f"{half} File=/dev/dri/renderD136 Flags=no_gpu_env Cores=0-2 Links=1,0,-1,2 # GPU 1.0, 0000:02:00.0",
            f"{half} File=/dev/dri/renderD137 Flags=no_gpu_env Cores=0-2 Links=1,0,2,-1 # GPU 1.1, 0000:02:00.0"])

    def test_a_shared_file_names_the_node_and_odd_names_make_valid_types(self):
        tree = self.tree(1)
        tree.write(f"sys/bus/pci/devices/{tree.gpus[0]}", product_name="7900 #XT: (a=b)")
        self.start_daemon(tree, "Scheduler=yes\n")
        self.assertEqual(self.gres("--node", "gpu[01-16]").stdout.splitlines()[2:], [
            "NodeName=gpu[01-16] AutoDetect=off",
            "NodeName=gpu[01-16] Name=gpu Type=amd_7900_xt_a_b File=/dev/dri/renderD128 Flags=no_gpu_env"
            " # GPU 0, 0000:01:00.0"])

    def test_with_no_gpu_for_the_scheduler_it_prints_nothing_and_says_why(self):
        self.start_daemon()
        done = self.gres(status=os.EX_CONFIG)
        self.assertEqual(done.stdout, "")
        self.assertIn("Scheduler=yes", done.stderr)


class WithoutDaemon(SlurmTest):
    def test_a_mistake_is_named_and_drains_nothing(self):
        for command, changes, text in (
                ("", {}, "prolog, epilog and gres"), ("prologue", {}, "prolog, epilog and gres"),
                ("prolog 1", {}, "prolog, epilog and gres"), ("gres --wait 1s", {}, "--wait is for"),
                ("epilog --node a", {}, "--node is for"), ("gres --node a#b", {}, "'a#b'"),
                ("prolog --wait 0", {}, "longer than"), ("prolog", {"SLURM_JOB_ID": ""}, "SLURM_JOB_ID is not set"),
                ("epilog", {"SLURM_JOB_ID": "../1"}, "'../1'"), ("prolog", {"SLURM_JOB_UID": "-1"}, "'-1'"),
                ("prolog", {"SLURM_JOB_SLUID": "s/../../system"}, "'s/../../system'"),
                ("epilog", {"SLURM_JOB_SLUID": "system"}, "SLURM_JOB_SLUID must be"),
                ("prolog", {"SLURM_CONF": ""}, "slurm-prolog in slurm.conf")):
            with self.subTest(command, **changes):
                self.assertIn(text, self.hook(command, "0", status=os.EX_USAGE, **changes))
                self.assertFalse(self.told.exists())

    def test_only_jobs_with_gpus_need_the_daemon(self):
        for verb in ("prolog", "epilog"):
            self.assertEqual(self.hook(verb, ""), "")
            self.drains(verb, "0", os.EX_UNAVAILABLE, "gpuvaletd is not running")

    def test_the_failure_stands_when_scontrol_fails(self):
        self.scontrol("exit 1")
        self.assertIn("Slurm was not told", self.hook("prolog", "0", status=os.EX_UNAVAILABLE))


class Numbers(SlurmTest):
    """GPUs 0, 1 and 2 have render nodes 128, 136 and 144, and GPU 3's partitions 152 and 153."""

    def setUp(self):
        super().setUp()
        tree = self.tree(3)
        tree.add_gpu(partitions=2)
        self.start_daemon(tree, "Scheduler=yes\n")

    def assert_means(self, numbers, ids):
        self.hook("prolog", numbers)
        self.assertEqual(" ".join(self.leases()), ids)
        self.hook("epilog", numbers)

    def test_they_count_device_files_as_slurm_does(self):
        self.write("more-big.conf", "Name=gpu File=/dev/dri/renderD144")
        for text, numbers, ids in (
                ("Name=gpu File=/dev/dri/renderD[144,128]\nName=gpu File=/dev/dri/renderD136\n", "0,2", "1 2"),
                ("Name=nic File=/dev/null\n\n  # Name=gpu File=/dev/x\nname = gpu \\ # on\n files=\"/dev/dri/renderD136\"",
                 "0", "1"),
                ("NodeName=gpu[1-9],gpu[08-10] Name=gpu File=/dev/dri/renderD128\n"
                 "NodeName=a,gpu[0-1][5-7] Name=gpu File=/dev/dri/renderD136\nName=gpu File=/dev/dri/renderD144\n",
                 "1", "1"),
                ("Include more-%c.conf\nName=gpu File=/dev/dri/renderD[152-153]\n", "0,2", "2 3.1"),
                ("Name=gpu MultipleFiles=/dev/dri/card1,/dev/dri/renderD136\nName=gpu File=/dev/dri/renderD128\n",
                 "0", "1"),
                ("AutoDetect=nvml\nNodeName=gpu07 AutoDetect=off Name=gpu File=/dev/nvidia0,/dev/dri/renderD144\n",
                 "0,1", "2"),
                ("Name=gpu File=/dev/nvidia0\n", "0", "")):
            with self.subTest(text):
                self.write("gres.conf", text)
                self.assert_means(numbers, ids)

    def test_several_types_go_in_the_order_of_slurm_conf(self):
        self.write("gres.conf", self.gres().stdout)
        whole, half = "gpu:instinct_mi300x", "gpu:instinct_mi300x_1of2"
        for text, ids in ((f"NodeName=gpu07 Gres={whole}:3,{half}:2", "0 2"),
                          (f"NodeName=gpu06 Gres=gpu:9\nNodeName=gpu07 Gres=nic:2,{half}:2,{whole}:3", "0 3.0"),
                          (f"NodeName=DEFAULT Gres={whole},{half}:2\nNodeName=gpu[01-16] CPUs=4", "0 3.1"),
                          ("NodeName=gpu07 Gres=gpu:5", "0 2")):
            with self.subTest(text):
                self.write("slurm.conf", text)
                self.assert_means("0,2", ids)
        self.write("slurm.conf", "NodeName=gpu06 Gres=gpu:5")
        self.drains("prolog", "0", os.EX_CONFIG, "several types")

    def test_what_cannot_be_mapped_leases_nothing_and_drains_with_the_reason(self):
        self.drains("prolog", "0", os.EX_CONFIG, "gres.conf: No such file")
        for text, reason in (("", "only 0 with a File="), ("Name=gpu Count=2", "only 0 with a File="),
                             ("AutoDetect=rsmi\nName=gpu File=/dev/dri/renderD128", "AutoDetect=rsmi"),
                             ("Name=gpu File=/dev/dri/renderD128\nName=shard Count=8", "Name=shard"),
                             ("Name=gpu File=/dev/dri/renderD129", "renderD129, which is not"),
                             ("Name=gpu File=/dev/dri/card0", "card0, which is not"),
                             ("Name=gpu File=/dev/dri/renderD152", "lacks GPU 3.1"),
                             ("Name=gpu File=/dev/dri/renderD[128", "where a list"),
                             ("Name=gpu File=/dev/dri/renderD[9-1]", "where a list"),
                             ("NodeName=n[0-99999999999999999999] Name=gpu", "where a list"),
                             ("Include gres.conf", "includes itself")):
            with self.subTest(text):
                self.write("gres.conf", text)
                self.drains("prolog", "0", os.EX_CONFIG, reason)
        self.write("gres.conf", "Name=gpu File=/dev/dri/renderD128")
        self.drains("prolog", "0-1", os.EX_USAGE, "not '0-1'")
        self.assertEqual(self.leases(), {})


class Hooks(SlurmTest):
    def setUp(self):
        super().setUp()
        self.start_daemon(config="Scheduler=yes\nMaxGpus=1\n")
        self.write("gres.conf", self.gres().stdout)

    def test_the_lease_is_the_user_s_outlives_the_daemon_and_both_hooks_repeat(self):
        self.hook("prolog", "0,1")
        first = self.leases()
        self.assertEqual([first["1"][key] for key in ("kind", "uid", "note", "gpus")],
                         ["batch", 4321, f"Slurm job {JOB}", ["0", "1"]])
        self.restart_daemon()
        self.hook("prolog", "0,1")
        self.hook("epilog", "", job=1)
        self.assertEqual(self.leases()["0"]["id"], first["0"]["id"])
        # As for a job that the controller has forgotten.
        self.hook("epilog", "")
        self.assertEqual(self.leases(), {})
        self.hook("prolog", "1", job=1)
        self.hook("epilog", "0,1")
        self.assertEqual(list(self.leases()), ["1"])

    def test_a_job_that_had_no_epilog_gives_way(self):
        self.hook("prolog", "0,1")
        self.assertIn(f"job {JOB} had no epilog", self.hook("prolog", "1", job=1))
        self.assertEqual({gpu: lease["note"] for gpu, lease in self.leases().items()}, {"1": f"Slurm job {JOB + 1}"})
        self.hook("prolog", "0", job=1)
        self.assertEqual(list(self.leases()), ["0"])

    def test_a_gpu_that_is_out_of_service_drains_the_node(self):
        self.hook("prolog", "1")
        self.gpuvalet("drain", "1", "--reason", 'the "fan"\nrattles')
        for verb in ("epilog", "epilog", "prolog"):
            self.drains(verb, "1", os.EX_UNAVAILABLE, r'the "fan"\nrattles')
        self.hook("prolog", "0", job=1)

    def test_a_prolog_gives_up_on_a_gpu_that_someone_else_has(self):
        self.configure("")
        self.gpuvalet("reload")
        self.hold("-g", "0")
        self.drains("prolog --wait 1s", "0", os.EX_TEMPFAIL, "GPU 0")
        self.assertEqual((self.leases()["0"]["kind"], self.status()["waiting"]), ("job", []))
