/* The waiting line. Tenants take turns, and each one's requests keep their order. A request that cannot yet be served
 * keeps the free units that it could use from those behind it, so a large one is never starved. */
#include "daemon/policy/internal.h"

#include <stdlib.h>

static bool wants_any(const struct request *request)
{
    return request->impatient || unit_set_empty(&request->named);
}

static void count_demand(struct policy *policy, const struct request *request, bool waits)
{
    unsigned change = waits ? 1 : -1U;

    policy->waiting_count += change;
    policy->impatient_count += request->impatient ? change : 0;
    policy->demand.for_any += wants_any(request) ? change : 0;
    FOR_EACH_UNIT(slot, &request->named)
        policy->demand.for_unit[slot] += change;
}

bool line_join(struct policy *policy, struct lease *lease, bool at_front)
{
    struct line *line;

    LIST_FOREACH(line, &policy->lines_by_party[lease->request.party % LINE_BUCKETS], party_link)
        if (line->party == lease->request.party)
            break;
    if (!line) {
        line = calloc(1, sizeof(*line));
        if (!line)
            return false;
        line->party = lease->request.party;
        TAILQ_INIT(&line->waiting);
        LIST_INSERT_HEAD(&policy->lines_by_party[line->party % LINE_BUCKETS], line, party_link);
        TAILQ_INSERT_TAIL(&policy->lines, line, link);
    }
    if (at_front) {
        TAILQ_REMOVE(&policy->lines, line, link);
        TAILQ_INSERT_HEAD(&policy->lines, line, link);
        TAILQ_INSERT_HEAD(&line->waiting, lease, link);
    } else {
        TAILQ_INSERT_TAIL(&line->waiting, lease, link);
    }
    line->length++;
    lease->line = line;
    lease->state = LEASE_WAITING;
    policy->newest_waiter = lease;
    count_demand(policy, &lease->request, true);
    policy->line_changed = policy->schedule_due = true;
    return true;
}

