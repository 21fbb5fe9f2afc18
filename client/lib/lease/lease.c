#include "client/lib/lease/lease.h"

#include "client/lib/lease/link.h"
#include "client/lib/lease/request.h"
#include "common/base/scope.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

enum {
    RELEASE_TIMEOUT_MS = 10000,
    POWER_TIMEOUT_MS = 60000,       /* a sleeping GPU is woken first */
    NEW_WORKER_TIMEOUT_MS = 120000, /* a reset of the GPU may have to end first */
    RESTART_ALLOWANCE_MS = 5000,
    CHOSEN_TOKEN_SIZE = 16
};

/* Does not touch the epoll's contents, which a forked child shares with its parent. */
void gpuvalet_lease_detach(struct gpuvalet_lease *lease)
{
    if (!lease)
        return;
    resources_close(lease);
    reconnect_free(&lease->daemon);
    scope_close(&lease->event_fd);
    scope_close(&lease->worker_socket);
    for (size_t i = 0; i < lease->notice_count; i++)
        free(lease->notices[i]);
    free(lease->waits_for);
    arena_free(&lease->grant_arena);
    free(lease);
}

/* Takes `socket`. Even on failure the caller detaches what `made` points to, if anything. */
static int lease_new(int socket, struct gpuvalet_lease **made)
{
    struct gpuvalet_lease *lease = malloc(sizeof(*lease));

    *made = lease;
    if (!lease) {
        scope_close(&socket);
        return client_fail_memory();
    }
    *lease = (struct gpuvalet_lease){
        .owner = getpid(),
        .give_up_at = DEADLINE_NEVER,
        .event_fd = -1,
        .broker.call_lock = PTHREAD_MUTEX_INITIALIZER,
        .broker.move_lock = PTHREAD_MUTEX_INITIALIZER,
        .broker.lock = PTHREAD_MUTEX_INITIALIZER,
        .broker.staging.lock = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .state = GPUVALET_WAITING,
        .expires_at = GPUVALET_FOREVER,
        .worker_socket = -1,
    };
    TAILQ_INIT(&lease->broker.retired);
    resources_open(lease);
    int r = reconnect_init(&lease->daemon);
    lease->daemon.connection.socket = socket;
    if (r < 0)
        return r;
    lease->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (lease->event_fd < 0 ||
        epoll_ctl(lease->daemon.poller, EPOLL_CTL_ADD, lease->event_fd, &(struct epoll_event){.events = EPOLLIN}) < 0)
        return client_fail(-errno, "cannot make a lease's descriptors: %m");
    return 0;
}

static int detach_if_failed(int result, struct gpuvalet_lease **lease)
{
    if (result < 0 && *lease) {
        gpuvalet_lease_detach(*lease);
        *lease = NULL;
    }
    return result;
}

static int fail_ended(const struct gpuvalet_lease *lease)
{
    if (lease->cause == GPUVALET_CAUSE_REFUSED)
        return client_fail(lease->end_error, "%s", lease->reason);
    return client_fail(lease->end_error, "lease %" PRIu64 " has ended: %s", lease->key.id, lease->reason);
}

static int take_first_reply(struct gpuvalet_lease *lease, struct reply *reply)
{
    assert(reply->message);
    const Wire__Lease *message = reply->message->n_leases == 1 ? reply->message->leases[0] : NULL;

    if (!message || message->token.len > LEASE_TOKEN_MAX)
        return client_fail(-EPROTO, "gpuvaletd's answer holds no usable lease");
    lease->key.id = message->id;
    lease->key.token_size = message->token.len;
    if (message->token.len > 0)
        memcpy(lease->key.token, message->token.data, message->token.len);
    state_apply(lease, reply);
    return lease->state == GPUVALET_ENDED ? fail_ended(lease) : 0;
}

/* The client chooses the token, so that the next daemon can recognise a request whose answer was lost. */
static int send_acquire(struct gpuvalet_lease *lease, Wire__Acquire acquire, struct reply *reply)
{
    Wire__Request request = WIRE__REQUEST__INIT;
    uint8_t token[CHOSEN_TOKEN_SIZE];

    if (TEMP_FAILURE_RETRY(getrandom(token, sizeof(token), 0)) < 0)
        return client_fail(-errno, "cannot get random bytes for a lease's token: %m; allow the getrandom system call");
    acquire.has_token = true;
    acquire.token = (ProtobufCBinaryData){sizeof(token), token};
    request.body_case = WIRE__REQUEST__BODY_ACQUIRE;
    request.acquire = &acquire;
    return connection_open(&lease->daemon.connection, lease->daemon.path, &request, deadline_after(ANSWER_TIMEOUT_MS),
                           reply);
}

