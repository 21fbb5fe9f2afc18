#include "daemon/host/gate/gate.h"

#include "common/base/clock.h"
#include "common/base/scope.h"
#include "daemon/host/process/cgroup.h"

#include <assert.h>
#include <bpf/bpf.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

static_assert((int)GATE_DEPTH_MAX == (int)CGROUP_DEPTH_MAX, "jobs are placed where the gate can find them");

int gate_open(struct gate *gate, struct error *error)
{
    const struct {
        int *fd;
        const char *path;
    } maps[] = {
        {&gate->settings, GATE_PIN_DIRECTORY "/settings"}, {&gate->nodes, GATE_PIN_DIRECTORY "/nodes"},
        {&gate->rules, GATE_PIN_DIRECTORY "/rights"},      {&gate->openers, GATE_PIN_DIRECTORY "/openers"},
        {&gate->refusals, GATE_PIN_DIRECTORY "/refusals"}, {&gate->marks, GATE_PIN_DIRECTORY "/marks"},
        {&gate->exits, GATE_PIN_DIRECTORY "/exits"},       {&gate->forks, GATE_PIN_DIRECTORY "/forks"},
    };

    *gate = GATE_ABSENT;
    for (size_t i = 0; i < COUNT_OF(maps); i++) {
        *maps[i].fd = bpf_obj_get(maps[i].path);
        if (*maps[i].fd < 0) {
            int r = error_set(error, -errno, "cannot open %s: %m. Restart gpuvalet to put the gate back", maps[i].path);
            gate_close(gate);
            return r;
        }
    }
    gate_begin_update(gate);
    return 0;
}

void gate_close(struct gate *gate)
{
    scope_close(&gate->settings);
    scope_close(&gate->nodes);
    scope_close(&gate->rules);
    scope_close(&gate->openers);
    scope_close(&gate->refusals);
    scope_close(&gate->marks);
    scope_close(&gate->exits);
    scope_close(&gate->forks);
}

static bool machine_has_minor(const struct machine *machine, uint32_t minor)
{
    for (uint32_t i = 0; i < machine->gpu_count; i++)
        for (uint32_t n = 0; n < machine->gpus[i].node_count; n++)
            if (machine->gpus[i].usable && machine->gpus[i].nodes[n].minor == minor)
                return true;
    return false;
}

/* The minor may go to another maker's GPU next. */
static void forget_missing_nodes(const struct gate *gate, const struct machine *machine)
{
    uint32_t minor;
    uint32_t next = 0;

    for (bool more = bpf_map_get_next_key(gate->nodes, NULL, &next) == 0; more;) {
        minor = next;
        more = bpf_map_get_next_key(gate->nodes, &minor, &next) == 0;
        if (!machine_has_minor(machine, minor))
            bpf_map_delete_elem(gate->nodes, &minor);
    }
}

static int cover_node(const struct gate *gate, const struct drm_node *drm_node, bool managed)
{
    enum gate_node_kind kind = !managed ? GATE_UNFENCED : drm_node->render ? GATE_MANAGED_RENDER : GATE_MANAGED_CARD;
    struct gate_node node = {0};

    if (bpf_map_lookup_elem(gate->nodes, &drm_node->minor, &node) == 0 && node.kind == kind)
        return 0;
    node.kind = kind;
    node.exempt_opens++; /* whoever opened the node before now went unrecorded */
    return bpf_map_update_elem(gate->nodes, &drm_node->minor, &node, BPF_ANY);
}

int gate_cover(const struct gate *gate, const struct machine *machine, const enum node_access *access,
               bool host_root_exempt, struct error *error)
{
    struct gate_settings settings = {machine->kfd_major, machine->kfd_minor, false, host_root_exempt};
    uint32_t zero = 0;

    forget_missing_nodes(gate, machine);
    for (uint32_t i = 0; i < machine->gpu_count; i++) {
        const struct gpu *gpu = &machine->gpus[i];
        if (!gpu->usable)
            continue;
        settings.kfd_for_all |= access[i] != NODES_MANAGED;
        for (uint32_t n = 0; n < gpu->node_count; n++) {
            int r = cover_node(gate, &gpu->nodes[n], access[i] == NODES_MANAGED);
            if (r < 0)
                return error_set(error, r, "the gate cannot cover %s: %m", gpu->pci);
        }
    }
    int r = bpf_map_update_elem(gate->settings, &zero, &settings, BPF_ANY);
    return r < 0 ? error_set(error, r, "the gate cannot cover /dev/kfd: %m") : 0;
}

struct gate_rule gate_cgroup(uint64_t id)
{
    return (struct gate_rule){.kind = GATE_CGROUP, .id = id};
}

struct gate_rule gate_user(uid_t uid)
{
    return (struct gate_rule){.kind = GATE_USER, .id = uid};
}

struct gate_rule gate_unit(const char *name)
{
    struct gate_rule subject = {.kind = GATE_UNIT};

    TEXT_FORMAT(subject.unit, "%s", name);
    return subject;
}

int gate_allow(const struct gate *gate, struct gate_rule subject, uint32_t permission)
{
    subject.permission = permission;
    return bpf_map_update_elem(gate->rules, &subject, &gate->stamp, BPF_ANY);
}

int gate_revoke(const struct gate *gate, struct gate_rule subject, uint32_t permission)
{
    subject.permission = permission;
    int r = bpf_map_delete_elem(gate->rules, &subject);
    return r == -ENOENT ? 0 : r;
}

static bool gate_has(const struct gate *gate, struct gate_rule subject, uint32_t permission)
{
    uint64_t stamp;

    subject.permission = permission;
    return bpf_map_lookup_elem(gate->rules, &subject, &stamp) == 0;
}

