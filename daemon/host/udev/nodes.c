#include "daemon/host/udev/nodes.h"

#include "common/base/directory.h"
#include "common/base/scope.h"
#include "daemon/host/udev/node_records.h"
#include "daemon/host/udev/udevadm.h"

#include <string.h>
#include <sys/stat.h>

enum {
    NODES_MAX = GPU_MAX * 2 * PARTITION_MAX + 1,
    TRIGGER_TIMEOUT_MS = 20000,
    TRIGGER_ROUNDS = 3,
    SETTLE_TIMEOUT_MS = 5000,
    TRIGGER_WORDS = 4,
};

struct planned_node {
    struct node node;
    enum node_state state;
};

struct plan {
    const char *directory;
    size_t count;
    struct planned_node nodes[NODES_MAX];
    const char *argv[TRIGGER_WORDS + NODES_MAX + 1];
};

static enum node_state applied_state(const struct plan *plan, const struct node *node)
{
    struct node_record record = {.state = NODE_STOCK};

    node_record_read(plan->directory, NODE_APPLIED, node, &record);
    return record.state;
}

static bool is_in_place(const struct plan *plan, const struct planned_node *planned)
{
    struct stat status;

    if (applied_state(plan, &planned->node) != planned->state)
        return false;
    if (planned->state == NODE_STOCK)
        return true;
    return stat(planned->node.path, &status) == 0 &&
           (status.st_mode & 0777) == (planned->state == NODE_CLOSED ? 0600U : 0666U);
}

/* Distributions set a node's group and mode only when it is added. */
static bool needs_stock_rules(const struct plan *plan, const struct planned_node *planned)
{
    return planned->state == NODE_STOCK ||
           (planned->state == NODE_SHARED && node_state_is_guarded(applied_state(plan, &planned->node)));
}

static int trigger(struct plan *plan, bool as_added, struct error *error)
{
    const char *command[TRIGGER_WORDS] = {"udevadm", "trigger", "--settle",
                                          as_added ? "--action=add" : "--action=change"};
    int count = 0;

    memcpy(plan->argv, command, sizeof(command));
    for (size_t i = 0; i < plan->count; i++)
        if (path_exists("%s", plan->nodes[i].node.sysfs) && !is_in_place(plan, &plan->nodes[i]) &&
            needs_stock_rules(plan, &plan->nodes[i]) == as_added)
            plan->argv[TRIGGER_WORDS + count++] = plan->nodes[i].node.sysfs;
    plan->argv[TRIGGER_WORDS + count] = NULL;
    return count ? udevadm_run(plan->argv, TRIGGER_TIMEOUT_MS, error) : 0;
}

/* udevadm waits for ever for an event that udev has dropped, and gives up on all nodes if one has gone. At boot the
 * events also queue behind the one that loads the driver. */
static int carry_out(struct plan *plan, struct error *error)
{
    int result = -EAGAIN;

    for (int round = 0; result < 0 && round < TRIGGER_ROUNDS; round++) {
        result = trigger(plan, false, error);
        if (result == 0)
            result = trigger(plan, true, error);
    }
    if (result < 0)
        return error_set(error, result,
                         "cannot set the permissions of the GPUs' nodes: %s; see `systemctl status systemd-udevd`",
                         error->text);
    return 0;
}

static int verify(const struct plan *plan, struct error *error)
{
    for (size_t i = 0; i < plan->count; i++) {
        const struct planned_node *planned = &plan->nodes[i];
        struct node now;

        if (node_find(planned->node.name, &now) == 0 && now.identity == planned->node.identity &&
            !is_in_place(plan, planned))
            return error_set(error, -EIO,
                             "udev did not give %s the mode that gpuvalet needs; check that 72-gpuvalet.rules is "
                             "installed and that no earlier rule says MODE:=, with `udevadm test %s`",
                             now.path, now.sysfs);
    }
    return 0;
}

static enum node_state state_for(enum node_access access, bool render)
{
    if (access == NODES_MANAGED)
        return render ? NODE_GATED : NODE_CLOSED;
    return access == NODES_OPEN && render ? NODE_SHARED : NODE_STOCK;
}

/* Since the probe, the node's minor may have gone to another card. A partition's node names no card. */
static bool still_belongs(const struct node *node, const struct gpu *gpu)
{
    char parent[64];
    char pci[PCI_ADDRESS_SIZE];

    link_name(parent, sizeof(parent), "%s/device", node->sysfs);
    return pci_address_parse(parent, pci) < 0 || strcmp(pci, gpu->pci) == 0;
}

