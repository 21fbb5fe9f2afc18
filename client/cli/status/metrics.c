#include "client/cli/status/metrics.h"

#include "client/cli/status/exposition.h"
#include "client/ipc/connection.h"
#include "client/ipc/words.h"
#include "client/output/describe.h"
#include "common/base/clock.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define NO_LABELS ((struct labels){0})

/* A metric with samples for each GPU, or each partition of a partitioned one. */
struct device_metric {
    const char *name;
    const char *type;
    const char *help;
    void (*write)(struct exposition *out, struct labels labels, const Wire__Unit *device, const Wire__Counters *host);
};

static void write_info(struct exposition *out, struct labels labels, const Wire__Unit *device,
                       const Wire__Counters *host)
{
    (void)host;
    labels = labels_with(labels, "name", device->name);
    labels = labels_with(labels, "mode", device_mode_word(device->mode));
    labels = labels_with(labels, "cleaning", device_cleaning_word(device->cleaning));
    labels = labels_with(labels, "serial", device->serial ? device->serial : "");
    exposition_number(out, "", labels, 1);
}

static void write_state(struct exposition *out, struct labels labels, const Wire__Unit *device,
                        const Wire__Counters *host)
{
    (void)host;
    for (unsigned i = 0; i < wire__unit__state__descriptor.n_values; i++) {
        Wire__Unit__State state = (Wire__Unit__State)wire__unit__state__descriptor.values[i].value;
        exposition_number(out, "", labels_with(labels, "state", device_state_word(state)), device->state == state);
    }
}

static void write_dirty(struct exposition *out, struct labels labels, const Wire__Unit *device,
                        const Wire__Counters *host)
{
    (void)host;
    exposition_number(out, "", labels, device->dirty != 0);
}

/* A pod's lease is its device's only one. A pod that is made anew can overlap with the last of its name. */
static void write_pods(struct exposition *out, struct labels labels, const Wire__Unit *device,
                       const Wire__Counters *host)
{
    const Wire__Pod *pod = device->n_leases ? device->leases[0]->pod : NULL;

    (void)host;
    if (!pod)
        return;
    labels = labels_with(labels, "namespace", pod->kube_namespace);
    labels = labels_with(labels, "claim", pod->claim ? pod->claim : "");
    for (size_t i = 0; i < pod->n_names; i++) {
        size_t first = 0;

        while (strcmp(pod->names[first], pod->names[i]) != 0)
            first++;
        if (first == i)
            exposition_number(out, "", labels_with(labels, "pod", pod->names[i]), 1);
    }
}

static struct labels with_pod(struct labels labels, const Wire__Pod *pod)
{
    if (!pod)
        return labels;
    labels = labels_with(labels, "namespace", pod->kube_namespace);
    labels = labels_with(labels, "pod", pod->name);
    return labels_with(labels, "claim", pod->claim ? pod->claim : "");
}

/* Prometheus refuses a repeated set of labels, so a user's leases are one sample, written at the first. */
static void write_leases(struct exposition *out, struct labels labels, const Wire__Unit *device,
                         const Wire__Counters *host)
{
    const char **users = must(calloc(device->n_leases + 1, sizeof(*users)));

    (void)host;
    for (size_t i = 0; i < device->n_leases; i++)
        users[i] = safe(user_name(device->leases[i]->has_uid, device->leases[i]->uid, device->leases[i]->user));
    for (size_t i = 0; i < device->n_leases; i++) {
        const char *user = users[i];
        uint64_t count = 0;
        for (size_t later = i; user && later < device->n_leases; later++) {
            if (users[later] && strcmp(users[later], user) == 0) {
                users[later] = NULL;
                count++;
            }
        }
        if (user)
            exposition_number(out, "", with_pod(labels_with(labels, "user", user), device->leases[i]->pod), count);
    }
    free((void *)users);
}

static void write_grants(struct exposition *out, struct labels labels, const Wire__Unit *device,
                         const Wire__Counters *host)
{
    (void)host;
    exposition_number(out, "", labels, device->counters->grants);
}

static void write_counts(struct exposition *out, struct labels labels, const char *label, Wire__Count *const *counts,
                         size_t length)
{
    for (size_t i = 0; i < length; i++)
        exposition_number(out, "", labels_with(labels, label, counts[i]->name), counts[i]->value);
}