static int join_waitlist(struct gpuvalet_lease *lease, const Wire__Acquire *acquire)
{
    struct reply reply = REPLY_INIT;

    if (acquire->has_wait_ms && acquire->wait_ms < DEADLINE_NEVER - RESTART_ALLOWANCE_MS)
        lease->give_up_at = deadline_after(acquire->wait_ms + RESTART_ALLOWANCE_MS);
    int r = send_acquire(lease, *acquire, &reply);
    if (r == 0)
        r = take_first_reply(lease, &reply);
    if (r == 0)
        link_begin(lease);
    reply_free(&reply);
    return r;
}

int lease_adopt(const struct lease_key *key, int socket, struct gpuvalet_lease **lease)
{
    int r = lease_new(socket, lease);

    if (r == 0 && *lease) {
        (*lease)->key = *key;
        (*lease)->state = GPUVALET_ACTIVE;
        link_begin(*lease);
    }
    return detach_if_failed(r, lease);
}

int gpuvalet_lease_start(enum gpuvalet_kind kind, const struct gpuvalet_request *request, struct gpuvalet_lease **lease)
{
    static const Wire__LeaseKind kinds[] = {
        [GPUVALET_NATIVE] = WIRE__LEASE_KIND__KIND_PROCESS, [GPUVALET_BROKERED] = WIRE__LEASE_KIND__KIND_BROKERED,
        [GPUVALET_JOB] = WIRE__LEASE_KIND__KIND_JOB,        [GPUVALET_RESERVATION] = WIRE__LEASE_KIND__KIND_RESERVATION,
        [GPUVALET_BATCH] = WIRE__LEASE_KIND__KIND_BATCH,    [GPUVALET_CONTAINER] = WIRE__LEASE_KIND__KIND_CONTAINER,
        [GPUVALET_POD] = WIRE__LEASE_KIND__KIND_POD,        [GPUVALET_VM] = WIRE__LEASE_KIND__KIND_VM,
    };
    Wire__Acquire acquire = WIRE__ACQUIRE__INIT;

    *lease = NULL;
    if (kind < GPUVALET_NATIVE || (size_t)kind >= COUNT_OF(kinds))
        return client_fail(-EINVAL, "%d is no kind of lease; use one of enum gpuvalet_kind", (int)kind);
    if (request)
        acquire = request->acquire;
    acquire.kind = kinds[kind];

    const char *inherited = getenv("GPUVALET_LEASE");
    acquire.inherited = inherited ? strtoull(inherited, NULL, 10) : 0;
    acquire.has_inherited = acquire.inherited != 0;
    int r = lease_new(-1, lease);
    if (r == 0 && *lease)
        r = join_waitlist(*lease, &acquire);
    return detach_if_failed(r, lease);
}

int gpuvalet_lease_acquire(enum gpuvalet_kind kind, const struct gpuvalet_request *request,
                           struct gpuvalet_lease **lease)
{
    int r = gpuvalet_lease_start(kind, request, lease);

    if (r == 0 && *lease)
        r = gpuvalet_lease_wait(*lease, -1);
    return detach_if_failed(r, lease);
}

/* A thread cancelled between enter() and leave() would keep the lock, or leave its stack in the list of sleepers. */
static _Thread_local int cancel_state;

/* Takes the lock, unless it fails. */
static int enter(struct gpuvalet_lease *lease)
{
    /* A child of clone() or _Fork() has run no fork handler. */
    if (lease->owner != getpid())
        lease->inherited = true;
    if (lease->inherited)
        return lease_check(lease);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&lease->lock);
    return 0;
}

static int leave(struct gpuvalet_lease *lease, int result)
{
    pthread_mutex_unlock(&lease->lock);
    pthread_setcancelstate(cancel_state, NULL);
    return result;
}

/* -ETIMEDOUT comes without a message. */
static int await(struct gpuvalet_lease *lease, struct lease_waiter *waiter, bool (*done)(const struct gpuvalet_lease *),
                 uint64_t deadline)
{
    for (;;) {
        link_advance(lease);
        if (done(lease))
            return 0;

        int timeout_ms = deadline_left(deadline);
        int r = timeout_ms == 0 ? -ETIMEDOUT : lease_waiter_sleep(lease, waiter, -1, timeout_ms);
        if (r < 0)
            return r;
    }
}

static bool is_decided(const struct gpuvalet_lease *lease)
{
    return lease->state != GPUVALET_WAITING;
}

static bool has_no_call(const struct gpuvalet_lease *lease)
{
    return !lease->call;
}

static bool is_call_over(const struct gpuvalet_lease *lease)
{
    return lease->call->answered || (lease->state == GPUVALET_ENDED && !lease->call->sent);
}

static bool is_answered_or_ended(const struct gpuvalet_lease *lease)
{
    return lease->call->answered || lease->state == GPUVALET_ENDED;
}

