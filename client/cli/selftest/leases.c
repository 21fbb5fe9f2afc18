#include "client/cli/selftest/leases.h"

#include "client/ipc/words.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

enum {
    LEASE_WAIT_MS = 10000,      /* for a hand-over under way, not for another tenant's job */
    HAND_OVER_WAIT_MS = 180000, /* longer than the daemon waits for holders by default */
};

struct outcome selftest_daemon(struct selftest *test)
{
    int r = selftest_refresh(test);

    if (r < 0)
        return CALL_FAILED(r);
    const Wire__Status *status = test->status.message->status;
    return PASSED("it answers, and lists %zu GPU%s", status->n_gpus, status->n_gpus == 1 ? "" : "s");
}

static int acquire(struct selftest *test, enum gpuvalet_kind kind, const char *gpu)
{
    struct gpuvalet_request *request = NULL;
    int r = gpuvalet_request_new(&request);

    if (r == 0)
        r = gpuvalet_request_set_note(request, "selftest");
    if (r == 0 && gpu)
        r = gpuvalet_request_set_gpus(request, gpu);
    if (r == 0) {
        gpuvalet_request_set_wait(request, LEASE_WAIT_MS);
        r = gpuvalet_lease_acquire(kind, request, &test->lease);
    }
    gpuvalet_request_free(request);
    return library_result(r);
}

static const Wire__Lease *find_lease(const Wire__Unit *device, uint64_t id)
{
    for (size_t i = 0; i < device->n_leases; i++)
        if (device->leases[i]->id == id)
            return device->leases[i];
    return NULL;
}

struct outcome selftest_native_lease(struct selftest *test)
{
    int r = acquire(test, GPUVALET_NATIVE, test->wanted);

    if (r < 0)
        return CALL_FAILED(r);
    uint64_t id = gpuvalet_lease_id(test->lease);
    if (gpuvalet_lease_gpu_count(test->lease) == 0)
        return FAILED("lease %" PRIu64 " names no GPU", id);
    test->id = format("%s", gpuvalet_lease_gpu_id(test->lease, 0));
    test->pci = format("%s", gpuvalet_lease_gpu_pci(test->lease, 0));
    test->render_minor = (uint32_t)gpuvalet_lease_gpu_render_minor(test->lease, 0);
    test->node = format("/dev/dri/renderD%u", test->render_minor);
    r = selftest_refresh(test);
    if (r < 0 || !test->device)
        return CALL_FAILED(r);
    const Wire__Lease *listed = find_lease(test->device, id);
    if (!listed)
        return FAILED("the status of GPU %s does not show lease %" PRIu64, test->id, id);
    test->inside_reservation = listed->has_inside;
    return PASSED("lease %" PRIu64 " has GPU %s", id, test->id);
}

struct outcome selftest_brokered_lease(struct selftest *test)
{
    int r = acquire(test, GPUVALET_BROKERED, test->id);

    if (r == -EBUSY || (r < 0 && test->kfd_cannot_export))
        return SKIPPED("%s", client_error());
    if (r < 0)
        return CALL_FAILED(r);
    return PASSED("a worker holds GPU %s for lease %" PRIu64, test->id, gpuvalet_lease_id(test->lease));
}

static bool is_handed_over(const Wire__Unit *device, uint64_t lease)
{
    return !find_lease(device, lease) && device->state != WIRE__UNIT__STATE__DRAINING &&
           device->state != WIRE__UNIT__STATE__CLEANING;
}

static int await_hand_over(struct selftest *test, uint64_t lease)
{
    uint64_t deadline = deadline_after(HAND_OVER_WAIT_MS);
    struct connection connection = CONNECTION_INIT;
    Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;

    query.has_follow = query.follow = true;
    request.body_case = WIRE__REQUEST__BODY_STATUS;
    request.status = &query;
    test->device = NULL;
    int r = connection_open(&connection, NULL, &request, deadline_after(ANSWER_TIMEOUT_MS), &test->status);
    if (r == 0)
        r = selftest_find_device(test);
    while (r == 0 && test->device && !is_handed_over(test->device, lease)) {
        const char *state = device_state_word(test->device->state);

        test->device = NULL;
        r = connection_receive(&connection, deadline, &test->status);
        if (r == -ETIMEDOUT)
            r = client_fail(r, "GPU %s is still %s after %d s", test->id, state, HAND_OVER_WAIT_MS / 1000);
        if (r == 0)
            r = selftest_find_device(test);
    }
    connection_close(&connection);
    return r;
}

/* `r` is the result of the release. */
static struct outcome judge_hand_over(struct selftest *test, int r)
{
    uint64_t lease = gpuvalet_lease_id(test->lease);

