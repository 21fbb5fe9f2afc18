#include "daemon/api/admin.h"

#include "daemon/api/lines.h"
#include "daemon/engine/core/leases.h"
#include "daemon/engine/machine/discovery.h"
#include "daemon/engine/machine/drains.h"
#include "daemon/loop/log.h"
#include "daemon/state/device.h"

#include <inttypes.h>
#include <stdlib.h>

/* Collects what went well and what did not; any failure makes the reply an error. */
struct outcome {
    struct lines lines;
    struct refusal failures;
};

static void outcome_fail(struct outcome *outcome, enum refusal_kind kind, const char *id, const char *what,
                         const char *error)
{
    outcome->failures.kind = kind;
    TEXT_APPEND(outcome->failures.text, "%sGPU %s %s: %s", outcome->failures.text[0] ? "; " : "", id, what, error);
}

static void outcome_reply(struct outcome *outcome, struct client *client)
{
    if (!outcome->failures.text[0]) {
        lines_reply(&outcome->lines, client);
        return;
    }
    lines_discard(&outcome->lines);
    client_pass_refusal(client, &outcome->failures);
}

static void reply_once_cleaned(struct client *client)
{
    struct outcome outcome = {0};

    if (!client_cleans_have_settled(client))
        return;
    lines_start(&outcome.lines);
    FOR_EACH_DEVICE(slot, &client->request.devices) {
        const struct device *device = client->state->devices[slot];
        const struct policy_device *model = device->model;
        const char *id = model->facts.id;
        if (device->cleaned_sequence > client->request.sequence && device->residents)
            lines_add(&outcome.lines, "GPU %s: cleaned, but %u process%s still had it open", id, device->residents,
                      device->residents == 1 ? "" : "es");
        else if (device->cleaned_sequence > client->request.sequence && model->vram == DIRTY_UNKNOWN)
            lines_add(&outcome.lines, "GPU %s: cleaned, but not all of its VRAM was wiped; see the daemon's log", id);
        else if (device->cleaned_sequence > client->request.sequence)
            lines_add(&outcome.lines, "GPU %s: cleaned", id);
        else if (model->holders != HOLDERS_NONE)
            outcome_fail(&outcome, REFUSED_BUSY, id, "is not cleaned yet", model->reason);
        else if (model->step == STEP_FAILED)
            outcome_fail(&outcome, REFUSED_UNAVAILABLE, id, "is quarantined", model->reason);
        else
            outcome_fail(&outcome, REFUSED_UNAVAILABLE, id, "is in service, but was not cleaned",
                         device_uncleaned_reason(device));
    }
    outcome_reply(&outcome, client);
}

static void order_clean(struct client *client, const Wire__Admin *admin)
{
    struct policy *policy = &client->state->policy;
    struct refusal refusal;

    (void)admin;
    FOR_EACH_DEVICE(slot, &client->request.devices) {
        if (!policy_may_order_clean(&policy->devices[slot], &refusal)) {
            client_pass_refusal(client, &refusal);
            return;
        }
    }
    FOR_EACH_DEVICE(slot, &client->request.devices) {
        struct device *device = client->state->devices[slot];
        device->canary_ordered |=
            device->model->facts.verify != VERIFY_OFF && device->gpu->verification.report.result != VERIFY_PASSED;
        policy_order_clean(policy, device->model);
    }
    client_defer(client, reply_once_cleaned);
}

static void explain_order(const struct client *client, const char *verb, const char *given, char reason[REASON_SIZE])
{
    text_format(reason, REASON_SIZE, "%s by %s%s%s", verb, client->user->name, given && given[0] ? ": " : "",
                given ? given : "");
}

static void reply_once_drains_are_stored(struct client *client)
{
    const char *failure = client->state->problems.drains.text;

    if (drains_are_being_written(client->api->engine))
        return;
    if (failure[0])
        client_refuse(client, WIRE__ERROR__CODE__UNAVAILABLE, "it is done for now, but %s", failure);
    else
        client_send_held_reply(client);
}

