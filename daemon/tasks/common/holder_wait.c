#include "daemon/tasks/common/holder_wait.h"

#include "common/base/backoff.h"

enum {
    LONGEST_PAUSE_MS = 64
};

/* Beside a named process, an exited one's context still changes who is to blame, and whether all holders are one
 * user's. The tenant's own processes are to blame in any case, and their eviction must not wait. */
static bool may_settle(const struct holders *holders)
{
    if (holders_named(holders))
        return holders->exited && !holders->of_kind[HOLDER_TENANTS];
    return holders_block(holders);
}

int holders_find_settled(const struct holder_search *search, uint64_t settle_ms, struct holders *holders,
                         struct error *error)
{
    struct backoff backoff = backoff_start(settle_ms, LONGEST_PAUSE_MS);

    /* KFD lets go from a work queue after its process has gone, and says so to nobody. */
    for (;;) {
        struct proc_scan scan = {0};
        int r = holders_find(search, &scan, holders, error);

        proc_scan_free(&scan);
        if (r < 0 || !may_settle(holders) || !backoff_wait(&backoff))
            return r;
        holders_free(holders);
    }
}

void holders_explain(const struct holders *holders, struct error *reason)
{
    char names[sizeof(reason->text) - 100];

    holders_describe(holders, names, sizeof(names));
    TEXT_FORMAT(reason->text, "held open by %s; it recovers by itself once that is closed", names);
}