    gpuvalet_lease_free(test->lease);
    test->lease = NULL;
    if (r == 0)
        r = await_hand_over(test, lease);
    const Wire__Unit *device = test->device;
    if (r < 0 || !device)
        return CALL_FAILED(r);
    if (test->inside_reservation)
        return SKIPPED("your reservation keeps GPU %s", test->id);
    if (device->state == WIRE__UNIT__STATE__READY)
        return PASSED("the lease is released, and GPU %s is ready again", test->id);
    if (device->state == WIRE__UNIT__STATE__LEASED)
        return PASSED("the lease is released, and GPU %s has gone to the next in line", test->id);
    return FAILED("GPU %s is %s: %s", test->id, device_state_word(device->state),
                  device->reason ? device->reason : "no reason");
}

struct outcome selftest_hand_over(struct selftest *test)
{
    return judge_hand_over(test, library_result(gpuvalet_lease_release(test->lease)));
}

/* gpuvaletd runs the canary, since only it can look at the GPU between a lease and the clean. */
struct outcome selftest_hand_over_with_canary(struct selftest *test)
{
    uint64_t deadline = deadline_after(HAND_OVER_WAIT_MS);
    Wire__Release release = WIRE__RELEASE__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;
    struct reply reply = REPLY_INIT;

    release.has_lease = release.has_canary = release.canary = true;
    release.lease = gpuvalet_lease_id(test->lease);
    request.body_case = WIRE__REQUEST__BODY_RELEASE;
    request.release = &release;
    int r = selftest_refresh(test);
    if (r == 0 && test->device && test->device->canary)
        test->canary_runs = test->device->canary->runs;
    uint64_t wiped_at = test->device && test->device->wipe ? test->device->wipe->ended_at : 0;
    if (r == 0)
        r = connection_ask(NULL, &request, deadline, &reply);
    reply_free(&reply);
    struct outcome outcome = judge_hand_over(test, r);
    if (test->device && test->device->wipe && test->device->wipe->ended_at != wiped_at)
        test->wipe = test->device->wipe;
    return outcome;
}

static const Wire__Canary *fresh_canary(const struct selftest *test)
{
    const Wire__Canary *canary = test->device ? test->device->canary : NULL;

    return canary && canary->runs > test->canary_runs ? canary : NULL;
}

static struct outcome no_canary(const struct selftest *test)
{
    const Wire__Canary *canary = test->device ? test->device->canary : NULL;

    if (test->inside_reservation)
        return SKIPPED("no canary runs while your reservation keeps GPU %s", test->id);
    if (canary && canary->verdict == WIRE__CANARY__VERDICT__UNVERIFIED && canary->detail)
        return SKIPPED("gpuvaletd ran no canary: %s", canary->detail);
    return SKIPPED("gpuvaletd ran no canary: Clean= or Verify= rules it out, or another process had the GPU open");
}

struct outcome selftest_canary_control(struct selftest *test)
{
    const Wire__Canary *canary = fresh_canary(test);

    if (!canary)
        return no_canary(test);
    const char *memory = "";
    if (canary->has_control_vram || canary->has_control_gds)
        memory = format("; it finds %" PRIu64 " marks in VRAM and %" PRIu64 " in GDS", canary->control_vram,
                        canary->control_gds);
    if (!canary->control_lds && !canary->control_vectors && !canary->control_scalars)
        return SKIPPED(
            "inconclusive: without cleaning, a second process did not find the first one's pattern in LDS or "
            "registers%s",
            memory);
    return PASSED("without cleaning, a second process finds the first one's pattern in %" PRIu64
                  " words of LDS, %" PRIu64 " of vector registers and %" PRIu64 " of scalar registers%s",
                  canary->control_lds, canary->control_vectors, canary->control_scalars, memory);
}

struct outcome selftest_canary(struct selftest *test)
{
    const Wire__Canary *canary = fresh_canary(test);

    if (!canary)
        return no_canary(test);
    const char *detail = canary->detail ? canary->detail : "no detail";
    if (canary->verdict == WIRE__CANARY__VERDICT__FAILED)
        return FAILED("%s", detail);
    return canary->verdict == WIRE__CANARY__VERDICT__VERIFIED ? PASSED("verified: %s", detail)
                                                              : SKIPPED("inconclusive: %s", detail);
}

struct outcome selftest_clean(struct selftest *test)
{
    const Wire__Unit *device = test->device;

    if (device->cleaning == WIRE__UNIT__CLEANING__NONE)
        return SKIPPED("this GPU cannot be cleaned: %s",
                       device->cleaning_reason ? device->cleaning_reason : "no reason");
    if (device->state != WIRE__UNIT__STATE__READY)
        return SKIPPED("the GPU is in use again already");
    if (device->dirty)
        return SKIPPED("gpuvaletd left the GPU uncleaned, as Clean=off lets it");
    return PASSED("gpuvaletd reports it clean, at the level %s", device_cleaning_word(device->cleaning));
}