static void write_cleans(struct exposition *out, struct labels labels, const Wire__Unit *device,
                         const Wire__Counters *host)
{
    (void)host;
    write_counts(out, labels, "result", device->counters->cleans, device->counters->n_cleans);
}

static void write_quarantines(struct exposition *out, struct labels labels, const Wire__Unit *device,
                              const Wire__Counters *host)
{
    (void)host;
    exposition_number(out, "", labels, device->counters->quarantines);
}

static void write_handovers(struct exposition *out, struct labels labels, const Wire__Unit *device,
                            const Wire__Counters *host)
{
    const Wire__UnitCounters *counters = device->counters;

    for (size_t i = 0; i < counters->n_handovers_within && i < host->n_handover_bounds_ms; i++)
        exposition_number(out, "_bucket", labels_with(labels, "le", seconds_text(host->handover_bounds_ms[i])),
                          counters->handovers_within[i]);
    exposition_number(out, "_bucket", labels_with(labels, "le", "+Inf"), counters->handovers);
    exposition_seconds(out, "_sum", labels, counters->handovers_ms);
    exposition_number(out, "_count", labels, counters->handovers);
}

static void write_canary(struct exposition *out, struct labels labels, const Wire__Unit *device,
                         const Wire__Counters *host)
{
    (void)host;
    exposition_number(out, "", labels, device->canary && device->canary->verdict == WIRE__CANARY__VERDICT__FAILED);
}

static void write_health_drain(struct exposition *out, struct labels labels, const Wire__Unit *device,
                               const Wire__Counters *host)
{
    (void)host;
    if (device->health)
        exposition_number(out, "", labels, device->health->drained != 0);
}

static const struct device_metric device_metrics[] = {
    {"gpu_info", "gauge", "Always 1. The labels give its name, mode, cleaning and serial number.", write_info},
    {"gpu_state", "gauge", "1 for the state that it is in, 0 for the others.", write_state},
    {"gpu_dirty", "gauge", "1 while it may hold an earlier user's data.", write_dirty},
    {"gpu_canary_failed", "gauge", "1 while a canary shows that cleaning it does not work.", write_canary},
    {"gpu_health_drained", "gauge", "1 while it is drained for a fault of its memory.", write_health_drain},
    {"gpu_leases", "gauge", "The leases that a user has on it.", write_leases},
    {"gpu_pod_info", "gauge", "Always 1, for each Kubernetes pod that may open it.", write_pods},
    {"grants_total", "counter", "Leases granted on it.", write_grants},
    {"cleans_total", "counter", "Cleans, by result. With none and off it was handed on uncleaned.", write_cleans},
    {"quarantines_total", "counter", "Times that it was quarantined.", write_quarantines},
    {"handover_duration_seconds", "histogram", "From the end of a lease until it is free again.", write_handovers},
    {0},
};

static void write_errors(struct exposition *out, struct labels labels, const Wire__Health *health)
{
    if (!health->has_uncorrectable)
        return;
    exposition_number(out, "", labels_with(labels, "type", "uncorrectable"), health->uncorrectable);
    exposition_number(out, "", labels_with(labels, "type", "deferred"), health->deferred);
    exposition_number(out, "", labels_with(labels, "type", "correctable"), health->correctable);
}

static void write_pages(struct exposition *out, struct labels labels, const Wire__Health *health)
{
    if (health->has_retired_pages)
        exposition_number(out, "", labels, health->retired_pages);
}

static void write_max_pages(struct exposition *out, struct labels labels, const Wire__Health *health)
{
    if (health->has_max_retired_pages)
        exposition_number(out, "", labels, health->max_retired_pages);
}

static void write_unreadable(struct exposition *out, struct labels labels, const Wire__Health *health)
{
    exposition_number(out, "", labels, health->failure != NULL);
}

/* These have one sample for a whole GPU, however it is partitioned. */
static const struct health_metric {
    const char *name;
    const char *type;
    const char *help;
    void (*write)(struct exposition *out, struct labels labels, const Wire__Health *health);
} health_metrics[] = {
    {"gpu_memory_errors_total", "counter", "Since the driver loaded. Deferred ones are uncorrectable too.",
     write_errors},
    {"gpu_retired_pages", "gauge", "Pages of its memory that have been taken out of use.", write_pages},
    {"gpu_retired_pages_limit", "gauge", "MaxRetiredPages=, beyond which it is drained.", write_max_pages},
    {"gpu_health_unreadable", "gauge", "1 while one of its memory counts cannot be read.", write_unreadable},
    {0},
};

