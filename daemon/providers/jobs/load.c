#include "daemon/providers/jobs/load.h"

#include "common/base/directory.h"
#include "common/base/scope.h"
#include "daemon/loop/log.h"
#include "daemon/store/job_files.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

static bool has_file(int folder, uint64_t id, const char *suffix)
{
    return faccessat(folder, job_file_name(id, suffix).text, F_OK, 0) == 0;
}

/* A record gains its GPUs at the job's start, and a reason at its end. */
static bool has_room_to_grow(const Stored__Job *record)
{
    size_t most = record->n_gpus || record->has_outcome ? JOB_RECORD_MAX - 2 * REASON_SIZE : JOB_RECORD_MAX / 2;

    return stored__job__get_packed_size(record) <= most;
}

static int load_job(struct jobs *jobs, int folder, uint64_t id)
{
    void *message;
    int r = job_file_read(folder, id, JOB_RECORD, &stored__job__descriptor, &message);
    Stored__Job *record = message;

    if (!record)
        return r;
    if (record->id != id || !has_room_to_grow(record)) {
        stored__job__free_unpacked(record, NULL);
        return -EBADMSG;
    }

    struct job *job = job_new(jobs, record);
    if (!job)
        return -ENOMEM;

    bool waits = has_file(folder, id, JOB_WAITING);
    job->settled = record->has_outcome;
    job->has_unit = job->settled ? waits || has_file(folder, id, JOB_STARTED) : !waits;
    job->step = job->settled ? JOB_FINISHED : waits ? JOB_UNQUEUED : JOB_ENDING;
    job->unsaved = job->settled && job->has_unit;
    if (job->has_unit)
        job_make_due(job);
    return 0;
}

static int is_jobs(const struct dirent *entry)
{
    return entry->d_name[0] != '0' && isdigit((unsigned char)entry->d_name[0]);
}

static int load_entry(struct jobs *jobs, int folder, const char *name)
{
    char *suffix;
    uint64_t id = strtoull(name, &suffix, 10);

    /* What a daemon left that was killed while it took a job in, or discarded one. */
    if (suffix[0] && !has_file(folder, id, JOB_RECORD))
        unlinkat(folder, name, 0);
    if (suffix[0] || id < jobs->next_id || id > INT64_MAX)
        return 0;
    jobs->next_id = id + 1;

    int r = load_job(jobs, folder, id);
    if (r < 0 && r != -ENOMEM)
        log_message(LOG_ERR, "cannot read %s/" JOBS_FOLDER "/%s: %s. That job is lost",
                    jobs->engine->host.options.history_directory, name, strerror(-r));
    return r == -ENOMEM ? r : 0;
}

static void join_leases(struct jobs *jobs)
{
    struct lease *lease;

    TAILQ_FOREACH(lease, &jobs->engine->state->leases, link) {
        struct job *job = lease->job_id ? job_find(jobs, lease->job_id) : NULL;

        if (job && !job->settled && !job->lease && job->record->uid == lease->who.uid) {
            lease->job_put_back = job->step == JOB_UNQUEUED && lease->client.pidref.pid;
            job->step = JOB_LEASED;
            job->lease = lease;
            job->has_unit |= lease->model.state != LEASE_WAITING || lease->job_put_back;
            lease->job = job;
        } else if (lease->job_id && !lease->model.was_active) {
            policy_end(jobs->engine->policy, &lease->model, END_RELEASED, "its job's record has gone");
        }
    }
}

int jobs_load(struct jobs *jobs)
{
    AUTO_CLOSEDIR DIR *folder = NULL;
    AUTO_FREE struct dirent **entries = NULL;
    int r = directory_open(&folder, "%s/" JOBS_FOLDER, jobs->engine->host.options.history_directory);
    int count = r < 0 ? 0 : scandirat(dirfd(folder), ".", &entries, is_jobs, versionsort);

    r = count < 0 ? -errno : r == -ENOENT || r == -ENOTDIR ? 0 : r;
    for (int i = 0; i < count; i++) {
        r = r < 0 ? r : load_entry(jobs, dirfd(folder), entries[i]->d_name);
        free(entries[i]);
    }
    join_leases(jobs);
    return r;
}