void line_leave(struct policy *policy, struct lease *lease)
{
    struct line *line = lease->line;

    TAILQ_REMOVE(&line->waiting, lease, link);
    lease->line = NULL;
    lease->place = 0;
    if (policy->newest_waiter == lease)
        policy->newest_waiter = NULL;
    count_demand(policy, &lease->request, false);
    policy->line_changed = policy->schedule_due = true;
    if (--line->length == 0) {
        TAILQ_REMOVE(&policy->lines, line, link);
        LIST_REMOVE(line, party_link);
        free(line);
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
    struct unit_set units = unit_set_without(&policy->listed, &policy->held_alone);

    FOR_EACH_UNIT(slot, &units) {
        const struct unit *unit = &policy->units[slot];
        if (unit->holders == HOLDERS_TENANT && tenant_user(&unit->last_tenant) == tenant_user(&request->tenant)) {
            refuse(refusal, unit->overdue ? REFUSED_DENIED : REFUSED_BUSY,
                   "%s gets no new lease until GPU %s is closed: %s", request->tenant.name, unit->facts.id,
                   reason_told_to(request, unit->reason));
            return true;
        }
    }
    return false;
}

static unsigned party_unit_count(const struct policy *policy, uint64_t party)
{
    const struct lease *lease;
    struct unit_set units = {0};

    TAILQ_FOREACH(lease, &policy->granted, link)
        if (lease->request.party == party && !lease->outer_id && lease->state != LEASE_ENDING)
            units = unit_set_either(&units, &lease->units);
    return unit_set_count(&units);
}

/* One that is held back by its own tenant keeps nothing from others. */
static bool may_have_more(const struct policy *policy, const struct request *request, struct refusal *refusal)
{
    if (tenant_is_blocked(policy, request, refusal))
        return false;
    if (request->max_units < UNIT_SLOTS &&
        party_unit_count(policy, request->party) + request_size(request) > request->max_units)
        return refuse(refusal, REFUSED_BUSY, "%s has %u GPUs and may have %u at once (MaxGPUs=)", request->tenant.name,
                      party_unit_count(policy, request->party), request->max_units);
    return true;
}

static void explain_busy_unit(const struct policy *policy, unsigned slot, const struct request *request,
                              struct refusal *refusal)
{
    const struct unit *unit = &policy->units[slot];
    const struct lease *power_holder = policy->power[gpu_slot_of(slot)].holder;
    char *text = refusal->text;
    size_t size = sizeof(refusal->text);

    words_append(text, size, "GPU %s ", unit->facts.id);
    if (unit->lease)
        words_append(text, size, "is leased to %s", name_told_to(request, &unit->lease->request.tenant));
    else if (unit->holders != HOLDERS_NONE)
        words_append(text, size, "is not free (%s)", reason_told_to(request, unit->reason));
    else if (unit->held)
        words_append(text, size, "is to be repartitioned");
    else if (unit->step != STEP_IDLE)
        words_append(text, size, "is being handed over");
    else if (vram_bars(policy, slot, request->tenant.id))
        words_append(text, size, "shares its VRAM with a partition that is in use, and " VRAM_UNCLEARED_REASON);
    else if (handles_bar(policy, slot, request, true))
        words_append(text, size, "has another user beside it, and " HANDLES_UNSAFE_REASON " (IgnoreGEMHandleFault=)");
    else if (request->power_level && power_holder)
        words_append(text, size, "is free");
    else
        words_append(text, size, "is kept for a request ahead in line");
    if (unit->lease && request->shared && sharing_obstacle(policy, request, slot))
        words_append(text, size, " (%s)", sharing_obstacle(policy, request, slot));
    if (request->power_level && power_holder)
        words_append(text, size, " and %s holds its stable power state",
                     name_told_to(request, &power_holder->request.tenant));
    words_append(text, size, "; ");
}

void refuse_as_busy(struct policy *policy, struct lease *lease)
{
    enum {
        UNITS_EXPLAINED = 3
    };
    struct refusal refusal = {.kind = REFUSED_BUSY};

    if (may_have_more(policy, &lease->request, &refusal) &&
        request_outlook(policy, &lease->request, &refusal) == OUTLOOK_GOOD) {
        struct unit_set suitable = request_suitable(policy, &lease->request, &policy->listed);
        struct unit_set taken = suitable;
        unsigned explained = 0;

        FOR_EACH_UNIT(slot, &suitable)
            if (policy->units[slot].step == STEP_IDLE)
                unit_set_remove(&taken, slot);
        if (unit_set_empty(&taken))
            taken = suitable;
        FOR_EACH_UNIT(slot, &taken)
            if (explained++ < UNITS_EXPLAINED)
                explain_busy_unit(policy, slot, &lease->request, &refusal);
        words_append(refusal.text, sizeof(refusal.text), "try later%s",
                     lease_is_on_behalf(lease) ? "" : ", or give it longer with --wait");
    }
    lease_refuse(policy, lease, &refusal);
}

struct offer {
    struct unit_set free;
    struct unit_set nearly_free;
    struct unit_set shared; /* leased, and not kept for a request further ahead */
};

static struct unit_set with_power(const struct policy *policy, const struct request *request, struct unit_set suitable,
                                  bool now)
{
    if (request->power_level)
        FOR_EACH_UNIT(slot, &suitable) {
            const struct lease *holder = policy->power[gpu_slot_of(slot)].holder;
            if (now ? !power_is_free(policy, slot) : holder && holder->state != LEASE_ENDING)
                unit_set_remove(&suitable, slot);
        }
    return suitable;
}

static void set_aside(struct unit_set *offered, const struct unit_set *suitable, unsigned *wanted)
{
    struct unit_set useful = unit_set_both(offered, suitable);

    FOR_EACH_UNIT(slot, &useful) {
        if (*wanted == 0)
            return;
        unit_set_remove(offered, slot);
        --*wanted;
    }
}

/* Until a GPU has been seen to be let go, its tenant could be keeping it and collecting others. */
static bool tenant_is_leaving(const struct policy *policy, const struct request *request)
{
    struct unit_set units = unit_set_without(&policy->listed, &policy->held_alone);

    FOR_EACH_UNIT(slot, &units) {
        const struct unit *unit = &policy->units[slot];
        if (unit_state(unit) == STATE_DRAINING && unit->departing && unit->holders == HOLDERS_NONE &&
            tenant_user(&unit->last_tenant) == tenant_user(&request->tenant) && unit_is_fenced(policy, unit))
            return true;
    }
    return false;
}

/* A pod's later containers get what its first has, whoever waits, unless that would stretch MaxDuration=. */
static struct unit_set joinable_units(const struct policy *policy, const struct lease *lease, const struct offer *offer)
{
    const struct request *request = &lease->request;

    if (!request->shared || lease->stalled || tenant_is_blocked(policy, request, NULL))
        return (struct unit_set){0};
    struct unit_set joinable = sharing_joinable(
        policy, request,
        request->kind == LEASE_CONTAINER && request->max_duration == NEVER ? &policy->listed : &offer->shared);
    return request_suitable(policy, request, &joinable);
}

static bool could_have_soon(const struct policy *policy, const struct request *request, struct unit_set unleased,
                            const struct unit_set *joinable, bool may_grow)
{
    struct unit_set picked;

    FOR_EACH_UNIT(slot, joinable)
        if (may_grow || policy->units[slot].lease->request.tenant.id == request->tenant.id)
            unit_set_add(&unleased, slot);
    unleased = with_power(policy, request, unleased, false);
    return request_pick(policy, request, &unleased, &picked);
}

/* Returns those that it took out. */
static struct unit_set drop_barred(const struct policy *policy, const struct request *request, struct unit_set *units,
                                   bool now)
{
    struct unit_set barred = {0};

    FOR_EACH_UNIT(slot, units)
        if (vram_bars(policy, slot, request->tenant.id) || handles_bar(policy, slot, request, now))
            unit_set_add(&barred, slot);
    *units = unit_set_without(units, &barred);
    return barred;
}

/* It needs that whole GPU to fall idle, which new leases of the other partitions could put off for ever. */
static void set_gpu_aside(const struct policy *policy, struct offer *offer, unsigned slot)
{
    struct unit_set units = units_of_gpu(policy, slot);

    offer->free = unit_set_without(&offer->free, &units);
    offer->shared = unit_set_without(&offer->shared, &units);
}

/* True when the lease has left the line, which may have been freed. */
static bool consider(struct policy *policy, struct lease *lease, struct offer *offer)
{
    const struct request *request = &lease->request;
    struct unit_set offered = unit_set_either(&offer->free, &offer->nearly_free);
    struct unit_set joinable = joinable_units(policy, lease, offer);
    struct unit_set suitable = {0};
    struct unit_set picked;
    bool may_grow = !lease->stalled && may_have_more(policy, request, NULL);

    offered = unit_set_either(&offered, &offer->shared);
    if (may_grow)
        suitable = request_suitable(policy, request, &offered);
    struct unit_set soon = unit_set_without(&suitable, &offer->shared);
    struct unit_set barred = drop_barred(policy, request, &suitable, true);
    drop_barred(policy, request, &joinable, true);
    struct unit_set free = with_power(policy, request, unit_set_both(&suitable, &offer->free), true);
    struct unit_set joinable_now = with_power(policy, request, joinable, true);
    if ((request->shared ? sharing_pick(policy, request, &joinable_now, may_grow ? &free : NULL, &picked)
                         : request_pick(policy, request, &free, &picked)) &&
        !tenant_is_leaving(policy, request)) {
        TAILQ_REMOVE(&policy->lines, lease->line, link);
        TAILQ_INSERT_TAIL(&policy->lines, lease->line, link);
        line_leave(policy, lease);
        lease_admit(policy, lease, &picked);
        return true;
    }
    if (request->impatient)
        drop_barred(policy, request, &soon, false);
    if (request->impatient && !could_have_soon(policy, request, soon, &joinable, may_grow)) {
        refuse_as_busy(policy, lease);
        return true;
    }
    FOR_EACH_UNIT(slot, &offer->shared)
        if (sharing_has_enough(policy, request, slot))
            unit_set_remove(&suitable, slot); /* it waits only for its own user */
    unsigned wanted = request_size(request);
    set_aside(&offer->free, &suitable, &wanted);
    set_aside(&offer->nearly_free, &suitable, &wanted);
    set_aside(&offer->shared, &suitable, &wanted); /* or new sharers could keep it for ever */
    if (wanted > 0 && !unit_set_empty(&barred))
        set_gpu_aside(policy, offer, unit_set_next(&barred, 0));
    return false;
}

static bool concerns_older_waiters(const struct policy *policy, const struct unit_set *offered)
{
    const struct lease *newest = policy->newest_waiter;

    if (policy->demand.for_any > (newest && wants_any(&newest->request)))
        return true;
    FOR_EACH_UNIT(slot, offered)
        if (policy->demand.for_unit[slot] > (newest && unit_set_has(&newest->request.named, slot)))
            return true;
    return false;
}

void line_schedule(struct policy *policy)
{
    struct offer offer = {0};
    struct line *line;
    struct lease *lease;

    if (TAILQ_EMPTY(&policy->lines))
        return;
    struct unit_set units = unit_set_without(&policy->listed, &policy->held_alone);
    FOR_EACH_UNIT(slot, &units) {
        if (unit_is_free(&policy->units[slot]))
            unit_set_add(&offer.free, slot);
        else if (unit_is_nearly_free(&policy->units[slot]))
            unit_set_add(&offer.nearly_free, slot);
        else if (unit_is_shared(&policy->units[slot]))
            unit_set_add(&offer.shared, slot);
    }
    struct unit_set offered = unit_set_either(&offer.free, &offer.nearly_free);
    offered = unit_set_either(&offered, &offer.shared);
    if (!concerns_older_waiters(policy, &offered)) {
        if (policy->newest_waiter)
            consider(policy, policy->newest_waiter, &offer);
        return;
    }
    TAILQ_FOREACH(line, &policy->lines, link)
        TAILQ_FOREACH(lease, &line->waiting, link) {
            if (unit_set_empty(&offer.free) && unit_set_empty(&offer.shared) && policy->impatient_count == 0)
                return;
            if ((wants_any(&lease->request) || unit_set_overlaps(&lease->request.named, &offered)) &&
                consider(policy, lease, &offer))
                return; /* leaving the line asks for another pass */
        }
}

static void review(struct policy *policy, struct lease *lease)
{
    struct refusal refusal;
    struct unit_set units;
    enum nesting nesting = reservation_nest(policy, lease, &units, &refusal); /* one may have begun since it asked */

    if (nesting == NESTING_FITS) {
        line_leave(policy, lease);
        lease_admit(policy, lease, &units);
        return;
    }
    enum outlook outlook = request_outlook(policy, &lease->request, &refusal);
    if (outlook == OUTLOOK_HOPELESS && lease->request.kind != LEASE_SERVICE &&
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
void line_review(struct policy *policy)
{
    for (struct line *line = TAILQ_FIRST(&policy->lines), *next_line; line; line = next_line) {
        next_line = TAILQ_NEXT(line, link);
        for (struct lease *lease = TAILQ_FIRST(&line->waiting), *next; lease; lease = next) {
            next = TAILQ_NEXT(lease, link);
            review(policy, lease);
        }
    }
    policy->schedule_due = true;
}

bool line_wants(const struct policy *policy, const struct lease *lease)
{
    const struct line *line;
    const struct lease *waiter;

    TAILQ_FOREACH(line, &policy->lines, link) {
        if (line->party == lease->request.party)
            continue;
        TAILQ_FOREACH(waiter, &line->waiting, link) {
            struct unit_set useful = request_suitable(policy, &waiter->request, &lease->units);
            if (!unit_set_empty(&useful) && !waiter->stalled && may_have_more(policy, &waiter->request, NULL))
                return true;
        }
    }
    return false;
}

/* Round after round of turns, each among the tenants who still have a request. */
void policy_number_line(struct policy *policy, void (*moved)(struct lease *lease, void *context), void *context)
{
    struct line *first = TAILQ_FIRST(&policy->lines);
    struct line *line;

    if (!policy->line_changed)
        return;
    policy->line_changed = false;
    TAILQ_FOREACH(line, &policy->lines, link) {
        line->unnumbered = TAILQ_FIRST(&line->waiting);
        line->next_unnumbered = TAILQ_NEXT(line, link);
    }
    for (unsigned place = 0; first;) {
        for (struct line **link = &first; (line = *link);) {
            struct lease *lease = line->unnumbered;

            line->unnumbered = TAILQ_NEXT(lease, link);
            if (line->unnumbered)
                link = &line->next_unnumbered;
            else
                *link = line->next_unnumbered;
            if (lease->place != ++place) {
                lease->place = place;
                moved(lease, context);
            }
        }
    }
}
