/* Requests from admins. */
#include "daemon/api/requests.h"

#include "daemon/engine/machine/directory.h"
#include "daemon/engine/machine/discovery.h"
#include "daemon/engine/machine/drains.h"
#include "daemon/loop/log.h"
#include "daemon/state/device.h"

#include <inttypes.h>
#include <stdlib.h>

bool cleans_have_settled(const struct peer *peer)
{
    FOR_EACH_DEVICE(slot, &peer->devices) {
        const struct station *station = peer->server->stations[slot];
        if (station->device->clean_ordered && (station->device->holders == HOLDERS_NONE || station->scanning))
            return false;
    }
    return true;
}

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

static void outcome_reply(struct outcome *outcome, struct peer *peer)
{
    if (!outcome->failures.text[0]) {
        lines_reply(&outcome->lines, peer);
        return;
    }
    arena_free(&outcome->lines.arena);
    peer_pass_refusal(peer, &outcome->failures);
}

static void reply_once_cleaned(struct peer *peer)
{
    struct outcome outcome = {0};

    if (!cleans_have_settled(peer))
        return;
    lines_start(&outcome.lines);
    FOR_EACH_DEVICE(slot, &peer->devices) {
        const struct station *station = peer->server->stations[slot];
        const struct policy_device *device = station->device;
        const char *id = device->facts.id;
        if (station->cleaned_tick > peer->tick && station->residents)
            lines_add(&outcome.lines, "GPU %s: cleaned, but %u process%s still had it open", id, station->residents,
                      station->residents == 1 ? "" : "es");
        else if (station->cleaned_tick > peer->tick && device->vram == DIRTY_UNKNOWN)
            lines_add(&outcome.lines, "GPU %s: cleaned, but not all of its VRAM was wiped; see the daemon's log", id);
        else if (station->cleaned_tick > peer->tick)
            lines_add(&outcome.lines, "GPU %s: cleaned", id);
        else if (device->holders != HOLDERS_NONE)
            outcome_fail(&outcome, REFUSED_BUSY, id, "is not cleaned yet", device->reason);
        else if (device->step == STEP_FAILED)
            outcome_fail(&outcome, REFUSED_UNAVAILABLE, id, "is quarantined", device->reason);
        else
            outcome_fail(&outcome, REFUSED_UNAVAILABLE, id, "is in service, but was not cleaned",
                         station_why_not_cleaned(station));
    }
    outcome_reply(&outcome, peer);
}

static void order_clean(struct peer *peer, const Wire__Admin *admin)
{
    struct policy *policy = &peer->server->policy;
    struct refusal refusal;

    (void)admin;
    FOR_EACH_DEVICE(slot, &peer->devices) {
        if (!policy_may_order_clean(&policy->devices[slot], &refusal)) {
            peer_pass_refusal(peer, &refusal);
            return;
        }
    }
    FOR_EACH_DEVICE(slot, &peer->devices) {
        struct station *station = peer->server->stations[slot];
        station->canary_ordered |=
            station->device->facts.verify != VERIFY_OFF && proof_of(station)->finding.verdict != VERDICT_VERIFIED;
        policy_order_clean(policy, station->device);
    }
    peer_defer(peer, reply_once_cleaned);
}

static void explain_deed(const struct peer *peer, const char *deed, const char *given, char reason[REASON_SIZE])
{
    text_format(reason, REASON_SIZE, "%s by %s%s%s", deed, peer->account->name, given && given[0] ? ": " : "",
                given ? given : "");
}

static void reply_once_drains_are_stored(struct peer *peer)
{
    const char *failure = drains_failure(peer->server);

    if (drains_are_being_written(peer->server))
        return;
    if (failure[0])
        peer_refuse(peer, WIRE__ERROR__CODE__UNAVAILABLE, "it is done for now, but %s", failure);
    else
        peer_send_held_reply(peer);
}

static void hold_lines(struct lines *lines, struct peer *peer, void (*try_reply)(struct peer *peer))
{
    peer_hold_reply(peer, &lines->reply);
    arena_free(&lines->arena);
    peer_defer(peer, try_reply);
}

