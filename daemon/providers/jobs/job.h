/* A detached job: a command that waits with no process, and that systemd runs once its lease has been given devices.
 * Its record outlasts a reboot and the job's end; its lease is an ordinary job's, and lasts for one boot.
 *
 *   1. queue.c   takes the job in, and asks for its lease; again after a reboot
 *   2. start.c   has systemd run the launcher, whose `gpuvalet run` becomes the lease's client
 *   3. finish.c  once the lease has gone, asks systemd how the job ended, and stores that
 *
 * A job has one task at a time, and is not freed before that is done. */
#pragma once

#include "daemon/engine/core/engine.h"
#include "daemon/store/state.pb-c.h"
#include "proto/gpuvalet.pb-c.h"

enum {
    JOB_TASKS_MAX = 8, /* for starts, and as many for all else */
    JOB_RETRY_MS = 2000,
    JOB_BUCKETS = 4096
};

enum job_step {
    JOB_ARRIVING,  /* not yet stored, and shown to nobody */
    JOB_UNQUEUED,  /* it waits, and the policy cannot take its request as things stand */
    JOB_LEASED,    /* it has a lease, in any state */
    JOB_ENDING,    /* its lease has gone, and systemd is to be asked */
    JOB_FINISHED,  /* the record has its outcome */
    JOB_DISCARDED, /* its files are to be removed */
};

struct job {
    struct jobs *jobs;
    Stored__Job *record; /* it owns its strings */
    enum job_step step;
    struct lease *lease;
    bool has_unit;  /* systemd may have one for it */
    bool cancelled; /* by its owner, in this daemon's time */
    bool settled;   /* finished, and that has been stored if it can be */

    /* How its lease ended. Not known if that was in an earlier daemon's time. */
    struct job_ending {
        bool known, was_active;
        enum end_cause cause;
        enum refusal_kind refusal;
    } ending;

    /* Of its user's other jobs while this one has waited, and when the last was. */
    unsigned late_starts;
    uint64_t late_start_at;

    bool busy, due, unsaved, save_failed;
    uint64_t start_by;        /* when its lease stops waiting for it; 0 before the first attempt */
    struct timer timer;       /* until it fires, no task is started */
    struct pid_watch process; /* of a job that has outlived the loss of its lease */
    TAILQ_ENTRY(job) link, due_link;
    LIST_ENTRY(job) bucket_link;
};

TAILQ_HEAD(job_list, job);

struct jobs {
    struct engine *engine;
    struct job_list all; /* by id */
    struct job_list due; /* these need a task of finish.c's */
    LIST_HEAD(, job) buckets[JOB_BUCKETS];
    uint64_t next_id;
    uint64_t generation;          /* grows when a job starts or is settled */
    unsigned starting, finishing; /* tasks under way */
    bool unreadable;
    struct timer requeue;
    uint64_t requeue_ms;
};

/* Takes the record, also when it returns NULL for want of memory. Its id must be the highest so far. */
struct job *job_new(struct jobs *jobs, Stored__Job *record);
void job_free(struct job *job);

struct job *job_find(const struct jobs *jobs, uint64_t id);

/* Whether clients are told of it. */
bool job_is_listed(const struct job *job);
Wire__Job__State job_state(const struct job *job);

void job_set_reason(struct job *job, const char *reason);

/* Ends the lease of a job whose command has not begun, so that the job fails. */
void job_give_up(struct job *job, const char *reason);

/* Whether a job that was put back in line has devices again, and lacks only its file's mark as started. */
bool job_awaits_mark(const struct job *job);

/* Asks for finish.c's next task for the job. The second has the record stored. */
void job_make_due(struct job *job);
void job_changed(struct job *job);
