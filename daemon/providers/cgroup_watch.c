#include "daemon/providers/cgroup_watch.h"

#include "common/base/scope.h"
#include "daemon/engine/lease/access.h"
#include "daemon/loop/log.h"
#include "daemon/state/records.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>

struct cgroup_watch {
    struct fd_watch inotify;
    struct parent {
        int descriptor; /* inotify's */
        bool needed;    /* as of the review under way */
    } * parents;
    size_t count;
};

static void on_removal(void *context)
{
    struct engine *engine = context;
    char events[4 * (sizeof(struct inotify_event) + NAME_MAX + 1)];

    while (read(fd_watch_fd(&engine->cgroup_watch->inotify), events, sizeof(events)) > 0)
        continue;
    cgroup_watch_review(engine);
}

static int start_watching(struct engine *engine)
{
    AUTO_CLOSE int inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);

    if (inotify < 0)
        return -errno;
    engine->cgroup_watch = calloc(1, sizeof(*engine->cgroup_watch));
    if (!engine->cgroup_watch)
        return -ENOMEM;
    fd_watch_start(engine->loop, &engine->cgroup_watch->inotify, fd_take(&inotify), on_removal, engine);
    return 0;
}

static int watch_parent(struct engine *engine, int cgroup)
{
    int r = engine->cgroup_watch ? 0 : start_watching(engine);
    struct cgroup_watch *watch = engine->cgroup_watch;
    char path[48];

    if (!watch)
        return r;
    TEXT_FORMAT(path, "/proc/self/fd/%d/..", cgroup);
    int descriptor = inotify_add_watch(fd_watch_fd(&watch->inotify), path, IN_DELETE | IN_ONLYDIR);
    if (descriptor < 0)
        return -errno;
    for (size_t i = 0; i < watch->count; i++) {
        if (watch->parents[i].descriptor == descriptor) {
            watch->parents[i].needed = true;
            return 0;
        }
    }

    struct parent *grown = reallocarray(watch->parents, watch->count + 1, sizeof(*grown));
    if (!grown)
        return -ENOMEM;
    watch->parents = grown;
    watch->parents[watch->count++] = (struct parent){descriptor, true};
    return 0;
}

/* Returns false if the cgroup has gone. It is looked for again once it is watched, so that no removal is missed. */
static bool watch_cgroup(struct engine *engine, const struct lease *lease, uint64_t id)
{
    AUTO_CLOSE int before = cgroup_open_by_id(engine->host.cgroup_root, id);
    int r = before < 0 ? before : watch_parent(engine, before);
    AUTO_CLOSE int after = cgroup_open_by_id(engine->host.cgroup_root, id);

    if (after == -ESTALE || after == -ENOENT)
        return false;
    if (r < 0)
        log_message(LOG_WARNING,
                    "cannot watch a cgroup of lease %" PRIu64 ": %s. Its removal will be seen only at the next request "
                    "for a pod or a batch job; check the fs.inotify limits",
                    lease->model.id, strerror(-r));
    return true;
}

static void review_pods(struct engine *engine, struct lease *lease)
{
    struct pod_group *group = lease->pods;

    for (unsigned i = group->count; i-- > 0;) {
        struct pod *pod = &group->pods[i];

        if (watch_cgroup(engine, lease, pod->cgroup_id))
            continue;
        access_forget_cgroup(lease, pod->cgroup_id);
        record_drop(engine->state, &pod->record);
        pod_remove(group, pod);
        engine->state->changed = true;
    }
    if (group->count == 0 && !group->claim[0])
        policy_end(engine->policy, &lease->model, END_EXITED, "its pod was removed");
}

static void drop_unneeded_watches(struct cgroup_watch *watch)
{
    size_t kept = 0;

    for (size_t i = 0; i < watch->count; i++) {
        if (watch->parents[i].needed)
            watch->parents[kept++] = (struct parent){watch->parents[i].descriptor, false};
        else
            inotify_rm_watch(fd_watch_fd(&watch->inotify), watch->parents[i].descriptor);
    }
    watch->count = kept;
}

void cgroup_watch_review(struct engine *engine)
{
    struct lease *lease;

    if (!engine->state->has_gate)
        return;
    TAILQ_FOREACH(lease, &engine->state->leases, link) {
        if (lease_kind_of(lease)->lifetime != LIFETIME_CGROUP || lease->model.state >= LEASE_ENDING)
            continue;
        if (lease->pods)
            review_pods(engine, lease);
        else if (lease->cgroup_id && !watch_cgroup(engine, lease, lease->cgroup_id))
            policy_end(engine->policy, &lease->model, END_EXITED, "its job went away with no epilog");
    }
    if (engine->cgroup_watch)
        drop_unneeded_watches(engine->cgroup_watch);
}

void cgroup_watch_close(struct engine *engine)
{
    if (!engine->cgroup_watch)
        return;
    fd_watch_stop(&engine->cgroup_watch->inotify);
    free(engine->cgroup_watch->parents);
    free(engine->cgroup_watch);
}
