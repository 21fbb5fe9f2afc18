#include "client/cli/history/selection.h"

#include "client/cli/options/target.h"
#include "client/output/output.h"
#include "proto/history_record.h"

#include <errno.h>
#include <pwd.h>
#include <search.h>
#include <stdlib.h>
#include <sys/param.h>

#define DIGITS "0123456789"

/* For adding one more item: doubles the array when its count is a power of two. */
static void *grown(void *items, size_t count, size_t size)
{
    return count & (count - 1) ? items : must(reallocarray(items, count ? 2 * count : 1, size));
}

static const char *keep(struct selection *selection, const char *text)
{
    return text ? must(arena_copy_text(&selection->arena, text)) : NULL;
}

static int compare_texts(const char *left, const char *right)
{
    return left && right ? strcmp(left, right) : !right - !left;
}

static void want(struct selection *selection, struct wanted_gpu gpu)
{
    selection->gpus = grown(selection->gpus, selection->gpu_count, sizeof(gpu));
    selection->gpus[selection->gpu_count++] = gpu;
}

static void resolve_gpu(struct selection *selection, const char *name, const Wire__Status *status)
{
    size_t before = selection->gpu_count;

    for (size_t i = 0; i < status->n_gpus; i++) {
        const Wire__Unit *device = status->gpus[i];
        bool whole = !device->has_partition || name_is_address(name, device->pci) || !strchr(name, '.');

        if (name_covers_device(name, device))
            want(selection, (struct wanted_gpu){name, device->pci, whole ? -1 : (int)device->partition, true});
    }
    if (selection->gpu_count == before)
        want(selection, (struct wanted_gpu){name, NULL, -1, false});
}

void selection_start(struct selection *selection, char *const *gpus, size_t gpu_count, const Wire__Status *status)
{
    const char *user = selection->user;
    const struct passwd *account = user ? getpwnam(user) : NULL;
    bool is_number = user && *user && strlen(user) < 10 && !user[strspn(user, DIGITS)];

    selection->arena = ARENA(SIZE_MAX);
    selection->uid = account ? account->pw_uid : is_number ? strtoll(user, NULL, 10) : -1;
    selection->user_known = !user || selection->uid >= 0;
    for (size_t i = 0; i < gpu_count; i++)
        resolve_gpu(selection, gpus[i], status);
}

static bool is_users(const struct selection *selection, int64_t uid, const char *user)
{
    if (selection->uid >= 0)
        return uid == selection->uid;
    return !selection->user || compare_texts(user, selection->user) == 0;
}

static bool has_pod(const struct selection *selection, const struct past_lease *lease)
{
    const char *name = selection->pod;
    size_t length = lease->kube_namespace ? strlen(lease->kube_namespace) : 0;

    if (!name)
        return true;
    if (length && strncmp(name, lease->kube_namespace, length) == 0 && name[length] == '/')
        name += length + 1;
    for (size_t i = 0; i < lease->pod_count; i++)
        if (strcmp(name, lease->pods[i]) == 0)
            return true;
    return false;
}

static bool is_gpu(const struct wanted_gpu *wanted, const struct past_gpu *gpu)
{
    if (!wanted->pci)
        return name_is_address(wanted->name, gpu->pci);
    return strcmp(wanted->pci, gpu->pci) == 0 &&
           (wanted->partition < 0 || gpu->partition < 0 || wanted->partition == gpu->partition);
}

static bool is_wanted(const struct selection *selection, const struct past_gpu *gpu)
{
    for (size_t i = 0; i < selection->gpu_count; i++)
        if (is_gpu(&selection->gpus[i], gpu))
            return true;
    return selection->gpu_count == 0;
}

static const char *unknown_gpu(const struct selection *selection)
{
    for (size_t i = 0; i < selection->gpu_count; i++)
        if (!selection->gpus[i].known)
            return selection->gpus[i].name;
    return NULL;
}

bool selection_is_known(const struct selection *selection)
{
    return selection->user_known && !unknown_gpu(selection);
}

static void search_lease(void *context, const struct past_lease *lease)
{
    struct selection *selection = context;

    selection->user_known |= is_users(selection, lease->uid, lease->user);
    for (size_t i = 0; i < selection->gpu_count; i++)
        for (size_t j = 0; !selection->gpus[i].known && j < lease->gpu_count; j++)
            selection->gpus[i].known = is_gpu(&selection->gpus[i], &lease->gpus[j]);
}

