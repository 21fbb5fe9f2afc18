#include "daemon/api/book.h"

#include "common/base/calendar.h"
#include "common/base/quantity.h"
#include "daemon/engine/core/leases.h"
#include "daemon/engine/machine/bookings.h"
#include "daemon/loop/log.h"
#include "daemon/policy/model/refusal.h"
#include "daemon/report/describe.h"
#include "daemon/store/protobuf.h"

#include <inttypes.h>
#include <sys/param.h>

enum {
    MINUTE_MS = 60000
};

static struct time_text clock_text(const struct policy *policy, uint64_t time)
{
    return time_format(wall_time(time), wall_time(policy->now));
}

static const char *book_mistake(const Wire__Book *book, uint64_t now_at)
{
    if (book->has_count && book->n_gpus)
        return "ask for a number of GPUs or name them, not both";
    if (book->has_count && book->count == 0)
        return "a booking needs at least one GPU";
    if (book->has_duration_ms && (book->duration_ms == 0 || book->duration_ms > DURATION_MAX))
        return "a booking needs an end: give a duration such as 2h";
    if (time_after(book->starts_at, MINUTE_MS) < now_at)
        return "that time has passed by this host's clock";
    if (book->starts_at > now_at + DURATION_MAX)
        return "that time is over a century away";
    if ((unsigned)book->power > WIRE__POWER_LEVEL__POWER_PEAK)
        return "unknown power level: there are standard, min_sclk, min_mclk and peak";
    return NULL;
}

static bool fill_request(struct client *client, const Wire__Book *book, struct lease *lease)
{
    struct request *request = &lease->model.request;

    lease_set_limits(client->state, lease);
    request->duration =
        book->has_duration_ms ? book->duration_ms : MIN(client->state->config.reserve_ms, request->max_duration);
    if (request->duration > DURATION_MAX) {
        client_refuse(client, WIRE__ERROR__CODE__INVALID, "a booking needs an end: add --for or --until");
        return false;
    }
    request->booked = true;
    request->starts_at = loop_time(book->starts_at);
    request->ends_at = request->starts_at + request->duration;
    request->count = book->has_count ? book->count : 1;
    request->min_vram_bytes = book->min_vram_bytes;
    request->power_level = (int)book->power;
    return client_names_target(client, book->target, request) &&
           client_names_devices(client, book->gpus, book->n_gpus, &request->named);
}

/* The policy knows no calendar, so its refusal names no time. False if there is no clash to explain. */
static bool explain_clash(const struct policy *policy, const struct request *request, struct refusal *refusal)
{
    struct device_set picked;
    char gpus[REASON_SIZE / 4];

    if (!booking_is_allowed(policy, request, refusal) || booking_pick(policy, request, &picked))
        return false;

    struct clash clash = booking_clash(policy, request);
    if (!clash.with)
        return false;

    bool pending = booking_is_pending(clash.with);
    devices_describe(policy, pending ? &clash.with->request.named : &clash.with->devices, gpus, sizeof(gpus));
    refuse(refusal, REFUSED_BUSY, "that time is taken: %s has %s%s from %s until %s",
           name_told_to(request, &clash.with->request.tenant), pending ? "booked " : "", gpus,
           clock_text(policy, clash.from).text, time_format(wall_time(clash.until), wall_time(clash.from)).text);
    if (clash.free_at != NEVER) {
        /* People book by the minute. */
        uint64_t free_at = wall_time(clash.free_at) + MINUTE_MS - 1;

        TEXT_APPEND(refusal->text, ". The next free %s starts at %s", duration_format(request->duration).text,
                    time_format(free_at, wall_time(policy->now)).text);
    }
    return true;
}

static void hold_reply(struct client *client, const struct lease *lease)
{
    const struct policy_lease *holder = booking_may_wait_for(&client->state->policy, &lease->model);
    struct arena arena = ARENA(DESCRIPTION_BYTES_MAX);
    Wire__Lease *description = describe_lease(&arena, client->state, lease);
    Wire__Reply reply = WIRE__REPLY__INIT;
    char warning[REASON_SIZE];
    char *lines[] = {warning};

    reply.leases = &description;
    reply.n_leases = !arena.exhausted;
    reply.lines = lines;
    reply.n_lines = holder != NULL;
    if (holder)
        TEXT_FORMAT(warning,
                    "%s's lease %" PRIu64
                    " is there now, and is not ended for a booking. If it lasts that long, yours waits for it%s",
                    name_told_to(&lease->model.request, &holder->request.tenant), holder->id,
                    lease->model.request.movable ? " or takes a GPU that is free" : "");
    connection_hold_reply(client->connection, &reply);
    arena_free(&arena);
}

/* A booking that could not be stored has been withdrawn by then. */
static void reply_once_stored(struct client *client)
{
    const char *failure = client->state->problems.bookings.text;

    if (!bookings_are_written(client->api->engine, client->request.bookings_ticket))
        return;
    if (failure[0] && !lease_find(client->state, client->request.lease_id))
        client_refuse(client, WIRE__ERROR__CODE__UNAVAILABLE, "%s", failure);
    else
        client_send_held_reply(client);
}

static void submit(struct client *client, struct lease *lease)
{
    struct engine *engine = client->api->engine;
    const struct request *request = &lease->model.request;
    struct refusal refusal, clash;
    char gpus[REASON_SIZE / 2];
    bool clashes = explain_clash(engine->policy, request, &clash);

    if (!lease_submit(engine, lease, &refusal)) {
        client_pass_refusal(client, clashes ? &clash : &refusal);
        return;
    }
    if (!bookings_add(engine, lease)) {
        policy_end(engine->policy, &lease->model, END_RELEASED, "it could not be stored");
        client_refuse(client, WIRE__ERROR__CODE__UNAVAILABLE, "the daemon has no room for another booking: try later");
        return;
    }
    devices_describe(engine->policy, &request->named, gpus, sizeof(gpus));
    log_message(LOG_INFO, "%s booked by %s (lease %" PRIu64 ") from %s until %s", gpus, request->tenant.name,
                lease->model.id, time_format(wall_time(request->starts_at), 0).text,
                time_format(wall_time(request->ends_at), 0).text);
    hold_reply(client, lease);
    client->request.lease_id = lease->model.id;
    client->request.bookings_ticket = bookings_ticket(engine);
    client_defer(client, reply_once_stored);
}

void on_book(struct client *client, const Wire__Request *request)
{
    const Wire__Book *book = request->book;
    const char *mistake = book_mistake(book, wall_time(client->state->policy.now));

    if (mistake) {
        client_refuse(client, WIRE__ERROR__CODE__INVALID, "%s", mistake);
        return;
    }
    if (client->who->stranger || client->who->uid == CONTAINED_ROOT) {
        client_refuse(client, WIRE__ERROR__CODE__DENIED,
                      "a container cannot book, as that would cover every container: book on the host");
        return;
    }
    if (!client_text_fits(client, "note", book->note))
        return;

    struct lease *lease = lease_new(client->state, LEASE_RESERVATION, client->who, book->note);
    if (!lease)
        client_refuse(client, WIRE__ERROR__CODE__UNAVAILABLE, "the daemon is out of memory: try again");
    else if (!fill_request(client, book, lease))
        lease_free(client->state, lease);
    else
        submit(client, lease);
}