static void drain_or_resume(struct peer *peer, const Wire__Admin *admin)
{
    struct policy *policy = &peer->server->policy;
    bool drain = admin->verb == WIRE__ADMIN__VERB__DRAIN;
    char reason[REASON_SIZE];
    struct lines lines;

    explain_deed(peer, drain ? "drained" : "resumed", admin->reason, reason);
    lines_start(&lines);
    FOR_EACH_DEVICE(slot, &peer->devices) {
        struct policy_device *device = &policy->devices[slot];
        policy_drain(policy, device, drain, drain ? reason : "");
        log_message(LOG_NOTICE, "GPU %s %s", device->facts.id, reason);
        if (drain && device->lease)
            lines_add(&lines, "GPU %s: goes offline when %s's lease ends; `gpuvalet revoke %s` ends it now",
                      device->facts.id, device->lease->request.tenant.name, device->facts.id);
        else if (!drain && (device_state(device) == STATE_OFFLINE || device_state(device) == STATE_QUARANTINED))
            lines_add(&lines, "GPU %s: resumed, but still out of service: %s", device->facts.id, device_reason(device));
        else
            lines_add(&lines, "GPU %s: %s", device->facts.id, drain ? "drained" : "resumed");
    }
    drains_note(peer->server);
    hold_lines(&lines, peer, reply_once_drains_are_stored);
}

static void revoke_one(struct peer *peer, struct tenancy *tenancy, const char *reason, struct lines *lines)
{
    lines_add(lines, "lease %" PRIu64 " of %s: revoked", tenancy->lease.id, tenancy->lease.request.tenant.name);
    policy_end(&peer->server->policy, &tenancy->lease, END_REVOKED, reason);
}

static void revoke_leases(struct peer *peer, const Wire__Admin *admin)
{
    struct tenancy *named = admin->has_lease ? tenancy_find(peer->server, admin->lease) : NULL;
    char reason[REASON_SIZE];
    struct lines lines;
    struct policy_lease *lease;

    explain_deed(peer, "revoked", admin->reason, reason);
    lines_start(&lines);
    peer->lease_id = named ? named->lease.id : 0;
    TAILQ_FOREACH(lease, &peer->server->policy.granted, link)
        if (tenancy_of(lease) != named && device_set_overlaps(&lease->devices, &peer->devices))
            revoke_one(peer, tenancy_of(lease), reason, &lines);
    if (named) {
        revoke_one(peer, named, reason, &lines);
        peer_await_inner_leases(peer, &named->lease);
    }
    if (lines.reply.n_lines) {
        hold_lines(&lines, peer, reply_once_leases_are_gone);
        return;
    }
    arena_free(&lines.arena);
    peer_refuse(peer, WIRE__ERROR__CODE__NOT_FOUND, "there is no such lease to revoke: `gpuvalet status` lists them");
}

static void reply_once_isolated(struct peer *peer)
{
    static const char *const rules[] = {[ISOLATION_AUTO] = "auto", [ISOLATION_ON] = "on", [ISOLATION_OFF] = "off"};
    const struct server *server = peer->server;
    struct outcome outcome = {0};

    FOR_EACH_DEVICE(slot, &peer->devices)
        if (server->policy.devices[slot].isolating || server->policy.devices[slot].isolation_due)
            return;
    lines_start(&outcome.lines);
    FOR_EACH_DEVICE(slot, &peer->devices) {
        const struct policy_device *device = &server->policy.devices[slot];
        if (server->stations[slot]->isolation_failure)
            outcome_fail(&outcome, REFUSED_UNAVAILABLE, device->facts.id, "kept its isolation",
                         server->stations[slot]->isolation_failure);
        lines_add(&outcome.lines, "GPU %s: isolation is %s (rule: %s)", device->facts.id,
                  device->isolated ? "on" : "off", rules[device_isolation_rule(device)]);
    }
    outcome_reply(&outcome, peer);
}