static int call_daemon(struct gpuvalet_lease *lease, Wire__Request *request,
                       bool (*done)(const struct gpuvalet_lease *), uint64_t timeout_ms)
{
    uint64_t deadline = deadline_after(timeout_ms);
    struct lease_call call = {.request = request, .only_once = request->body_case == WIRE__REQUEST__BODY_EXTEND};
    LEASE_WAITER(waiter, false);
    int r = await(lease, &waiter, has_no_call, deadline);

    if (r == 0) {
        lease->call = &call;
        r = await(lease, &waiter, done, deadline);
        assert(lease->call == &call);
        lease->call = NULL;
        state_wake_sleepers(lease);
    }
    if (call.answered)
        return call.result < 0 ? client_fail(call.result, "%s", call.message) : 0;
    if (lease->state == GPUVALET_ENDED)
        return fail_ended(lease);
    return r != -ETIMEDOUT ? r : client_fail(r, "gpuvaletd did not answer in time; see `systemctl status gpuvalet`");
}

void gpuvalet_lease_set_interruptible(struct gpuvalet_lease *lease, int interruptible)
{
    atomic_store(&lease->interruptible, interruptible != 0);
}

int gpuvalet_lease_wait(struct gpuvalet_lease *lease, int timeout_ms)
{
    LEASE_WAITER(waiter, atomic_load(&lease->interruptible));
    int r = enter(lease);

    if (r < 0)
        return r;
    r = await(lease, &waiter, is_decided, timeout_ms < 0 ? DEADLINE_NEVER : deadline_after((uint64_t)timeout_ms));
    if (r == -ETIMEDOUT)
        r = client_fail(-ETIMEDOUT, "lease %" PRIu64 " is still waiting", lease->key.id);
    else if (lease->state == GPUVALET_ENDED)
        r = fail_ended(lease);
    return leave(lease, r);
}

int gpuvalet_lease_fd(struct gpuvalet_lease *lease)
{
    return lease->daemon.poller;
}

int gpuvalet_lease_dispatch(struct gpuvalet_lease *lease)
{
    eventfd_t count;
    int r = enter(lease);

    if (r < 0)
        return r;
    link_advance(lease);
    (void)eventfd_read(lease->event_fd, &count);
    return leave(lease, (int)lease->state);
}

int lease_worker_socket(struct gpuvalet_lease *lease)
{
    int r = enter(lease);

    if (r < 0)
        return r;
    link_advance(lease);
    if (lease->state == GPUVALET_ENDED)
        r = fail_ended(lease);
    else if (lease->state == GPUVALET_WAITING)
        r = client_fail(-EAGAIN, "lease %" PRIu64 " is still waiting; call gpuvalet_lease_wait() first", lease->key.id);
    else if (lease->worker_socket < 0)
        r = client_fail(-EINVAL, "lease %" PRIu64 " has no worker; take one with GPUVALET_BROKERED", lease->key.id);
    else
        r = lease->worker_socket;
    return leave(lease, r);
}

int lease_sleep(struct gpuvalet_lease *lease, struct lease_waiter *waiter, int fd, uint64_t deadline)
{
    int r = enter(lease);

    if (r < 0)
        return r;
    link_advance(lease);
    if (lease->state == GPUVALET_ENDED)
        return leave(lease, fail_ended(lease));
    return leave(lease, lease_waiter_sleep(lease, waiter, fd, deadline_left(deadline)));
}

int gpuvalet_lease_set_power(struct gpuvalet_lease *lease, enum gpuvalet_power level)
{
    Wire__SetPower set_power = WIRE__SET_POWER__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;

    request.body_case = WIRE__REQUEST__BODY_SET_POWER;
    request.set_power = &set_power;
    int r = power_level_to_wire(level, &set_power.level);
    if (r == 0)
        r = enter(lease);
    if (r < 0)
        return r;
    r = call_daemon(lease, &request, is_call_over, POWER_TIMEOUT_MS);
    return leave(lease, lease->state == GPUVALET_ENDED ? fail_ended(lease) : r);
}

int gpuvalet_lease_extend(struct gpuvalet_lease *lease, uint64_t milliseconds)
{
    Wire__Extend extend = WIRE__EXTEND__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;

    extend.has_lease = true;
    extend.lease = lease->key.id;
    extend.by_ms = milliseconds;
    request.body_case = WIRE__REQUEST__BODY_EXTEND;
    request.extend = &extend;
    int r = enter(lease);
    if (r < 0)
        return r;
    r = call_daemon(lease, &request, is_call_over, ANSWER_TIMEOUT_MS);
    return leave(lease, lease->state == GPUVALET_ENDED ? fail_ended(lease) : r);
}

