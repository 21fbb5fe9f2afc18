/* Decides whether a reading of a GPU's memory counts has anything new that takes the GPU out of service.
 *
 * The record says what has been acted on, so each fault drains a GPU once, and an admin accepts it by resuming the GPU.
 * The driver counts errors from zero each time that it loads, but retired pages last. So new pages are the only trace
 * of an error after which the host went down. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts zeroed, and outlasts the boot, but for `load`. */
struct health_record {
    uint64_t load;   /* of the driver; 0 for one in an earlier boot */
    uint64_t errors; /* uncorrectable ones, in that load */
    bool knows_pages;
    uint64_t pages;
    uint64_t excess_pages; /* how many it had when it was last drained for having too many */
    bool pages_expected;   /* no page has been retired yet for the last error */
    bool unreadable;       /* it was drained for that, and no reading has been whole since */
    bool drained;          /* for a fault, and not yet resumed */
};

struct health_reading {
    uint64_t load; /* not 0 if it has either count */
    bool has_errors, has_pages;
    uint64_t errors, pages;
    bool unreadable; /* a count that the GPU has is missing */
    bool for_grant;  /* a lease waits for it, and a reset has had time to end */
};

struct health_faults {
    uint64_t new_errors;
    uint64_t new_pages; /* that no counted error explains */
    bool too_many_pages;
    bool unreadable;
};

/* Brings the record up to date. True if there is a fault, for which the caller drains all of the GPU. */
bool health_judge(struct health_record *record, const struct health_reading *reading, uint64_t max_pages,
                  struct health_faults *faults);
