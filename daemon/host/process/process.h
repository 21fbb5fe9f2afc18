/* What /proc says of another process: its user, its cgroup, its threads, and whether it is in a container. A process
 * can make most of these reads wait, so they belong in a child of the daemon unless a comment says otherwise. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define HELPERS_CGROUP "gpuvalet.helpers"
#define TASKS_CGROUP "tasks"
#define JOB_CGROUP_PREFIX "gpuvalet-job-"

struct process {
    pid_t pid;
    uid_t uid; /* the real uid, as the gate uses */
    uint64_t start_ticks;
    char command[16];
    char unit[112];  /* its outermost cgroup that is no slice */
    char slice[112]; /* the slice at depth 2, such as user-1000.slice */
    char path[113];  /* of its cgroup, cut one character past the longest path that a rule can have */
    bool confined;   /* in a job's or a worker's cgroup */
    bool helper;     /* a child process of the daemon */
    uint64_t job;    /* the lease that its innermost job's cgroup is named after, or 0; anyone can make such a name */
};

/* These read /proc, which the process can make slow. A zombie gives -ESRCH. */
int process_read(pid_t pid, struct process *process);
int process_cgroup_path(pid_t pid, char *path, size_t size);
bool process_in_container(pid_t pid);
bool process_is_exiting(pid_t pid);

/* Fills in only `command` and `start_ticks`. The process can make this slow too. */
int process_read_stat(pid_t pid, struct process *process);

/* The event loop may call this: it takes no lock that the process could hold. */
int thread_cgroup_path(pid_t thread, char *path, size_t size);

/* A thread that is not exiting. Once the main thread has exited, only another thread's folder in /proc shows the
 * process's files, memory and cgroup. */
pid_t process_live_thread(pid_t pid);

/* Visits the threads whose table of descriptors is not the main thread's, until one visit returns other than 0. */
int process_for_each_other_table(pid_t pid, int (*visit)(pid_t pid, pid_t thread, void *context), void *context);

/* Returns a pidfd for the process that process_read saw, or -ESRCH. */
int process_pin(const struct process *process);

/* Whether it is in the unit or the slice of that name, or at or below the cgroup of that path. */
bool process_is_in(const struct process *process, const char *name);

/* Fills in the fields that come from the cgroup's path. */
void process_parse_cgroup(const char *cgroup_path, struct process *process);
