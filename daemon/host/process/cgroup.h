/* Cgroups of the unified hierarchy, as directory descriptors. A function that makes or opens a cgroup returns its
 * descriptor, or a negative errno. `root` is the descriptor from cgroup_open_root. Moving a process takes the kernel
 * some 20 ms. */
#pragma once

#include "common/base/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    CGROUP_DEPTH_MAX = 48 /* the gate lets in nothing from deeper down */
};

int cgroup_open_root(struct error *error);

/* Makes the child unless it is there, and opens it. */
int cgroup_make(int parent, const char *name);

/* Always makes a new cgroup: -EEXIST when another of its name is in use. */
int cgroup_make_job(int parent, uint64_t lease_id);

uint64_t cgroup_id(int cgroup);
int cgroup_open_by_id(int root, uint64_t id);

/* 0 when there is no cgroup at the path, which is as /proc/PID/cgroup gives it. */
uint64_t cgroup_id_at(int root, const char *path);

/* The process is in that cgroup or below it. */
bool cgroup_holds(int root, uint64_t id, pid_t pid);

/* The innermost of these cgroups that holds the process, or 0. */
uint64_t cgroup_holding(int root, const uint64_t *ids, size_t count, pid_t pid);

/* Pid 0 is the caller. */
int cgroup_move(int cgroup, pid_t pid);

/* Puts the process in a new child of its own cgroup, and returns the child. It may be called twice. */
int cgroup_enter_job(int root, pid_t pid, int pidfd, uint64_t lease_id, struct error *error);

/* Leaves out the cgroups below. Returns how many processes there were. */
int cgroup_for_each_process(int root, int cgroup, void (*act)(pid_t pid, int pidfd, const void *argument),
                            const void *argument);

/* Signals every process in the cgroup and below it. */
void cgroup_signal(int root, int cgroup, int signal);

bool cgroup_wait_empty(int cgroup, uint64_t timeout_ms);

/* Moves the cgroup's own processes back to its parent. */
void cgroup_dissolve(int root, int cgroup);

/* Also removes the empty cgroups below it. */
int cgroup_remove_job(int cgroup, uint64_t lease_id);
