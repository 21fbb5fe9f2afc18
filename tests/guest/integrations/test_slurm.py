"""Debian's slurmctld and slurmd, the host's release and sid's, with the installed prolog and epilog."""

import json
import os
import re

from tests.guest import harness
from tests.guest.integrations import test_rocm
from tests.support import testkit
from tests.support.guest import cluster
from tests.support.guest.tenants import GPU0, GPU1, TenantTest

# Prints the render nodes that open.
OPENS = "echo opens: $(for node in /dev/dri/renderD*; do (exec 3<>$node) 2>/dev/null && echo $node; done)."


@testkit.slow
class SlurmTest(TenantTest):
    volumes = ("slurm",)

    def setUp(self):
        super().setUp()
        self.reconfigure("[Daemon]\nScheduler=yes\n")
        self.addCleanup(self.end_jobs)
        self.both = set(self.nodes)

    def end_jobs(self):
        cluster.stop()
        for lease in {lease["id"] for unit in self.status()["gpus"] for lease in unit["leases"]}:
            self.gpuvalet("revoke", "--lease", lease)

    def diagnostics(self):
        return f"{super().diagnostics()}\n--- Slurm's journal\n{cluster.log(self.began)}"

    def srun(self, user, *options, script=OPENS):
        """Returns the job, which runs until finish(). `opens` is what it could open."""
        job = self.spawn(["srun", *options, "sh", "-c", f"{script}; exec cat"], user=user)
        job.opens = self.opened(job)
        return job

    @staticmethod
    def opened(job):
        return set(job.expect(r"^opens:(.*)\.\n")[1].split())

    def assert_does_not_run(self, user, *options):
        done = self.execute(["srun", *options, "echo", "it ran"], user=user, status=None)
        self.assertNotEqual(done.returncode, 0)
        self.assertEqual(done.stdout, "")

    def hook(self, name, job, gpus, *arguments, uid=1001, more=()):
        """The command that runs it again as slurmd did."""
        return ["env", "-i", f"SLURM_JOB_ID={job}", f"SLURM_JOB_UID={uid}", f"SLURM_JOB_GPUS={gpus}", *more,
                f"SLURMD_NODENAME={cluster.NODE}", f"SLURM_CONF={cluster.ETC}/slurm.conf", cluster.hook(name), *arguments]