static void drain_or_resume(struct client *client, const Wire__Admin *admin)
{
    struct policy *policy = &client->state->policy;
    bool drain = admin->verb == WIRE__ADMIN__VERB__DRAIN;
    char reason[REASON_SIZE];
    struct lines lines;

    explain_order(client, drain ? "drained" : "resumed", admin->reason, reason);
    lines_start(&lines);
    FOR_EACH_DEVICE(slot, &client->request.devices) {
        struct policy_device *device = &policy->devices[slot];
        bool accepts = !drain && device->drained && client->state->devices[slot]->gpu->health.record.drained;
        policy_drain(policy, device, drain, drain ? reason : "");
        log_message(LOG_NOTICE, "GPU %s %s", device->facts.id, reason);
        if (drain && device->lease)
            lines_add(&lines, "GPU %s: goes offline when %s's lease ends; `gpuvalet revoke %s` ends it now",
                      device->facts.id, device->lease->request.tenant.name, device->facts.id);
        else if (!drain && (device_state(device) == STATE_OFFLINE || device_state(device) == STATE_QUARANTINED))
            lines_add(&lines, "GPU %s: resumed, but still out of service: %s", device->facts.id, device_reason(device));
        else if (accepts)
            lines_add(&lines, "GPU %s: resumed, with its memory's faults so far; a new one drains it again",
                      device->facts.id);
        else
            lines_add(&lines, "GPU %s: %s", device->facts.id, drain ? "drained" : "resumed");
    }
    drains_note(client->api->engine);
    lines_defer(&lines, client, reply_once_drains_are_stored);
}

static void revoke_one(struct client *client, struct lease *lease, const char *reason, struct lines *lines)
{
    lines_add(lines, "lease %" PRIu64 " of %s: revoked", lease->model.id, lease->model.request.tenant.name);
    if (lease_outlasts_driver(&lease->model))
        lines_add(lines, "that does not stop the VM, and its GPUs stay offline until amdgpu has them again");
    policy_end(&client->state->policy, &lease->model, END_REVOKED, reason);
}

static void revoke_leases(struct client *client, const Wire__Admin *admin)
{
    struct lease *named = admin->has_lease ? lease_find(client->state, admin->lease) : NULL;
    char reason[REASON_SIZE];
    struct lines lines;
    struct policy_lease *model;

    explain_order(client, "revoked", admin->reason, reason);
    lines_start(&lines);
    client->request.lease_id = named ? named->model.id : 0;
    TAILQ_FOREACH(model, &client->state->policy.granted, link)
        if (lease_of(model) != named && device_set_overlaps(&model->devices, &client->request.devices))
            revoke_one(client, lease_of(model), reason, &lines);
    if (named) {
        revoke_one(client, named, reason, &lines);
        client_await_inner_leases(client, &named->model);
    }
    if (lines.reply.n_lines) {
        lines_defer(&lines, client, client_reply_once_leases_are_gone);
        return;
    }
    lines_discard(&lines);
    client_refuse(client, WIRE__ERROR__CODE__NOT_FOUND,
                  "there is no such lease to revoke: `gpuvalet status` lists them, and --lease names a booking or a "
                  "place in line");
}

static void promote(struct client *client, const Wire__Admin *admin)
{
    struct lease *lease = lease_find(client->state, admin->lease);
    struct refusal refusal;
    struct lines lines;

    if (!lease) {
        client_refuse(client, WIRE__ERROR__CODE__NOT_FOUND,
                      "there is no lease %" PRIu64 ": `gpuvalet status --all` lists the line", admin->lease);
        return;
    }
    if (!policy_promote(&client->state->policy, &lease->model, &refusal)) {
        client_pass_refusal(client, &refusal);
        return;
    }
    lease_notify(lease, "%s has moved this request to the front of the line",
                 lease->model.request.contained ? "an admin" : client->user->name);
    lines_start(&lines);
    lines_add(&lines, "lease %" PRIu64 " of %s: first in line%s", lease->model.id, lease->model.request.tenant.name,
              lease->model.inside ? " inside its reservation" : "");
    lines_defer(&lines, client, client_send_held_reply); /* once it is stored */
}

static void reply_once_isolated(struct client *client)
{
    static const char *const rules[] = {[ISOLATION_AUTO] = "auto", [ISOLATION_ON] = "on", [ISOLATION_OFF] = "off"};
    const struct state *state = client->state;
    struct outcome outcome = {0};

    FOR_EACH_DEVICE(slot, &client->request.devices)
        if (state->policy.devices[slot].isolating || state->policy.devices[slot].isolation_due)
            return;
    lines_start(&outcome.lines);
    FOR_EACH_DEVICE(slot, &client->request.devices) {
        const struct policy_device *device = &state->policy.devices[slot];
        if (state->devices[slot]->isolation_failure)
            outcome_fail(&outcome, REFUSED_UNAVAILABLE, device->facts.id, "kept its isolation",
                         state->devices[slot]->isolation_failure);
        lines_add(&outcome.lines, "GPU %s: isolation is %s (rule: %s)", device->facts.id,
                  device->isolated ? "on" : "off", rules[device_isolation_rule(device)]);
    }
    outcome_reply(&outcome, client);
}

