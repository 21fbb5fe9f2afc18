/* The waiting line. Tenants take turns, and each one's requests keep their order. A request that cannot yet be served
 * keeps the free devices that it could use from those behind it, so a large one is never starved. */
#include "daemon/policy/internal.h"

#include <stdlib.h>

static bool wants_any(const struct request *request)
{
    return request->impatient || device_set_empty(&request->named);
}

static void count_demand(struct policy *policy, const struct request *request, bool waits)
{
    unsigned change = waits ? 1 : -1U;

    policy->waiting_count += change;
    policy->impatient_count += request->impatient ? change : 0;
    policy->demand.for_any += wants_any(request) ? change : 0;
    FOR_EACH_DEVICE(slot, &request->named)
        policy->demand.for_device[slot] += change;
}

bool waitlist_join(struct policy *policy, struct policy_lease *lease, bool at_front)
{
    struct waitlist *waitlist;

    LIST_FOREACH(waitlist, &policy->waitlists_by_owner[lease->request.owner % WAITLIST_BUCKETS], owner_link)
        if (waitlist->owner == lease->request.owner)
            break;
    if (!waitlist) {
        waitlist = calloc(1, sizeof(*waitlist));
        if (!waitlist)
            return false;
        waitlist->owner = lease->request.owner;
        TAILQ_INIT(&waitlist->waiting);
        LIST_INSERT_HEAD(&policy->waitlists_by_owner[waitlist->owner % WAITLIST_BUCKETS], waitlist, owner_link);
        TAILQ_INSERT_TAIL(&policy->waitlists, waitlist, link);
    }
    if (at_front) {
        TAILQ_REMOVE(&policy->waitlists, waitlist, link);
        TAILQ_INSERT_HEAD(&policy->waitlists, waitlist, link);
        TAILQ_INSERT_HEAD(&waitlist->waiting, lease, link);
    } else {
        TAILQ_INSERT_TAIL(&waitlist->waiting, lease, link);
    }
    waitlist->length++;
    lease->waitlist = waitlist;
    lease->state = LEASE_WAITING;
    policy->newest_waiter = lease;
    count_demand(policy, &lease->request, true);
    policy->positions_stale = policy->schedule_due = true;
    return true;
}

void waitlist_leave(struct policy *policy, struct policy_lease *lease)
{
    struct waitlist *waitlist = lease->waitlist;

    TAILQ_REMOVE(&waitlist->waiting, lease, link);
    lease->waitlist = NULL;
    lease->position = 0;
    if (policy->newest_waiter == lease)
        policy->newest_waiter = NULL;
    count_demand(policy, &lease->request, false);
    policy->positions_stale = policy->schedule_due = true;
    if (--waitlist->length == 0) {
        TAILQ_REMOVE(&policy->waitlists, waitlist, link);
        LIST_REMOVE(waitlist, owner_link);
        free(waitlist);
    }
}

const char *name_told_to(const struct request *request, const struct tenant *tenant)
{
    return request->contained && tenant->id != request->tenant.id ? ANOTHER_TENANT : tenant->name;
}

const char *reason_told_to(const struct request *request, const char *reason)
{
    return request->contained ? HIDDEN_REASON : reason;
}

bool tenant_is_blocked(const struct policy *policy, const struct request *request, struct refusal *refusal)
{
    struct device_set devices = device_set_without(&policy->listed, &policy->held_alone);

    FOR_EACH_DEVICE(slot, &devices) {
        const struct policy_device *device = &policy->devices[slot];
        if (device->holders == HOLDERS_TENANT && tenant_user(&device->last_tenant) == tenant_user(&request->tenant)) {
            refuse(refusal, device->overdue ? REFUSED_DENIED : REFUSED_BUSY,
                   "%s gets no new lease until GPU %s is closed: %s", request->tenant.name, device->facts.id,
                   reason_told_to(request, device->reason));
            return true;
        }
    }
    return false;
}

static unsigned owner_device_count(const struct policy *policy, uint64_t owner)
{
    const struct policy_lease *lease;
    struct device_set devices = {0};

    TAILQ_FOREACH(lease, &policy->granted, link)
        if (lease->request.owner == owner && !lease->outer_id && lease->state != LEASE_ENDING)
            devices = device_set_either(&devices, &lease->devices);
    return device_set_count(&devices);
}

/* One that is held back by its own tenant keeps nothing from others. */
static bool may_have_more(const struct policy *policy, const struct request *request, struct refusal *refusal)
{
    if (tenant_is_blocked(policy, request, refusal))
        return false;
    if (request->max_devices < DEVICE_SLOTS &&
        owner_device_count(policy, request->owner) + request_size(request) > request->max_devices)
        return refuse(refusal, REFUSED_BUSY, "%s has %u GPUs and may have %u at once (MaxGPUs=)", request->tenant.name,
                      owner_device_count(policy, request->owner), request->max_devices);
    return true;
}