static struct labels labels_of(const Wire__Unit *device, bool whole_gpu)
{
    struct labels labels = labels_with(NO_LABELS, "gpu", format("%.*s", (int)strcspn(device->id, "."), device->id));

    labels =
        labels_with(labels, "partition", device->has_partition && !whole_gpu ? format("%u", device->partition) : "");
    return labels_with(labels, "pci", device->pci);
}

static uint64_t longest_wait_ms(const Wire__Status *status)
{
    uint64_t now = realtime_ms();
    uint64_t earliest = now;

    for (size_t i = 0; i < status->n_waiting; i++)
        if (status->waiting[i]->has_since_at && status->waiting[i]->since_at < earliest)
            earliest = status->waiting[i]->since_at;
    return now - earliest;
}

static void write_host(struct exposition *out, const Wire__Status *status)
{
    exposition_family(out, "start_time_seconds", "gauge", "When the daemon started, and its counters with it.");
    exposition_seconds(out, "", NO_LABELS, status->counters->since_at);
    exposition_family(out, "report_time_seconds", "gauge", "When these metrics were printed.");
    exposition_seconds(out, "", NO_LABELS, realtime_ms());
    exposition_family(out, "warnings", "gauge", "How many warnings the status has.");
    exposition_number(out, "", NO_LABELS, status->n_warnings);
    exposition_family(out, "enforcing", "gauge", "1 when the kernel refuses a managed GPU to those without a lease.");
    exposition_number(out, "", NO_LABELS, status->enforcing != 0);
    exposition_family(out, "waiting_requests", "gauge", "Requests in line.");
    exposition_number(out, "", NO_LABELS, status->n_waiting);
    exposition_family(out, "longest_wait_seconds", "gauge", "How long the oldest request in line has waited.");
    exposition_seconds(out, "", NO_LABELS, longest_wait_ms(status));
    exposition_family(out, "refusals_total", "counter", "Requests for a lease that were refused, by reason.");
    write_counts(out, NO_LABELS, "reason", status->counters->refusals, status->counters->n_refusals);
}

static void write_metrics(const Wire__Status *status, bool json)
{
    struct exposition out = exposition_start(json);

    write_host(&out, status);
    for (const struct device_metric *metric = device_metrics; metric->name; metric++) {
        exposition_family(&out, metric->name, metric->type, metric->help);
        for (size_t i = 0; i < status->n_gpus; i++)
            if (status->gpus[i]->counters)
                metric->write(&out, labels_of(status->gpus[i], false), status->gpus[i], status->counters);
    }
    for (const struct health_metric *metric = health_metrics; metric->name; metric++) {
        exposition_family(&out, metric->name, metric->type, metric->help);
        for (size_t i = 0; i < status->n_gpus; i++)
            if (status->gpus[i]->health && (i == 0 || strcmp(status->gpus[i - 1]->pci, status->gpus[i]->pci) != 0))
                metric->write(&out, labels_of(status->gpus[i], true), status->gpus[i]->health);
    }
    exposition_finish(&out);
}

/* The query is not `fresh`, so of a GPU the daemon reads only the memory counts. */
static int ask_counters(struct reply *reply)
{
    Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;

    query.has_counters = query.counters = true;
    request.body_case = WIRE__REQUEST__BODY_STATUS;
    request.status = &query;
    int r = connection_ask(NULL, &request, deadline_after(ANSWER_TIMEOUT_MS), reply);
    if (r == 0 && !(reply->message->status && reply->message->status->counters))
        return client_fail(-EPROTO, "gpuvaletd's answer holds no counters: upgrade it, and restart it");
    return r;
}

static int run(int argc, char **argv)
{
    struct reply reply = REPLY_INIT;
    bool json = false;

    for (int key; (key = command_next_option(&metrics_command, argc, argv)) != -1;)
        json |= key == OPTION_JSON;

    int r = ask_counters(&reply);
    if (r == 0)
        write_metrics(reply.message->status, json);
    reply_free(&reply);
    return r < 0 ? report_failure(r) : EX_OK;
}

const struct command metrics_command = {
    .name = "metrics",
    .summary = "print states and counters for Prometheus",
    .description =
        "Print states, the waiting line, hand-over times, memory errors and the counts of grants, refusals, cleans and "
        "quarantines in Prometheus's text format. It needs no privilege and wakes no GPU.",
    .options = (const struct command_option[]){JSON_OPTION, {0}},
    .run = run,
};