struct past_visitor selection_searcher(struct selection *selection)
{
    return (struct past_visitor){.context = selection, .lease = search_lease};
}

int selection_fail_unknown(const struct selection *selection, const Wire__Status *status)
{
    const char *valid = "";

    if (!selection->user_known && strncmp(selection->user, WIRE_NAMESPACE_PREFIX, strlen(WIRE_NAMESPACE_PREFIX)) == 0)
        return client_fail(-EINVAL,
                           "the history has no lease of a namespace '%s'; `gpuvalet history` lists those that it has",
                           selection->user + strlen(WIRE_NAMESPACE_PREFIX));
    if (!selection->user_known)
        return client_fail(-EINVAL,
                           "neither this host nor its history has a user '%s'; give a name, a uid or a service's unit",
                           selection->user);
    for (size_t i = 0; i < status->n_gpus; i++) {
        const Wire__Unit *device = status->gpus[i];

        if (i == 0 || strcmp(device->pci, status->gpus[i - 1]->pci) != 0)
            valid = format("%s%s%lu (%s)", valid, i ? ", " : "", strtoul(device->id, NULL, 10), device->pci);
    }
    return client_fail(-EINVAL, "there is no GPU '%s'; this host has %s", unknown_gpu(selection),
                       *valid ? valid : "none");
}

/* Counted back from the lease's end, since its length is measured and the clock may have been set meanwhile. */
static uint64_t held_since(const struct past_lease *lease, uint64_t at)
{
    return at < lease->until_at ? MIN(lease->until_at - at, lease->held_ms) : 0;
}

static bool is_after_period(const struct selection *selection, uint64_t at)
{
    return selection->until_at && at >= selection->until_at;
}

double past_gpu_hours(const struct past_lease *lease, const struct selection *selection)
{
    uint64_t held_ms = selection->from_at ? held_since(lease, selection->from_at) : lease->held_ms;
    double gpus = 0;

    /* A job inside a reservation is counted in the reservation's hours. */
    if (lease->inside)
        return 0;
    if (selection->until_at)
        held_ms -= held_since(lease, selection->until_at);
    for (size_t i = 0; i < lease->gpu_count; i++)
        gpus += lease->gpus[i].share;
    return gpus * (double)held_ms / 3600000;
}

double past_used_gpu_hours(const struct past_lease *lease, const struct selection *selection)
{
    return lease->held_ms ? past_gpu_hours(lease, selection) * (double)lease->used_ms / (double)lease->held_ms : 0;
}

bool past_end_is_unknown(const struct past_lease *lease)
{
    return lease->state == PAST_REBOOTED || lease->state == PAST_UNRECORDED;
}

static int by_user(const void *first, const void *second)
{
    const struct past_usage *left = first;
    const struct past_usage *right = second;

    if (left->uid != right->uid)
        return left->uid < right->uid ? -1 : 1;
    return compare_texts(left->user, right->user);
}

static struct past_usage *find_usage(struct selection *selection, int64_t uid, const char *user)
{
    struct past_usage **found = tfind(&(struct past_usage){.uid = uid, .user = user}, &selection->user_tree, by_user);

    if (found)
        return *found;

    struct past_usage *usage = must(arena_alloc(&selection->arena, sizeof(*usage)));
    *usage = (struct past_usage){.uid = uid, .user = keep(selection, user)};
    must(tsearch(usage, &selection->user_tree, by_user));
    return usage;
}

/* Usage counts under the name that was recorded, since the uid may be somebody else's by now. Only a record with no
 * name is looked up. */
static struct past_usage *usage_of(struct selection *selection, int64_t uid, const char *user)
{
    struct past_usage *usage = find_usage(selection, uid, user);

    if (!usage->named && (!user || strncmp(user, "uid ", 4) == 0)) {
        const char *now = uid >= 0 ? look_up_user((uint32_t)uid) : NULL;
        usage->named = find_usage(selection, uid, user_name(uid >= 0, (uint32_t)uid, now ? now : user));
    }
    usage = usage->named ? usage->named : usage;
    if (!usage->listed && !usage->trimmed_at) {
        selection->users = grown(selection->users, selection->user_count, sizeof(struct past_usage *));
        selection->users[selection->user_count++] = usage;
    }
    return usage;
}