static void explain_busy_device(const struct policy *policy, unsigned slot, const struct request *request,
                                struct refusal *refusal)
{
    const struct policy_device *device = &policy->devices[slot];
    const struct policy_lease *power_holder = policy->power[gpu_slot_of(slot)].holder;
    char *text = refusal->text;
    size_t size = sizeof(refusal->text);

    words_append(text, size, "GPU %s ", device->facts.id);
    if (device->lease)
        words_append(text, size, "is leased to %s", name_told_to(request, &device->lease->request.tenant));
    else if (device->holders != HOLDERS_NONE)
        words_append(text, size, "is not free (%s)", reason_told_to(request, device->reason));
    else if (device->held)
        words_append(text, size, "is to be repartitioned");
    else if (device->step != STEP_IDLE)
        words_append(text, size, "is being handed over");
    else if (vram_bars(policy, slot, request->tenant.id))
        words_append(text, size, "shares its VRAM with a partition that is in use, and " VRAM_UNCLEARED_REASON);
    else if (handles_bar(policy, slot, request, true))
        words_append(text, size, "has another user beside it, and " HANDLES_UNSAFE_REASON " (IgnoreGEMHandleFault=)");
    else if (request->power_level && power_holder)
        words_append(text, size, "is free");
    else
        words_append(text, size, "is kept for a request ahead in line");
    if (device->lease && request->shared && sharing_obstacle(policy, request, slot))
        words_append(text, size, " (%s)", sharing_obstacle(policy, request, slot));
    if (request->power_level && power_holder)
        words_append(text, size, " and %s holds its stable power state",
                     name_told_to(request, &power_holder->request.tenant));
    words_append(text, size, "; ");
}

void refuse_as_busy(struct policy *policy, struct policy_lease *lease)
{
    enum {
        DEVICES_EXPLAINED = 3
    };
    struct refusal refusal = {.kind = REFUSED_BUSY};

    if (may_have_more(policy, &lease->request, &refusal) &&
        request_outlook(policy, &lease->request, &refusal) == OUTLOOK_GOOD) {
        struct device_set suitable = request_suitable(policy, &lease->request, &policy->listed);
        struct device_set taken = suitable;
        unsigned explained = 0;

        FOR_EACH_DEVICE(slot, &suitable)
            if (policy->devices[slot].step == STEP_IDLE)
                device_set_remove(&taken, slot);
        if (device_set_empty(&taken))
            taken = suitable;
        FOR_EACH_DEVICE(slot, &taken)
            if (explained++ < DEVICES_EXPLAINED)
                explain_busy_device(policy, slot, &lease->request, &refusal);
        words_append(refusal.text, sizeof(refusal.text), "try later%s",
                     lease_is_external(lease) ? "" : ", or give it longer with --wait");
    }
    lease_refuse(policy, lease, &refusal);
}

struct offer {
    struct device_set free;
    struct device_set nearly_free;
    struct device_set shared; /* leased, and not kept for a request further ahead */
};

static struct device_set with_power(const struct policy *policy, const struct request *request,
                                    struct device_set suitable, bool now)
{
    if (request->power_level)
        FOR_EACH_DEVICE(slot, &suitable) {
            const struct policy_lease *holder = policy->power[gpu_slot_of(slot)].holder;
            if (now ? !power_is_free(policy, slot) : holder && holder->state != LEASE_ENDING)
                device_set_remove(&suitable, slot);
        }
    return suitable;
}

static void set_aside(struct device_set *offered, const struct device_set *suitable, unsigned *wanted)
{
    struct device_set useful = device_set_both(offered, suitable);

    FOR_EACH_DEVICE(slot, &useful) {
        if (*wanted == 0)
            return;
        device_set_remove(offered, slot);
        --*wanted;
    }
}

/* Until a GPU has been seen to be let go, its tenant could be keeping it and collecting others. */
static bool tenant_is_leaving(const struct policy *policy, const struct request *request)
{
    struct device_set devices = device_set_without(&policy->listed, &policy->held_alone);

    FOR_EACH_DEVICE(slot, &devices) {
        const struct policy_device *device = &policy->devices[slot];
        if (device_state(device) == STATE_DRAINING && device->awaiting_release && device->holders == HOLDERS_NONE &&
            tenant_user(&device->last_tenant) == tenant_user(&request->tenant) && device_is_fenced(policy, device))
            return true;
    }
    return false;
}

