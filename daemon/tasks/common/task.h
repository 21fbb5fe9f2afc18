/* A task is work that can block, in the driver, in /proc, in NSS or on a disk. It runs in a child process, its
 * helper.
 *
 * Each task has one input struct and one result struct, of plain values with no pointer into the daemon. The daemon
 * decides and fills in the input; the task calls no policy and writes no log. The result starts zeroed and is shared
 * memory, so after a failure or a timeout it holds whatever the task got to.
 *
 * A task dies with the daemon, and the next daemon does the work again, so each must be safe to repeat. */
#pragma once

#include "common/base/error.h"
#include "daemon/config/options.h"
#include "daemon/host/gate/gate.h"

/* What every task may use of the host. The descriptors are -1 while there is no gate. */
struct host {
    struct options options;
    struct gate gate;
    int cgroup_root, helpers_cgroup, tasks_cgroup;
};

static inline bool host_has_gate(const struct host *host)
{
    return host->gate.rules >= 0;
}

struct task_kind {
    const char *what; /* for messages: "the search for holders" */
    size_t input_size, result_size;

    /* -ENOMEM says that the host is short of memory for now, and nothing against the GPU. */
    int (*work)(const struct host *host, const void *input, void *result, struct error *error);

    /* Its helper may have done other such tasks, and may go on to do more, which saves a fork for each. The work must
     * leave the process as it found it, with no KFD context above all. */
    bool shares_helper;

    /* Optional: what the child goes on to do after a success, beyond the daemon's life. Such a child is a fresh run of
     * the daemon's program under the name `program`, and of `host` it has only the root and the power directory. */
    void (*stay)(const struct host *host, const void *input);
    const char *program;
};

/* The memory that the daemon and the child share. The result and the input follow it. */
struct task_page {
    pid_t parent;
    int status;
    struct error error;
    bool heard; /* the daemon has taken a result of success */
};

/* NULL when out of memory. For a kind with a `program`, `fd` is set to what task_spawn needs: a descriptor, or the
 * error with which it is to fail. Pages that nobody touches cost nothing, so an input or a result may have room for the
 * largest host. */
struct task_page *task_page_new(const struct task_kind *kind, int *fd);
void task_page_free(const struct task_kind *kind, struct task_page *page);
/* Zeroes the page of a kind that shares its helper. It then serves any such kind. */
bool task_page_clear(struct task_page *page);
void *task_page_input(const struct task_kind *kind, struct task_page *page);
void *task_page_result(struct task_page *page);

enum task_report {
    HELPER_DONE,
    HELPER_IDLE /* done, and waiting for task_hand_on() */
};

/* Returns the child's pid. The child keeps `fd`, and sends a byte, an enum task_report, on the socket `report` once its
 * work is over. */
pid_t task_spawn(const struct task_kind *kind, const struct host *host, struct task_page *page, int fd, int report);

/* Starts the task whose input is in an idle helper's page. `socket` is the daemon's end of its `report`. */
int task_hand_on(const struct task_kind *kind, int socket);

/* The main function of a kind's `program`. */
_Noreturn void task_program_main(const struct task_kind *kind, int argc, char **argv);
