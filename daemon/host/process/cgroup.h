/* Cgroups of the unified hierarchy, as directory descriptors. Moving a process takes the kernel some 20 ms. */
#pragma once

#include "common/base/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

int cgroup_open_root(struct error *error);

/* Makes the child unless it is there, and opens it. */
int cgroup_make(int parent, const char *name);

/* Always a new one: -EEXIST when another with its name is in use. */
int cgroup_make_job(int parent, uint64_t lease_id);

uint64_t cgroup_id(int cgroup);
int cgroup_open_by_id(int root, uint64_t id);

/* 0 when there is none at that path, which is as /proc/PID/cgroup gives it. */
uint64_t cgroup_id_at(int root, const char *path);

/* The process is in that cgroup or below it. */
bool cgroup_holds(int root, uint64_t id, pid_t pid);

/* Pid 0 is the caller. */
int cgroup_move(int cgroup, pid_t pid);

/* Puts the process in a new child of its own cgroup, and returns that. It may be called twice. */
int cgroup_enter_job(int root, pid_t pid, int pidfd, uint64_t lease_id, struct error *error);

/* Not those below it. Returns how many there were. */
int cgroup_for_each_process(int root, int cgroup, void (*act)(pid_t pid, int pidfd, const void *argument),
                            const void *argument);

/* To every process in it and below it. */
void cgroup_signal(int root, int cgroup, int signal);

bool cgroup_wait_empty(int cgroup, uint64_t timeout_ms);

/* Moves its own processes back to its parent. */
void cgroup_dissolve(int root, int cgroup);

/* With the empty cgroups below it. */
int cgroup_remove_job(int cgroup, uint64_t lease_id);