static void isolate(struct client *client, const Wire__Admin *admin)
{
    struct state *state = client->state;

    if (!admin->has_isolation || (unsigned)admin->isolation > ISOLATION_OFF) {
        client_refuse(client, WIRE__ERROR__CODE__INVALID, "isolation is one of on, auto and off");
        return;
    }
    FOR_EACH_DEVICE(slot, &client->request.devices) {
        const struct policy_device *device = &state->policy.devices[slot];
        bool ours = device->facts.usable && device->facts.mode != MODE_IGNORE;
        if (admin->isolation != WIRE__ISOLATION_RULE__ISOLATION_AUTO && (!ours || !device->facts.has_isolation)) {
            client_refuse(client, WIRE__ERROR__CODE__UNAVAILABLE, "cannot set the isolation of GPU %s: %s",
                          device->facts.id,
                          ours ? "its driver has no enforce_isolation; a newer kernel may" : device_reason(device));
            return;
        }
        if (admin->isolation == WIRE__ISOLATION_RULE__ISOLATION_OFF && device_needs_kernel_isolation(device)) {
            client_refuse(client, WIRE__ERROR__CODE__BUSY,
                          "different users share GPU %s, and its isolation keeps them apart: drain or revoke it first",
                          device->facts.id);
            return;
        }
    }
    FOR_EACH_DEVICE(slot, &client->request.devices) {
        free(state->devices[slot]->isolation_failure);
        state->devices[slot]->isolation_failure = NULL;
        policy_set_isolation(&state->policy, &state->policy.devices[slot], (enum isolation_rule)admin->isolation);
    }
    client_defer(client, reply_once_isolated);
}

static void reply_once_reloaded(struct client *client)
{
    const struct state *state = client->state;
    const struct reload_outcome *outcome = discovery_last_reload(client->api->engine);
    const struct config_names *names = &state->config.names;
    struct lines lines;
    struct error complaint;

    /* A name that the directory has just resolved reaches the gate with one more discovery. */
    if (outcome->sequence < client->request.sequence || state->names_lookup.awaited ||
        (discovery_is_busy(client->api->engine) && config_names_have(names, NAME_FOUND)))
        return;
    if (outcome->failure.text[0]) {
        client_refuse(client, WIRE__ERROR__CODE__CONFIGURATION, "%s. The old settings stay in force",
                      outcome->failure.text);
        return;
    }
    lines_start(&lines);
    lines_add(&lines, "reloaded %s", state->options->config_path);
    for (size_t i = 0; i < names->count; i++)
        if (config_name_complaint(names, i, &complaint))
            lines_add(&lines, "but %s. " UNRESOLVED_NAME_EFFECT, complaint.text);
    lines_reply(&lines, client);
}

static void reload(struct client *client, const Wire__Admin *admin)
{
    (void)admin;
    discovery_request_reload(client->api->engine);
    client_defer(client, reply_once_reloaded);
}

void on_admin(struct client *client, const Wire__Request *request)
{
    static void (*const verbs[])(struct client *, const Wire__Admin *) = {
        [WIRE__ADMIN__VERB__CLEAN] = order_clean,      [WIRE__ADMIN__VERB__DRAIN] = drain_or_resume,
        [WIRE__ADMIN__VERB__RESUME] = drain_or_resume, [WIRE__ADMIN__VERB__REVOKE] = revoke_leases,
        [WIRE__ADMIN__VERB__ISOLATE] = isolate,        [WIRE__ADMIN__VERB__RELOAD] = reload,
        [WIRE__ADMIN__VERB__PROMOTE] = promote,
    };
    const Wire__Admin *admin = request->admin;
    bool needs_gpus = admin->verb != WIRE__ADMIN__VERB__RELOAD && admin->verb != WIRE__ADMIN__VERB__PROMOTE &&
                      !(admin->verb == WIRE__ADMIN__VERB__REVOKE && admin->has_lease);

    if (admin->verb < WIRE__ADMIN__VERB__CLEAN || admin->verb > WIRE__ADMIN__VERB__PROMOTE)
        client_refuse(client, WIRE__ERROR__CODE__INVALID, "this daemon does not know that admin command: upgrade it");
    else if (needs_gpus && admin->n_gpus == 0)
        client_refuse(client, WIRE__ERROR__CODE__INVALID, "name a GPU: `gpuvalet status` lists them");
    else if (client_text_fits(client, "reason", admin->reason) &&
             client_names_devices(client, admin->gpus, admin->n_gpus, &client->request.devices))
        verbs[admin->verb](client, admin);
}