class Jobs(SlurmTest):
    def test_two_users_take_turns_with_a_clean_between(self):
        self.reconfigure(f"[GPU {GPU1}]\nScheduler=yes\n")
        cluster.start()
        for command in (["run", "-g", "1", "true"], ["reserve", "-g", "1"]):
            self.assertIn("scheduler", self.gpuvalet(*command, user="tenant1", status=os.EX_NOPERM).stderr)
        self.assertEqual(self.gpuvalet("run", "printenv", "GPUVALET_GPUS", user="tenant3").stdout, "0\n")

        command = ["srun", "--gres=gpu:1", "gpu-holder", self.nodes[1], "kfd"]
        first = self.holding(command, user="tenant1")
        self.assertEqual([(lease["kind"], lease["user"], lease["note"]) for lease in self.unit(1)["leases"]],
                         [("batch", "tenant1", "Slurm job 1")])
        self.assertFalse(self.can_open(self.nodes[1], "tenant1"))
        second = self.spawn(command, user="tenant2")
        second.expect("queued and waiting")
        self.assertEqual(first.finish(), 0)
        second.expect("^holding")
        self.assert_cleaned_between(GPU1, "tenant1", "tenant2")
        self.assertEqual(second.finish(), 0)
        receipt = self.execute(["srun", "--gres=gpu:1", "gpuvalet", "receipt"], user="tenant3").stdout
        self.assertIn(f"GPU 1 ({GPU1}): complete", receipt)
        cluster.wait_node("idle")
        self.assertEqual(self.unit(1)["state"], "ready")
        self.assertEqual(cluster.job_cgroups(), [])

    def test_one_user_s_two_jobs_are_each_fenced_to_their_own_gpu(self):
        """Slurm's own fence is off, and its numbers run against gpuvalet's."""
        cluster.start(f"Name=gpu File={self.nodes[1]}\nName=gpu File={self.nodes[0]}\n", "gpu:2",
                      constrain_devices=False)
        twice = f"{OPENS}; echo number $SLURM_STEP_GPUS.; read go; {OPENS}"
        jobs = [self.srun("tenant1", "--gres=gpu:1", script=twice) for _ in range(2)]
        by_number = {job.expect(r"^number (\d)\.")[1]: job for job in jobs}
        on_one, on_zero = by_number["0"], by_number["1"]
        self.assertEqual((on_zero.opens, on_one.opens), ({self.nodes[0]}, {self.nodes[1]}))
        self.assertEqual(self.srun("tenant1").opens, set())

        since = self.log.mark()
        on_zero.send_line()
        self.assertEqual(on_zero.finish(), 0)
        self.log.wait("clean", after=since, pci=GPU0, cleaned=1)
        self.restart()
        on_one.send_line()
        self.assertEqual(self.opened(on_one), {self.nodes[1]})
        self.assertEqual(self.log.events("clean", after=since, pci=GPU1), [])

    def test_every_step_has_the_lease_and_the_hooks_can_be_repeated(self):
        """Without PrologFlags, the job has no process on the node between its steps."""
        cluster.start(constrain_devices=False, prolog_flags=None)
        step = f"srun sh -c '{OPENS}'"
        job = self.spawn(["salloc", "--gres=gpu:2", "sh", "-c", f"{step}; echo between; read go; {step}; read go; true"],
                         user="tenant1")
        self.assertEqual(self.opened(job), self.both)
        job.expect("^between")
        (lease,) = self.unit(0)["leases"]
        self.execute(self.hook("prolog", 1, "0,1"))
        self.execute(self.hook("prolog", 1, "0,1"), user="tenant1", status=os.EX_NOPERM)
        self.execute(self.hook("epilog", 1, "0,1"), user="tenant1", status=None)
        job.send_line()
        self.assertEqual(self.opened(job), self.both)
        self.assertEqual([now["id"] for now in self.unit(0)["leases"]], [lease["id"]])
        self.assertEqual(job.finish(), 0)
        cluster.wait_node("idle")

        self.execute(["sbatch", "--gres=gpu:2", "--output=out", f"--wrap={OPENS}; {step}; exec gpu-holder {self.nodes[0]} "
                      "-- sleep infinity"], user="tenant2")
        self.wait_status(lambda now: now["gpus"][0]["leases"])
        output = self.spawn("tail --retry --follow=name out", user="tenant2")
        self.assertEqual([self.opened(output), self.opened(output)], [self.both] * 2)
        self.execute(self.hook("epilog", 1, "0,1"))
        self.assertEqual([now["note"] for now in self.unit(0)["leases"]], ["Slurm job 2"])
        self.execute(["scancel", "2"])
        cluster.wait_node("idle")
        self.assertEqual([unit["state"] for unit in self.status()["gpus"]], ["ready"] * 2)

    def test_partitions_are_numbered_in_the_order_of_slurm_conf_s_types(self):
        self.reconfigure(harness.USERS_SIDE_BY_SIDE + "Scheduler=yes\n")
        self.gpuvalet("partition", "1", "DPX")
        self.addCleanup(self.gpuvalet, "partition", "1", "SPX", "--wait", "1min")
        self.addCleanup(self.end_jobs)
        nodes = [harness.render_node(unit) for unit in self.status()["gpus"]]
        whole, half = re.search(r"Gres=(\S+):1,(\S+):2", self.gpuvalet("slurm", "gres").stdout).groups()
        cluster.start(gres=f"{half}:2,{whole}:1")
        halves = [self.srun(user, f"--gres={half}:1") for user in ("tenant1", "tenant2")]
        self.assertCountEqual([job.opens for job in halves], [{nodes[1]}, {nodes[2]}])
        self.assertEqual(self.srun("tenant3", f"--gres={whole}:1").opens, {nodes[0]})


class Rocm(SlurmTest):
    volumes = ("slurm", "rocm")

    def test_rocr_sees_the_job_s_gpu_whatever_slurm_s_number_for_it(self):
        cluster.start(constrain_devices=False)
        (taken,) = self.srun("tenant2", "--gres=gpu:1").opens
        done = self.execute(["srun", "--gres=gpu:1", *test_rocm.CLIENT, "hsa"], user="tenant1")
        self.assertEqual(json.loads(done.stdout), [self.units[1 - self.nodes.index(taken)]["pci"]])


