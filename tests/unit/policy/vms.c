/* Virtual machines, and GPUs that move between amdgpu and another driver. */
#include "world.h"

static struct policy *const policy = &world.policy;

enum {
    FIRST_VM = TENANTS + 4, /* after the pods */
    VMS = 2,
    DRIVER = FIRST_VM + VMS
};

static bool is_running_vm(const struct job *job)
{
    return job->in_use && job->lease.request.kind == LEASE_VM && job->lease.state == LEASE_ACTIVE;
}

static struct job *vm_on(unsigned gpu)
{
    FOR_EACH_JOB(job)
        if (is_running_vm(job) && device_set_has(&job->lease.devices, gpu * PARTITIONS_PER_GPU))
            return job;
    return NULL;
}

static void start_vm(unsigned gpu)
{
    struct job *job = &world.jobs[below(LEASES_MAX)];
    uint64_t vm = FIRST_VM + below(VMS);
    struct refusal refusal;

    if (job->in_use || !world.gpus[gpu].plugged)
        return;
    *job = (struct job){.lease = {.id = ++world.next_id,
                                  .request = {.kind = LEASE_VM,
                                              .tenant.id = vm,
                                              .owner = vm,
                                              .count = 1,
                                              .named = devices_of_gpu(policy, gpu * PARTITIONS_PER_GPU),
                                              .give_up_at = policy->now + 500,
                                              .impatient = true,
                                              .duration = NEVER,
                                              .allowed_gpus = UINT64_MAX,
                                              .max_devices = UINT32_MAX,
                                              .max_duration = NEVER,
                                              .weight = 1}}};
    job->in_use = policy_request(policy, &job->lease, &refusal);
}

/* A GPU that returns from a VM may be in partitions, or no longer. */
void rebind(unsigned gpu, bool away)
{
    struct true_gpu *known = &world.gpus[gpu];
    struct job *vm = vm_on(gpu);
    struct policy_device *first = &policy->devices[(size_t)gpu * PARTITIONS_PER_GPU];
    uint64_t had_it = first->absence != ABSENCE_NONE ? first->last_lease_id : 0;

    if (!known->plugged || known->away == away)
        return;
    *known = (struct true_gpu){.plugged = true, .away = away, .whole = !away && fails(2), .saved = known->saved};
    for (struct true_device *device = world.devices; device < world.devices + DEVICES; device++)
        if (gpu_slot_of(device->slot) == gpu) {
            device->held_by = 0;
            device->data_of = away && vm ? vm->lease.request.tenant.id : ANYBODY;
            device->isolated = false;
        }
    list_devices();
    if (device_begins_spell(first)) {
        REQUIRE(!vm, "a VM's time under another driver is that VM's");
        policy_spell_began(policy, first, &(struct tenant){.id = DRIVER}, ++world.next_id);
        world.spells++;
    }
    if (first->absence == ABSENCE_VM)
        truth(gpu * PARTITIONS_PER_GPU)->data_of = first->last_tenant.id; /* its lease may be ending */
    REQUIRE(!vm || is_running_vm(vm), "a VM's lease outlasts the driver");
    REQUIRE(away == (first->absence != ABSENCE_NONE), "a GPU's time under another driver is somebody's");

    struct device_set devices = devices_of_gpu(policy, gpu * PARTITIONS_PER_GPU);
    FOR_EACH_DEVICE(slot, &devices) {
        if (!away)
            policy_isolation_seen(policy, &policy->devices[slot], false, false);
        REQUIRE(away || !had_it || policy->devices[slot].last_lease_id == had_it,
                "the clean after a return is booked to whoever had the GPU");
    }
}

void vm_acts(void)
{
    unsigned gpu = below(GPUS);
    struct job *vm = vm_on(gpu);

    if (vm && below(4) == 0)
        policy_vm_started(policy, &vm->lease);
    else if (vm || below(world.gpus[gpu].away ? 2 : 30) == 0)
        rebind(gpu, !world.gpus[gpu].away);
    else if (below(30) == 0)
        policy_device_rebound(policy, &policy->devices[(size_t)gpu * PARTITIONS_PER_GPU]);
    else
        start_vm(gpu);
}

void check_vm_admission(const struct job *job)
{
    const struct policy_lease *lease = &job->lease;
    bool unbinds = false;

    if (lease->state != LEASE_ADMITTING || lease->request.kind != LEASE_VM)
        return;
    FOR_EACH_DEVICE(slot, &lease->devices) {
        REQUIRE(!policy->devices[slot].facts.partitioned, "no VM takes a partitioned GPU");
        unbinds |= !world.gpus[gpu_slot_of(slot)].away;
    }
    /* A request that the last daemon admitted was judged by that one's settings. */
    FOR_EACH_JOB(other)
        if (unbinds && !policy->settings.ignore_unbind_fault && !job->placed && other->in_use && other->gate_open)
            REQUIRE(other->lease.request.kind == LEASE_VM, "no unbind stops another tenant's work");
    world.vms++;
}

void check_vms(void)
{
    FOR_EACH_JOB(job)
        if (is_running_vm(job))
            FOR_EACH_DEVICE(slot, &job->lease.devices) {
                struct device_set whole = devices_of_gpu(policy, slot);

                REQUIRE(device_set_has(&whole, slot) && device_set_covers(&job->lease.devices, &whole) &&
                            device_state(&policy->devices[slot]) == STATE_LEASED,
                        "a VM has all of its GPU");
            }
}