static void isolate(struct peer *peer, const Wire__Admin *admin)
{
    struct server *server = peer->server;

    if (!admin->has_isolation || (unsigned)admin->isolation > ISOLATION_OFF) {
        peer_refuse(peer, WIRE__ERROR__CODE__INVALID, "isolation is one of on, auto and off");
        return;
    }
    FOR_EACH_DEVICE(slot, &peer->devices) {
        const struct policy_device *device = &server->policy.devices[slot];
        bool ours = device->facts.usable && device->facts.mode != MODE_IGNORE;
        if (admin->isolation != WIRE__ISOLATION_RULE__ISOLATION_AUTO && (!ours || !device->facts.has_isolation)) {
            peer_refuse(peer, WIRE__ERROR__CODE__UNAVAILABLE, "cannot set the isolation of GPU %s: %s",
                        device->facts.id,
                        ours ? "its driver has no enforce_isolation; a newer kernel may" : device_reason(device));
            return;
        }
        if (admin->isolation == WIRE__ISOLATION_RULE__ISOLATION_OFF && device_needs_kernel_isolation(device)) {
            peer_refuse(peer, WIRE__ERROR__CODE__BUSY,
                        "different users share GPU %s, and its isolation keeps them apart: drain or revoke it first",
                        device->facts.id);
            return;
        }
    }
    FOR_EACH_DEVICE(slot, &peer->devices) {
        free(server->stations[slot]->isolation_failure);
        server->stations[slot]->isolation_failure = NULL;
        policy_set_isolation(&server->policy, &server->policy.devices[slot], (enum isolation_rule)admin->isolation);
    }
    peer_defer(peer, reply_once_isolated);
}

static void reply_once_reloaded(struct peer *peer)
{
    const struct server *server = peer->server;
    const struct reload_outcome *outcome = &server->last_reload;
    const struct config_names *names = &server->config.names;
    struct lines lines;
    struct error complaint;

    /* A name that the directory has just resolved reaches the gate with one more refresh. */
    if (outcome->tick < peer->tick || lookup_is_awaited(server, NULL) ||
        (server->refreshing && config_names_have(names, NAME_FOUND)))
        return;
    if (outcome->failure.text[0]) {
        peer_refuse(peer, WIRE__ERROR__CODE__CONFIGURATION, "%s. The old settings stay in force",
                    outcome->failure.text);
        return;
    }
    lines_start(&lines);
    lines_add(&lines, "reloaded %s", server->options.config_path);
    for (size_t i = 0; i < names->count; i++)
        if (config_name_complaint(names, i, &complaint))
            lines_add(&lines, "but %s. " UNRESOLVED_NAME_EFFECT, complaint.text);
    lines_reply(&lines, peer);
}

static void reload(struct peer *peer, const Wire__Admin *admin)
{
    (void)admin;
    refresh_reload(peer->server);
    peer_defer(peer, reply_once_reloaded);
}

void on_admin(struct peer *peer, const Wire__Request *request)
{
    static void (*const verbs[])(struct peer *, const Wire__Admin *) = {
        [WIRE__ADMIN__VERB__CLEAN] = order_clean,      [WIRE__ADMIN__VERB__DRAIN] = drain_or_resume,
        [WIRE__ADMIN__VERB__RESUME] = drain_or_resume, [WIRE__ADMIN__VERB__REVOKE] = revoke_leases,
        [WIRE__ADMIN__VERB__ISOLATE] = isolate,        [WIRE__ADMIN__VERB__RELOAD] = reload,
    };
    const Wire__Admin *admin = request->admin;
    bool needs_gpus =
        admin->verb != WIRE__ADMIN__VERB__RELOAD && !(admin->verb == WIRE__ADMIN__VERB__REVOKE && admin->has_lease);

    if (admin->verb < WIRE__ADMIN__VERB__CLEAN || admin->verb > WIRE__ADMIN__VERB__RELOAD)
        peer_refuse(peer, WIRE__ERROR__CODE__INVALID, "this daemon does not know that admin command: upgrade it");
    else if (needs_gpus && admin->n_gpus == 0)
        peer_refuse(peer, WIRE__ERROR__CODE__INVALID, "name a GPU: `gpuvalet status` lists them");
    else if (request_text_fits(peer, "reason", admin->reason) &&
             request_names_devices(peer, admin->gpus, admin->n_gpus, &peer->devices))
        verbs[admin->verb](peer, admin);
}