static void print_lease(void *context, const struct past_lease *whole)
{
    static struct past_gpu gpus[RECORD_GPUS_MAX];
    struct selection *selection = context;
    struct past_lease lease = *whole;

    lease.gpus = gpus;
    lease.gpu_count = 0;
    for (size_t i = 0; i < whole->gpu_count && lease.gpu_count < RECORD_GPUS_MAX; i++)
        if (is_wanted(selection, &whole->gpus[i]))
            gpus[lease.gpu_count++] = whole->gpus[i];
    if (lease.gpu_count == 0 || lease.until_at < selection->from_at ||
        is_after_period(selection, lease.until_at - MIN(lease.held_ms, lease.until_at)) ||
        !is_users(selection, lease.uid, lease.user) || !has_pod(selection, &lease))
        return;

    struct past_usage *usage = usage_of(selection, lease.uid, lease.user);
    usage->listed = true;
    usage->leases += !lease.inside;
    usage->gpu_hours += past_gpu_hours(&lease, selection);
    usage->used_gpu_hours += past_used_gpu_hours(&lease, selection);
    usage->measured |= !lease.inside && lease.has_used_ms;
    usage->unmeasured |= !lease.inside && !lease.has_used_ms;
    usage->end_unknown |= !lease.inside && past_end_is_unknown(&lease);
    selection->print(selection, &lease, usage->user);
    selection->lease_count++;
    scratch_free();
}

static void note_trimmed(void *context, int64_t uid, const char *user, uint64_t at)
{
    struct selection *selection = context;

    if (at < selection->from_at || !is_users(selection, uid, user))
        return;
    if (uid < 0 && !user)
        selection->upkeep_trimmed = true;
    else
        usage_of(selection, uid, user)->trimmed_at = at;
}

static int by_outcome(const void *first, const void *second)
{
    const struct past_gpu *left = first;
    const struct past_gpu *right = second;
    int order = left->partition - right->partition;

    order = order ? order : strcmp(left->pci, right->pci);
    order = order ? order : strcmp(left->id, right->id);
    order = order ? order : compare_texts(left->cleaned, right->cleaned);
    order = order ? order : compare_texts(left->remark, right->remark);
    order = order ? order : compare_texts(left->drain, right->drain);
    return order ? order : compare_texts(left->quarantine, right->quarantine);
}

static void keep_upkeep(void *context, const struct past_gpu *gpu)
{
    struct selection *selection = context;

    if (selection->user || selection->pod || gpu->handled_at < selection->from_at ||
        is_after_period(selection, gpu->handled_at) || !is_wanted(selection, gpu) ||
        (gpu->cleaned && !selection->wants_cleans))
        return;

    struct past_gpu **found = tfind(gpu, &selection->upkeep_tree, by_outcome);
    if (!found) {
        struct past_gpu *copy = must(arena_alloc(&selection->arena, sizeof(*copy)));
        *copy = (struct past_gpu){.id = keep(selection, gpu->id),
                                  .pci = keep(selection, gpu->pci),
                                  .partition = gpu->partition,
                                  .cleaned = keep(selection, gpu->cleaned),
                                  .remark = keep(selection, gpu->remark),
                                  .quarantine = keep(selection, gpu->quarantine),
                                  .drain = keep(selection, gpu->drain)};
        found = must(tsearch(copy, &selection->upkeep_tree, by_outcome));
    }
    selection->upkeep = grown(selection->upkeep, selection->upkeep_count, sizeof(*selection->upkeep));
    selection->upkeep[selection->upkeep_count++] = (struct past_upkeep){*found, gpu->handled_at};
}

struct past_visitor selection_printer(struct selection *selection)
{
    return (struct past_visitor){selection, print_lease, keep_upkeep, note_trimmed};
}

bool selection_reaches_too_far(const struct selection *selection, const struct past *past)
{
    return selection->from_at && (!past->first_at || selection->from_at < past->first_at);
}

static int by_hours(const void *first, const void *second)
{
    const struct past_usage *left = *(struct past_usage *const *)first;
    const struct past_usage *right = *(struct past_usage *const *)second;
    int order = (left->gpu_hours < right->gpu_hours) - (left->gpu_hours > right->gpu_hours);

    return order ? order : strcmp(left->user, right->user);
}

void selection_sort_users(struct selection *selection)
{
    if (selection->user_count > 0)
        qsort(selection->users, selection->user_count, sizeof(struct past_usage *), by_hours);
}

static void leave_to_arena(void *node)
{
    (void)node;
}

void selection_free(struct selection *selection)
{
    tdestroy(selection->user_tree, leave_to_arena);
    tdestroy(selection->upkeep_tree, leave_to_arena);
    free(selection->gpus);
    free(selection->users);
    free(selection->upkeep);
    arena_free(&selection->arena);
}