void gate_begin_update(struct gate *gate)
{
    gate->stamp = monotonic_ns();
}

int gate_end_update(const struct gate *gate, bool exemptions)
{
    struct gate_rule next = {0};
    int r = bpf_map_get_next_key(gate->rules, NULL, &next);

    while (r == 0) {
        struct gate_rule rule = next;
        uint64_t stamp = 0;

        r = bpf_map_get_next_key(gate->rules, &rule, &next);
        bpf_map_lookup_elem(gate->rules, &rule, &stamp);
        if (stamp == gate->stamp || exemptions != (rule.permission == GATE_RULE_EXEMPT))
            continue;
        int revoked = gate_revoke(gate, rule, rule.permission);
        if (revoked < 0)
            return revoked;
    }
    return r == -ENOENT ? 0 : r;
}

uint64_t gate_job_of(const struct gate *gate, const struct process *process)
{
    uint32_t pid = (uint32_t)process->pid;
    struct gate_mark mark;

    if (gate->marks < 0 || bpf_map_lookup_elem(gate->marks, &pid, &mark) < 0 ||
        (process->start_ticks && process->start_ticks != mark.start_ticks))
        return 0;
    if (gate_has(gate, gate_cgroup(mark.job), GATE_RULE_CONFINED))
        return mark.job;
    return gate_has(gate, gate_cgroup(mark.outer), GATE_RULE_CONFINED) ? mark.outer : 0;
}

/* By its id or by its path, as in_exempt_cgroup and path_has in the gate's program decide. */
static bool is_in_exempt_cgroup(const struct gate *gate, pid_t pid)
{
    AUTO_CLOSE int root = cgroup_open_root(&(struct error){0});
    char path[PATH_MAX];
    bool named_by_root = true;

    if (root < 0 || process_cgroup_path(pid, path, sizeof(path)) < 0)
        return false;
    for (char *end = path; *end == '/';) {
        struct stat directory;

        end += 1 + strcspn(end + 1, "/");
        char separator = *end;
        *end = '\0';
        if (fstatat(root, path + 1, &directory, 0) < 0)
            return false;
        if (gate_has(gate, gate_cgroup(directory.st_ino), GATE_RULE_EXEMPT_BELOW) ||
            (named_by_root && end - path < GATE_UNIT_NAME_SIZE && gate_has(gate, gate_unit(path), GATE_RULE_EXEMPT)))
            return true;
        named_by_root &= directory.st_uid == 0 && !(directory.st_mode & (S_IWGRP | S_IWOTH));
        *end = separator;
    }
    return false;
}

bool gate_exempts(const struct gate *gate, const struct process *process)
{
    struct gate_settings settings;
    uint32_t zero = 0;

    if (gate->settings < 0 || process->confined || gate_job_of(gate, process) ||
        bpf_map_lookup_elem(gate->settings, &zero, &settings) < 0)
        return false;
    if (process->uid == 0 && settings.host_root_exempt && !process_in_container(process->pid))
        return true;
    bool in_pod = strncmp(process->path, "/kubepods", strlen("/kubepods")) == 0; /* as is_kubepods in the program */
    return (process->uid != 0 && !in_pod && gate_has(gate, gate_user(process->uid), GATE_RULE_EXEMPT)) ||
           gate_has(gate, gate_unit(process->unit), GATE_RULE_EXEMPT) ||
           gate_has(gate, gate_unit(process->slice), GATE_RULE_EXEMPT) || is_in_exempt_cgroup(gate, process->pid);
}

bool gate_saw_exempt_open(const struct gate *gate, const struct process *process)
{
    uint32_t pid = (uint32_t)process->pid;
    uint64_t start_ns;

    return gate->openers >= 0 && bpf_map_lookup_elem(gate->openers, &pid, &start_ns) == 0 &&
           start_ns / (1000000000 / (uint64_t)sysconf(_SC_CLK_TCK)) == process->start_ticks;
}

uint64_t gate_exempt_opens(const struct gate *gate, const struct gpu *gpu, const struct partition *partition)
{
    uint64_t count = 0;

    for (uint32_t n = 0; n < gpu->node_count && gate->nodes >= 0; n++) {
        const struct drm_node *drm_node = &gpu->nodes[n];
        struct gate_node node;
        if ((!drm_node->render || drm_node->minor == partition->render_minor) &&
            bpf_map_lookup_elem(gate->nodes, &drm_node->minor, &node) == 0)
            count += node.exempt_opens;
    }
    return count;
}

uint64_t gate_exempt_opens_of_gpu(const struct gate *gate, const struct gpu *gpu)
{
    uint64_t count = 0;

    for (uint32_t i = 0; i < gpu->partition_count; i++)
        count += gate_exempt_opens(gate, gpu, &gpu->partitions[i]);
    return count;
}

size_t gate_refusals(const struct gate *gate, uid_t uid, uint64_t since_ns, struct gate_refusal_record *records,
                     size_t capacity)
{
    enum {
        WALK_MAX = 2048
    }; /* a change to the map can restart the walk */
    struct gate_refusal_record record = {0};
    size_t count = 0;

    for (unsigned step = 0; gate->refusals >= 0 && count < capacity && step < WALK_MAX; step++) {
        if (uid != (uid_t)-1 && step > GATE_TOO_DEEP)
            break;
        if (uid != (uid_t)-1)
            record.key = (struct gate_refusal_key){uid, step};
        else if (bpf_map_get_next_key(gate->refusals, step ? &record.key : NULL, &record.key) < 0)
            break;
        if (bpf_map_lookup_elem(gate->refusals, &record.key, &record.last) == 0 && record.last.time_ns >= since_ns)
            records[count++] = record;
    }
    return count;
}
