/* Filters the history by user, GPU and time, and adds up what is printed after the leases: the totals of each user, and
 * the "upkeep", which is the cleanings and quarantines that follow no lease. */
#pragma once

#include "client/cli/history/reader.h"

struct past_usage {
    int64_t uid;
    const char *user;
    struct past_usage *named; /* where the record had only a uid: the entry under its name */
    size_t leases;
    double gpu_hours, used_gpu_hours;
    bool measured;       /* has a lease whose use is on record */
    bool unmeasured;     /* and one whose use is not */
    bool listed;         /* has a lease in the output */
    bool end_unknown;    /* has a lease whose end is not on record */
    uint64_t trimmed_at; /* records up to then were dropped for room; 0 if none in the period was */
};

struct past_upkeep {
    const struct past_gpu *gpu; /* shared by those that differ only in their time */
    uint64_t at;
};

/* A GPU named with -g. A number means the card that has that number now, whatever its number was in the past. */
struct wanted_gpu {
    const char *name;
    const char *pci; /* NULL for a card that the host no longer has */
    int partition;   /* -1 for all */
    bool known;
};

struct selection {
    /* The caller's to set. */
    const char *user;           /* NULL for everybody */
    const char *pod;            /* "name" or "namespace/name"; NULL for any lease */
    uint64_t from_at, until_at; /* the period; each is 0 for no bound */
    bool wants_cleans;          /* among the upkeep, beside quarantines */
    void (*print)(const struct selection *selection, const struct past_lease *lease, const char *user);

    int64_t uid; /* -1 when the user is known by name alone */
    bool user_known;
    size_t gpu_count;
    struct wanted_gpu *gpus;

    size_t lease_count; /* printed so far */
    size_t user_count, upkeep_count;
    struct past_usage **users;
    struct past_upkeep *upkeep;
    bool upkeep_trimmed;
    void *user_tree, *upkeep_tree;
    struct arena arena;
};

/* Looks the names up on the host. The status must outlast the selection. */
void selection_start(struct selection *selection, char *const *gpus, size_t gpu_count, const Wire__Status *status);

/* A name that the host does not know may be in the history, which this visitor searches. */
bool selection_is_known(const struct selection *selection);
struct past_visitor selection_searcher(struct selection *selection);
int selection_fail_unknown(const struct selection *selection, const Wire__Status *status);

/* Prints the leases and gathers the rest. It frees the scratch strings as it goes. */
struct past_visitor selection_printer(struct selection *selection);

/* Whether it asks for a time before the history begins. */
bool selection_reaches_too_far(const struct selection *selection, const struct past *past);

/* Puts those with the most hours first. */
void selection_sort_users(struct selection *selection);
void selection_free(struct selection *selection);

/* Both count only the part within the period. A lease's use is taken to be spread evenly over its time. */
double past_gpu_hours(const struct past_lease *lease, const struct selection *selection);
double past_used_gpu_hours(const struct past_lease *lease, const struct selection *selection);
bool past_end_is_unknown(const struct past_lease *lease);