/* A pod's later containers get what its first has, whoever waits, unless that would stretch MaxDuration=. */
static struct device_set joinable_devices(const struct policy *policy, const struct policy_lease *lease,
                                          const struct offer *offer)
{
    const struct request *request = &lease->request;

    if (!request->shared || lease->stalled || tenant_is_blocked(policy, request, NULL))
        return (struct device_set){0};
    struct device_set joinable = sharing_joinable(
        policy, request,
        request_kind(request)->pod && request->max_duration == NEVER ? &policy->listed : &offer->shared);
    return request_suitable(policy, request, &joinable);
}

static bool could_have_soon(const struct policy *policy, const struct request *request, struct device_set unleased,
                            const struct device_set *joinable, bool may_grow)
{
    struct device_set picked;

    FOR_EACH_DEVICE(slot, joinable)
        if (may_grow || policy->devices[slot].lease->request.tenant.id == request->tenant.id)
            device_set_add(&unleased, slot);
    unleased = with_power(policy, request, unleased, false);
    return request_pick(policy, request, &unleased, &picked);
}

/* Returns those that it took out. */
static struct device_set drop_barred(const struct policy *policy, const struct request *request,
                                     struct device_set *devices, bool now)
{
    struct device_set barred = {0};

    FOR_EACH_DEVICE(slot, devices)
        if (vram_bars(policy, slot, request->tenant.id) || handles_bar(policy, slot, request, now))
            device_set_add(&barred, slot);
    *devices = device_set_without(devices, &barred);
    return barred;
}

/* It needs that whole GPU to fall idle, which new leases of the other partitions could put off for ever. */
static void set_gpu_aside(const struct policy *policy, struct offer *offer, unsigned slot)
{
    struct device_set devices = devices_of_gpu(policy, slot);

    offer->free = device_set_without(&offer->free, &devices);
    offer->shared = device_set_without(&offer->shared, &devices);
}

/* True when the lease has left the line, which may have been freed. */
static bool consider(struct policy *policy, struct policy_lease *lease, struct offer *offer)
{
    const struct request *request = &lease->request;
    struct device_set offered = device_set_either(&offer->free, &offer->nearly_free);
    struct device_set joinable = joinable_devices(policy, lease, offer);
    struct device_set suitable = {0};
    struct device_set picked;
    bool may_grow = !lease->stalled && may_have_more(policy, request, NULL);

    offered = device_set_either(&offered, &offer->shared);
    if (may_grow)
        suitable = request_suitable(policy, request, &offered);
    struct device_set soon = device_set_without(&suitable, &offer->shared);
    struct device_set barred = drop_barred(policy, request, &suitable, true);
    drop_barred(policy, request, &joinable, true);
    struct device_set free = with_power(policy, request, device_set_both(&suitable, &offer->free), true);
    struct device_set joinable_now = with_power(policy, request, joinable, true);
    if ((request->shared ? sharing_pick(policy, request, &joinable_now, may_grow ? &free : NULL, &picked)
                         : request_pick(policy, request, &free, &picked)) &&
        !tenant_is_leaving(policy, request)) {
        TAILQ_REMOVE(&policy->waitlists, lease->waitlist, link);
        TAILQ_INSERT_TAIL(&policy->waitlists, lease->waitlist, link);
        waitlist_leave(policy, lease);
        lease_admit(policy, lease, &picked);
        return true;
    }
    if (request->impatient)
        drop_barred(policy, request, &soon, false);
    if (request->impatient && !could_have_soon(policy, request, soon, &joinable, may_grow)) {
        refuse_as_busy(policy, lease);
        return true;
    }
    FOR_EACH_DEVICE(slot, &offer->shared)
        if (sharing_has_enough(policy, request, slot))
            device_set_remove(&suitable, slot); /* it waits only for its own user */
    unsigned wanted = request_size(request);
    set_aside(&offer->free, &suitable, &wanted);
    set_aside(&offer->nearly_free, &suitable, &wanted);
    set_aside(&offer->shared, &suitable, &wanted); /* or new sharers could keep it for ever */
    if (wanted > 0 && !device_set_empty(&barred))
        set_gpu_aside(policy, offer, device_set_next(&barred, 0));
    return false;
}

static bool concerns_older_waiters(const struct policy *policy, const struct device_set *offered)
{
    const struct policy_lease *newest = policy->newest_waiter;

    if (policy->demand.for_any > (newest && wants_any(&newest->request)))
        return true;
    FOR_EACH_DEVICE(slot, offered)
        if (policy->demand.for_device[slot] > (newest && device_set_has(&newest->request.named, slot)))
            return true;
    return false;
}