class Faults(SlurmTest):
    def test_a_lease_ends_with_its_cgroup_and_a_revoked_job_loses_only_its_holders(self):
        self.reconfigure(f"[GPU {GPU1}]\nScheduler=yes\n")
        cluster.start(constrain_devices=False)
        # Only the prolog sees this second GPU, so Slurm's own job gets the other.
        (cluster.ETC / "gres.conf").write_text(f"Name=gpu File={self.nodes[1]},{self.nodes[0]}\n")
        self.execute(self.hook("prolog", 99, "1"))
        self.execute(["rmdir", cluster.SCOPE / "job_99/gpuvalet", cluster.SCOPE / "job_99"])
        job = self.srun("tenant1", "--gres=gpu:1", script=f"{OPENS}; gpu-holder {self.nodes[1]}; {OPENS}")
        self.wait_state(0, "ready")

        job.expect("^holding")
        self.gpuvalet("revoke", "1")
        self.assertEqual(self.opened(job), set())
        self.assertEqual(job.finish(), 0)
        cluster.wait_node("idle")

    def test_a_failed_clean_drains_the_node_with_the_reason(self):
        cluster.start()
        job = self.srun("tenant1", "--gres=gpu:2")
        self.refuse_writes(GPU1, "run_cleaner_shader")
        self.assertEqual(job.finish(), 0)
        reason = cluster.wait_node("drained")
        self.assertEqual(reason, f"gpuvalet: GPU 1 is quarantined: {self.unit(1)['reason']} (epilog of job 1)")
        self.assertIn("Permission denied", reason)

        # An admin who resumes the node alone loses one job, and no data.
        self.execute(f"scontrol update NodeName={cluster.NODE} State=RESUME")
        self.assert_does_not_run("tenant2", "--gres=gpu:2")
        self.assertRegex(cluster.wait_node("drained"), r"gpuvalet: GPU 1 is quarantined: .*Permission denied.* of job 2\)")
        self.assertEqual(self.log.events("open", uid=1002), [])

        self.clear_faults()
        self.gpuvalet("clean", "1")
        self.execute(f"scontrol update NodeName={cluster.NODE} State=RESUME")
        self.assertEqual(self.srun("tenant2", "--gres=gpu:2").opens, self.both)

    def test_the_prolog_waits_out_the_clean_after_a_job_that_had_no_epilog(self):
        self.reconfigure(f"[Daemon]\nCleanTimeout=10min\n[GPU {GPU1}]\nScheduler=yes\n")
        cluster.start()
        self.execute(self.hook("prolog", 99, "0"))
        self.log.fault(GPU1, "cleaner_hang")
        since = self.log.mark()
        job = self.spawn(["srun", "--gres=gpu:1", "gpu-holder", self.nodes[1]], user="tenant2")
        self.log.wait("clean_start", after=since, pci=GPU1)
        waiting = self.wait_status(lambda now: now["waiting"])["waiting"]
        self.assertEqual([lease["note"] for lease in waiting], ["Slurm job 1"])
        self.clear_faults()
        job.expect("^holding")
        self.assertLess(self.log.wait("clean", after=since, cleaned=1).seq, self.log.wait("open", uid=1002).seq)
        self.assertEqual([path.name for path in cluster.job_cgroups()], ["job_1"])

        self.log.fault(GPU1, "cleaner_hang")
        since = self.log.mark()
        self.assertEqual(job.finish(), 0)
        self.log.wait("clean_start", after=since, pci=GPU1)
        self.assertEqual(cluster.node()[0], "completing")
        self.execute(self.hook("epilog", 1, "0", "--wait", "1s"), status=os.EX_TEMPFAIL)
        self.clear_faults()
        self.assertRegex(cluster.wait_node("drained"), "GPU 1 is cleaning.* not ready within 1s")