static int replace_worker(struct gpuvalet_lease *lease)
{
    Wire__RestartWorker restart = WIRE__RESTART_WORKER__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;

    request.body_case = WIRE__REQUEST__BODY_RESTART_WORKER;
    request.restart_worker = &restart;
    int r = enter(lease);
    if (r < 0)
        return r;
    r = call_daemon(lease, &request, is_call_over, NEW_WORKER_TIMEOUT_MS);
    if (r == -ENOENT)
        r = client_fail(-ECANCELED, "lease %" PRIu64 " has ended", lease->key.id);
    return leave(lease, lease->state == GPUVALET_ENDED ? fail_ended(lease) : r);
}

/* The buffers go first, or they would count against the new worker's quota. Other threads' calls wait for the new
 * worker, since the old one's socket is closed meanwhile. */
int gpuvalet_lease_restart(struct gpuvalet_lease *lease)
{
    int r = lease_worker_socket(lease);
    int earlier_cancel_state;

    if (r < 0)
        return r;
    resources_abandon(lease);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &earlier_cancel_state);
    pthread_mutex_lock(&lease->broker.call_lock);
    r = replace_worker(lease);
    pthread_mutex_unlock(&lease->broker.call_lock);
    pthread_setcancelstate(earlier_cancel_state, NULL);
    return r;
}

static int end_lease(struct gpuvalet_lease *lease, const char *reason, bool (*done)(const struct gpuvalet_lease *))
{
    Wire__Release release = WIRE__RELEASE__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;

    /* The lease is named, because a Release that finds no lease on its connection would end the user's reservations. */
    release.has_lease = true;
    release.lease = lease->key.id;
    release.reason = (char *)reason;
    request.body_case = WIRE__REQUEST__BODY_RELEASE;
    request.release = &release;
    int r = enter(lease);
    if (r < 0)
        return r;
    if (lease->state != GPUVALET_ENDED)
        r = call_daemon(lease, &request, done, RELEASE_TIMEOUT_MS);
    if (lease->state == GPUVALET_ENDED || r == -ENOENT)
        r = 0;
    state_end(lease, GPUVALET_CAUSE_RELEASED, -ECANCELED, "released");
    if (!lease->call)
        link_close(lease);
    return leave(lease, r);
}

int gpuvalet_lease_release(struct gpuvalet_lease *lease)
{
    return end_lease(lease, NULL, is_call_over);
}

/* The daemon answers the release of a job only once the job has exited, so this waits for the event instead. */
int gpuvalet_lease_abort(struct gpuvalet_lease *lease, const char *reason)
{
    return end_lease(lease, reason, is_answered_or_ended);
}

int gpuvalet_lease_send(struct gpuvalet_lease *lease, int socket)
{
    int r = enter(lease);

    if (r < 0)
        return r;
    if (lease->state == GPUVALET_WAITING || lease->worker_socket >= 0)
        return leave(lease, client_fail(-EINVAL, "lease %" PRIu64 " cannot be sent: it is brokered, or still waiting",
                                        lease->key.id));
    if (lease->state == GPUVALET_ENDED)
        return leave(lease, fail_ended(lease));

    /* The connection goes along, so that no event is lost in between. */
    struct frame_fds fds = {.count = lease->link == LINK_IDLE ? 1 : 0, .fd = {lease->daemon.connection.socket}};
    r = frame_send(socket, &lease->key, sizeof(lease->key), false, &fds, 0);
    if (r < 0)
        return leave(lease, client_fail(r, "cannot send lease %" PRIu64 ": %m", lease->key.id));
    state_end(lease, GPUVALET_CAUSE_OTHER, -ECANCELED, "it was sent to another process");
    link_close(lease);
    return leave(lease, 0);
}

int gpuvalet_lease_receive(int socket, struct gpuvalet_lease **lease)
{
    struct lease_key key;
    struct frame_fds fds = {0};
    bool more;
    ssize_t size = frame_receive(socket, &key, sizeof(key), &more, &fds, 0);

    *lease = NULL;
    if (size <= 0)
        return client_fail(size < 0 ? (int)size : -ECONNRESET, "cannot receive a lease: %m");
    if (size == (ssize_t)sizeof(key) && key.token_size <= LEASE_TOKEN_MAX && fds.count <= 1)
        return lease_adopt(&key, fds.count > 0 ? fds.fd[0] : -1, lease);
    frame_fds_close(&fds);
    return client_fail(-EPROTO, "cannot receive a lease: the message is not from gpuvalet_lease_send()");
}

void gpuvalet_lease_free(struct gpuvalet_lease *lease)
{
    if (!lease)
        return;
    if (lease->owner == getpid() && !lease->inherited)
        (void)gpuvalet_lease_release(lease);
    gpuvalet_lease_detach(lease);
}