static void plan_machine(struct plan *plan, const struct machine *machine, const enum node_access *access)
{
    bool serves_any = false;

    for (uint32_t i = 0; i < machine->gpu_count; i++) {
        const struct gpu *gpu = &machine->gpus[i];

        for (uint32_t j = 0; j < gpu->node_count; j++) {
            struct planned_node *next = &plan->nodes[plan->count];

            next->state = state_for(access[i], gpu->nodes[j].render);
            if (node_find_drm(gpu->nodes[j].minor, gpu->nodes[j].render, &next->node) == 0 &&
                still_belongs(&next->node, gpu))
                plan->count++;
            serves_any |= access[i] != NODES_IGNORED;
        }
    }
    if (machine->kfd_major && node_find("kfd", &plan->nodes[plan->count].node) == 0)
        plan->nodes[plan->count++].state = serves_any ? NODE_SHARED : NODE_STOCK;
}

static void forget_unless_planned(const char *name, void *context)
{
    const struct plan *plan = context;

    for (size_t i = 0; i < plan->count; i++)
        if (strcmp(plan->nodes[i].node.name, name) == 0)
            return;
    node_record_remove(plan->directory, NODE_WANTED, name);
}

static int record_plan(struct plan *plan)
{
    node_records_visit(plan->directory, NODE_WANTED, forget_unless_planned, plan);
    for (size_t i = 0; i < plan->count; i++) {
        struct node_record record = {.state = plan->nodes[i].state};
        int result = node_record_write(plan->directory, NODE_WANTED, &plan->nodes[i].node, record);

        if (result < 0)
            return result;
    }
    int result = node_flag_set(plan->directory, NODE_FLAG_ARMED, NULL);
    return result < 0 && result != -EEXIST ? result : node_flag_clear(plan->directory, NODE_FLAG_WITHDRAWN, NULL);
}

int nodes_publish(const char *directory, const struct machine *machine, const enum node_access *access,
                  struct error *error)
{
    AUTO_FREE struct plan *plan = calloc(1, sizeof(*plan));

    if (!plan)
        return error_set(error, -ENOMEM, "cannot set the permissions of the GPUs' nodes: %m");
    plan->directory = directory;
    plan_machine(plan, machine, access);
    int result = record_plan(plan);
    if (result < 0)
        return error_set(error, result, "cannot tell udev about the GPUs' nodes: writing in %s/nodes: %m", directory);
    result = carry_out(plan, error);
    return result < 0 ? result : verify(plan, error);
}

static void plan_stock(const char *name, void *context)
{
    struct plan *plan = context;

    if (plan->count < NODES_MAX && node_find(name, &plan->nodes[plan->count].node) == 0)
        plan->nodes[plan->count++].state = NODE_STOCK;
}

int nodes_withdraw(const char *directory, struct error *error)
{
    AUTO_FREE struct plan *plan = calloc(1, sizeof(*plan));
    int result = plan ? node_flag_set(directory, NODE_FLAG_WITHDRAWN, NULL) : -ENOMEM;

    if (!plan || (result < 0 && result != -EEXIST))
        return error_set(error, result, "cannot give the GPUs' nodes back: writing in %s/nodes: %m", directory);
    plan->directory = directory;
    node_flag_clear(directory, NODE_FLAG_ARMED, NULL);
    node_records_visit(directory, NODE_WANTED, forget_unless_planned, plan);
    node_records_visit(directory, NODE_APPLIED, plan_stock, plan);
    return carry_out(plan, error);
}

static bool is_untouched(const char *directory, const struct gpu *gpu)
{
    for (uint32_t i = 0; i < gpu->node_count; i++) {
        struct node node;
        struct node_record record;

        if (node_find_drm(gpu->nodes[i].minor, gpu->nodes[i].render, &node) < 0 ||
            !node_record_read(directory, NODE_APPLIED, &node, &record) || !record.untouched)
            return false;
    }
    return node_flag_is_set(directory, NODE_FLAG_WATCHED, gpu->pci);
}

bool nodes_claim_unused(const char *directory, const struct gpu *gpu)
{
    static const char *const settle[] = {"udevadm", "settle", NULL};
    struct error ignored;

    if (gpu->node_count == 0 || node_flag_is_set(directory, NODE_FLAG_USED, gpu->pci))
        return false;
    /* At boot, udev may not have come to this card yet. */
    if (!is_untouched(directory, gpu) && path_exists("/run/udev/queue"))
        udevadm_run(settle, SETTLE_TIMEOUT_MS, &ignored);
    return node_flag_set(directory, NODE_FLAG_USED, gpu->pci) == 0 && is_untouched(directory, gpu);
}
