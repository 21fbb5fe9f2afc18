/* Whether a reservation is in use: some process has one of its devices open. */
#include "daemon/state/lease.h"

#include "daemon/engine/core/task_runner.h"
#include "daemon/state/device.h"

enum {
    SOON_MS = 50,       /* a close is announced just before the kernel forgets the client */
    INTERVAL_MS = 1000, /* between looks, however often a monitor opens the node */
    LOGGED_OUT_MS = 30000,
    TIMEOUT_MS = 30000,
};

struct look {
    uint64_t lease_id;
    bool in_use;
};

int tenancy_find_users(const struct tenancy *tenancy, struct proc_scan *proc_scan, struct error *users)
{
    const struct server *server = tenancy->server;
    int found = 0;

    FOR_EACH_DEVICE(slot, &tenancy->lease.devices) {
        struct holder_filter filter =
            holder_filter_of(&tenancy->lease.request.tenant, server->stations[slot]->newest_client);
        struct holder_search search;
        struct holders holders = {0};
        struct error names;
        if (!station_locate(server, slot, &search))
            continue;
        search.filter = &filter;
        int r = holders_find(&search, proc_scan, &holders, &names);
        bool used = device_is_fenced(&server->policy, &server->policy.devices[slot])
                        ? holders_named(&holders) || holders.hidden
                        : holders.of_kind[HOLDER_TENANTS];
        if (r == 0 && used && users)
            holders_describe(&holders, names.text, sizeof(names.text));
        if ((r < 0 || used) && users)
            TEXT_APPEND(users->text, "%sGPU %s: %s", users->text[0] ? "; " : "", server->policy.devices[slot].facts.id,
                        names.text);
        found |= r < 0 || used;
        holders_free(&holders);
    }
    return found;
}

static int look_work(const struct server *server, void *data, struct error *error)
{
    struct look *look = data;
    struct proc_scan proc_scan = {0};

    (void)error;
    look->in_use = tenancy_find_users(tenancy_find(server, look->lease_id), &proc_scan, NULL);
    proc_scan_free(&proc_scan);
    return 0;
}

static void look_done(struct server *server, void *data, const char *failure)
{
    const struct look *look = data;
    struct tenancy *tenancy = tenancy_find(server, look->lease_id);

    if (!tenancy)
        return;
    tenancy->looking = false;
    tenancy->looked_at = server->policy.now;
    if (tenancy->look_again)
        tenancy_look_soon(tenancy);
    else if (tenancy->lease.closing || failure)
        timer_set(server, &tenancy->look_timer, server->policy.now + LOGGED_OUT_MS);
    /* What was opened or closed during the look makes "idle" unsafe to act on. */
    if (failure || look->in_use || !tenancy->look_again)
        policy_usage(&server->policy, &tenancy->lease, failure || look->in_use);
}

void tenancy_look(struct tenancy *tenancy)
{
    static const struct task_kind kind = {"the search for users", sizeof(struct look), look_work, look_done, NULL};
    struct look look = {.lease_id = tenancy->lease.id};

    tenancy->look_again = tenancy->looking;
    if (tenancy->looking || tenancy->lease.state != LEASE_ACTIVE)
        return;
    event_del(&tenancy->look_timer);
    tenancy->looking = true;
    task_start(tenancy->server, &kind, &look, sizeof(look), TIMEOUT_MS);
}

void tenancy_look_soon(struct tenancy *tenancy)
{
    uint64_t soon = tenancy->server->policy.now + SOON_MS;
    uint64_t allowed = tenancy->looked_at + INTERVAL_MS;

    /* The flag also says that the timer is already short. */
    bool already = tenancy->look_again && evtimer_pending(&tenancy->look_timer, NULL);
    tenancy->look_again = true;
    if (!tenancy->looking && !already)
        timer_set(tenancy->server, &tenancy->look_timer, soon > allowed ? soon : allowed);
}

void tenancy_on_look_timer(evutil_socket_t fd, short what, void *tenancy)
{
    struct server *server = ((struct tenancy *)tenancy)->server;

    (void)fd;
    (void)what;
    server_wake(server);
    tenancy_look(tenancy);
    server_settle(server);
}
