/* When a GPU's VRAM is wiped, and what follows from the result. A wipe takes all that is free, so while one is under
 * way no other partition of that GPU is granted or cleaned. */
#pragma once

#include "daemon/daemon.h"
#include "daemon/host/holders/holders.h"

/* Planned in the loop, carried out in a helper, and taken up in the loop again. */
struct wiping {
    struct station *station;   /* NULL when there is to be none */
    struct device_set running; /* the GPU's other devices that are in use */
    uint64_t instance;
    bool returning; /* it is for the tenant who had the device last */

    bool alone;
    uint64_t mark;
    struct wipe_record record; /* its time is set once it has been taken up */
    bool ran;
    enum allocation allocation;
    struct error failure;
};

bool wipe_is_allowed(const struct station *station);

/* For a clean or an admission, which may be one that `wipes`. After true, wipe_waiters_advance starts it again. */
bool wipe_holds_up(const struct station *station, bool wipes);

/* Whether anybody but this tenant, or with NULL anybody at all, may have left data. It counts exempt opens. */
bool wipe_is_needed(struct station *station, const struct tenant *tenant);

/* `lease` is the one that it is for, or NULL. Each is followed by wiping_end. */
void wiping_begin(struct wiping *wiping, struct station *station, const struct policy_lease *lease);
void wiping_end(const struct wiping *wiping);
uint64_t wiping_timeout(const struct wiping *wiping);

/* These block. The first sets `alone`. The second fails if the GPU may not pass on as it is now: with -EBUSY when only
 * a neighbour is in the way. */
int wiping_look(struct wiping *wiping, const struct holder_search *search, struct error *error);
int wiping_run(struct wiping *wiping, const struct holder_search *search, struct error *error);

/* Blocks. Whether the kernel clears VRAM that it hands out, asking it only if that is not known yet. */
enum allocation allocation_probe(const struct station *station, const struct holder_search *search);

/* Starts what has waited for a wipe. True if there was any. */
bool wipe_waiters_advance(struct server *server);
