/* The gate is a BPF device filter on the root cgroup. It decides every open of a GPU's nodes, by rules that allow a
 * subject (a cgroup, a user, a unit or a path) to open a node. The program and its maps are pinned, so the rules hold
 * while no daemon runs. This object reads and changes the maps, each call in a few quick system calls. */
#pragma once

#include "daemon/host/gate/gate_maps.h"
#include "daemon/host/process/process.h"
#include "daemon/host/udev/nodes.h"

#define GATE_PIN_DIRECTORY "/sys/fs/bpf/gpuvalet"

/* The maps' descriptors. All are -1 where there is no gate, which makes nobody exempt. */
struct gate {
    int settings, nodes, rules, openers, refusals, marks, exits, forks;
    uint64_t stamp; /* of the update under way */
};

#define GATE_ABSENT ((struct gate){-1, -1, -1, -1, -1, -1, -1, -1, 0})

int gate_open(struct gate *gate, struct error *error);
void gate_close(struct gate *gate);

/* Tells the gate which nodes to guard. `access` has an entry for each GPU. */
int gate_cover(const struct gate *gate, const struct machine *machine, const enum node_access *access,
               bool host_root_exempt, struct error *error);

struct gate_rule gate_cgroup(uint64_t id);
struct gate_rule gate_user(uid_t uid);
struct gate_rule gate_unit(const char *name); /* or a cgroup's path */

int gate_allow(const struct gate *gate, struct gate_rule subject, uint32_t permission);
int gate_revoke(const struct gate *gate, struct gate_rule subject, uint32_t permission);

/* Rules that are not allowed again between these two calls are revoked: the exemptions, or else all other rules. */
void gate_begin_update(struct gate *gate);
int gate_end_update(const struct gate *gate, bool exemptions);

/* The id of the cgroup of the job whose mark the process has, or 0. The process may have been moved out of that cgroup.
 * Where `start_ticks` is 0, the pid alone names the process. */
uint64_t gate_job_of(const struct gate *gate, const struct process *process);

/* Whether the process is exempt, decided as the gate's program would. It reads /proc, and so can block. */
bool gate_exempts(const struct gate *gate, const struct process *process);

/* The process was exempt when it opened a GPU. Being exempt now shows less: a setuid program inherits descriptors. */
bool gate_saw_exempt_open(const struct gate *gate, const struct process *process);

/* A counter that grows with each exempt open that reaches the partition. */
uint64_t gate_exempt_opens(const struct gate *gate, const struct gpu *gpu, const struct partition *partition);
uint64_t gate_exempt_opens_of_gpu(const struct gate *gate, const struct gpu *gpu);

/* In place of such a count, where an exempt process may be using the device already. No count equals it. */
#define EXEMPT_OPENS_UNKNOWN UINT64_MAX

struct gate_refusal_record {
    struct gate_refusal_key key;
    struct gate_refusal last;
};

/* The refusals since `since_ns`, of one user or, with uid -1, of all users. Returns how many. */
size_t gate_refusals(const struct gate *gate, uid_t uid, uint64_t since_ns, struct gate_refusal_record *records,
                     size_t capacity);