class Newest(SlurmTest):
    volumes = ("slurm", "slurm-newest")

    def assert_job_has_its_gpu(self, cgroup):
        """Two steps run one after the other, in a cgroup that matches. Slurm's own fence is off."""
        step = f"srun sh -c '{OPENS}'"
        job = self.spawn(["salloc", "--gres=gpu:1", "sh", "-c", f"{step}; {step}; srun cat /proc/self/cgroup"],
                         user="tenant1")
        first = self.opened(job)
        self.assertEqual((len(first), self.opened(job)), (1, first))
        self.assertRegex(job.expect(r"^0::(.*)/step_")[1], f"^{cgroup}$")
        self.assertEqual(job.finish(), 0)
        cluster.wait_node("idle")
        self.assertEqual([unit["state"] for unit in self.status()["gpus"]], ["ready"] * 2)
        self.assertEqual(cluster.job_cgroups(), [])

    def test_by_default_the_cgroup_is_named_by_the_sluid(self):
        cluster.start(volume=cluster.NEWEST, constrain_devices=False)
        self.assert_job_has_its_gpu(rf"/system.slice/{cluster.SCOPE.name}/s\w{{13}}")
        self.execute(["sbatch", "--gres=gpu:2", "--output=newest.out", f"--wrap={OPENS}"], user="tenant2")
        self.assertEqual(self.opened(self.spawn("tail --retry --follow=name newest.out", user="tenant2")), self.both)
        cluster.wait_node("idle")

        # The cgroup of a job that had no epilog is found by the job's id. Slurm 25.11 has SLUIDs, and job_ID paths.
        other = cluster.ETC / "scontrol"
        self.addCleanup(other.unlink)
        other.write_text("#!/bin/sh\necho slurm 25.11.7\n")
        other.chmod(0o755)
        self.execute(self.hook("prolog", 98, "0", more=["SLURM_JOB_SLUID=s0000000000098"]))
        self.execute(self.hook("prolog", 99, "0", more=["SLURM_JOB_SLUID=s0000000000099", f"PATH={cluster.ETC}"]))
        self.assertEqual({path.name: (path / "cgroup.max.descendants").read_text() for path in cluster.job_cgroups()},
                         {"job_99": "max\n", "s0000000000099": "0\n"})

    def test_with_another_slice_and_job_id_paths(self):
        cluster.start(volume=cluster.NEWEST, constrain_devices=False, prolog_flags=None,
                      cgroup_conf="CgroupSlice=batch.slice\nCgroupJobIdPaths=yes")
        self.assert_job_has_its_gpu(f"/batch.slice/{cluster.SCOPE.name}/job_1")

    def test_with_the_hooks_inside_the_job(self):
        cluster.start(volume=cluster.NEWEST, constrain_devices=False, prolog_flags="RunInJob",
                      cgroup_conf="CgroupSlice=batch.slice")
        self.assert_job_has_its_gpu(rf"/batch.slice/{cluster.SCOPE.name}/s\w{{13}}")

    def test_a_job_that_would_lack_its_gpu_does_not_run_and_the_node_drains(self):
        cluster.start(volume=cluster.NEWEST)
        # slurmd has read the file already.
        (cluster.ETC / "cgroup.conf").write_text("CgroupJobIdPaths=yes\n")
        self.assert_does_not_run("tenant1", "--gres=gpu:1")
        self.assertRegex(cluster.wait_node("drained"), r"^gpuvalet: .* named its cgroup s\w{13}, .* restart slurmd")

        self.execute(f"scontrol update NodeName={cluster.NODE} State=RESUME")
        self.gpuvalet("drain", "1", "--reason", "fan")
        self.addCleanup(self.gpuvalet, "resume", "1")
        self.assert_does_not_run("tenant1", "--gres=gpu:2")
        self.assertRegex(cluster.wait_node("drained"), r"^gpuvalet: GPU 1 .*fan.* of job 2\)")
        self.assertEqual(cluster.job_cgroups(), [])

    def test_jobs_that_get_no_cgroup_drain_the_node(self):
        cluster.start(volume=cluster.NEWEST, constrain_devices=False, proctrack="linuxproc")
        self.assert_does_not_run("tenant1", "--gres=gpu:1")
        self.assertIn("ProctrackType=proctrack/linuxproc", cluster.wait_node("drained"))