void waitlist_schedule(struct policy *policy)
{
    struct offer offer = {0};
    struct waitlist *waitlist;
    struct policy_lease *lease;

    if (TAILQ_EMPTY(&policy->waitlists))
        return;
    struct device_set devices = device_set_without(&policy->listed, &policy->held_alone);
    FOR_EACH_DEVICE(slot, &devices) {
        if (device_is_free(&policy->devices[slot]))
            device_set_add(&offer.free, slot);
        else if (device_is_nearly_free(&policy->devices[slot]))
            device_set_add(&offer.nearly_free, slot);
        else if (device_is_shared(&policy->devices[slot]))
            device_set_add(&offer.shared, slot);
    }
    struct device_set offered = device_set_either(&offer.free, &offer.nearly_free);
    offered = device_set_either(&offered, &offer.shared);
    if (!concerns_older_waiters(policy, &offered)) {
        if (policy->newest_waiter)
            consider(policy, policy->newest_waiter, &offer);
        return;
    }
    TAILQ_FOREACH(waitlist, &policy->waitlists, link)
        TAILQ_FOREACH(lease, &waitlist->waiting, link) {
            if (device_set_empty(&offer.free) && device_set_empty(&offer.shared) && policy->impatient_count == 0)
                return;
            if ((wants_any(&lease->request) || device_set_overlaps(&lease->request.named, &offered)) &&
                consider(policy, lease, &offer))
                return; /* leaving the line asks for another pass */
        }
}

static void review(struct policy *policy, struct policy_lease *lease)
{
    struct refusal refusal;
    struct device_set devices;
    enum nesting nesting = reservation_nest(policy, lease, &devices, &refusal); /* one may have begun since it asked */

    if (nesting == NESTING_FITS) {
        waitlist_leave(policy, lease);
        lease_admit(policy, lease, &devices);
        return;
    }
    enum outlook outlook = request_outlook(policy, &lease->request, &refusal);
    if (outlook == OUTLOOK_HOPELESS && !request_kind(&lease->request)->configured &&
        !(refusal.kind == REFUSED_DENIED && lease->request.limits_unsure)) {
        lease_refuse(policy, lease, &refusal);
        return;
    }
    if (outlook != OUTLOOK_GOOD && !lease->stalled) {
        lease->ending = refusal;
        lease_due(policy, lease, LEASE_WARN_STALLED);
    }
    lease->stalled = outlook != OUTLOOK_GOOD;
}

/* A request already in line outlasts a drain or a quarantine, and is refused only when nothing could serve it. */
void waitlist_review(struct policy *policy)
{
    for (struct waitlist *waitlist = TAILQ_FIRST(&policy->waitlists), *next_line; waitlist; waitlist = next_line) {
        next_line = TAILQ_NEXT(waitlist, link);
        for (struct policy_lease *lease = TAILQ_FIRST(&waitlist->waiting), *next; lease; lease = next) {
            next = TAILQ_NEXT(lease, link);
            review(policy, lease);
        }
    }
    policy->schedule_due = true;
}

bool waitlist_wants(const struct policy *policy, const struct policy_lease *lease)
{
    const struct waitlist *waitlist;
    const struct policy_lease *waiter;

    TAILQ_FOREACH(waitlist, &policy->waitlists, link) {
        if (waitlist->owner == lease->request.owner)
            continue;
        TAILQ_FOREACH(waiter, &waitlist->waiting, link) {
            struct device_set useful = request_suitable(policy, &waiter->request, &lease->devices);
            if (!device_set_empty(&useful) && !waiter->stalled && may_have_more(policy, &waiter->request, NULL))
                return true;
        }
    }
    return false;
}

/* Round after round of turns, each among the tenants who still have a request. */
void policy_number_waitlists(struct policy *policy, void (*moved)(struct policy_lease *lease, void *context),
                             void *context)
{
    struct waitlist *first = TAILQ_FIRST(&policy->waitlists);
    struct waitlist *waitlist;

    if (!policy->positions_stale)
        return;
    policy->positions_stale = false;
    TAILQ_FOREACH(waitlist, &policy->waitlists, link) {
        waitlist->unnumbered = TAILQ_FIRST(&waitlist->waiting);
        waitlist->next_unnumbered = TAILQ_NEXT(waitlist, link);
    }
    for (unsigned position = 0; first;) {
        for (struct waitlist **link = &first; (waitlist = *link);) {
            struct policy_lease *lease = waitlist->unnumbered;

            waitlist->unnumbered = TAILQ_NEXT(lease, link);
            if (waitlist->unnumbered)
                link = &waitlist->next_unnumbered;
            else
                *link = waitlist->next_unnumbered;
            if (lease->position != ++position) {
                lease->position = position;
                moved(lease, context);
            }
        }
    }
}
