#include "client/lib/lease/lease.h"

#include "client/lib/lease/request.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum {
    RELEASE_TIMEOUT_MS = 10000,
    POWER_TIMEOUT_MS = 60000, /* a sleeping GPU is woken first */
    RESTART_ALLOWANCE_MS = 5000,
    ACQUIRE_ATTEMPTS = 3,
    CHOSEN_TOKEN_SIZE = 16,
    WAKELESS_SLEEP_MS = 50
};

static void close_if_open(int fd)
{
    if (fd >= 0)
        close(fd);
}

/* Touches neither the lock nor the epoll, which a forked child shares with its parent. */
void lease_abandon(struct gpuvalet_lease *lease)
{
    broker_abandon(&lease->broker);
    connection_close(&lease->connection);
    close_if_open(lease->poller);
    close_if_open(lease->retry_timer);
    close_if_open(lease->news);
    close_if_open(lease->worker_socket);
    for (size_t i = 0; i < lease->notice_count; i++)
        free(lease->notices[i]);
    arena_free(&lease->grant_arena);
    free(lease->path);
    free(lease);
}

static int open_descriptors(struct gpuvalet_lease *lease)
{
    struct epoll_event readable = {.events = EPOLLIN};

    lease->poller = epoll_create1(EPOLL_CLOEXEC);
    lease->retry_timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    lease->news = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (lease->poller < 0 || lease->retry_timer < 0 || lease->news < 0 ||
        epoll_ctl(lease->poller, EPOLL_CTL_ADD, lease->retry_timer, &readable) < 0 ||
        epoll_ctl(lease->poller, EPOLL_CTL_ADD, lease->news, &readable) < 0)
        return client_fail(-errno, "cannot make a lease's descriptors: %m");
    return 0;
}

/* Takes `socket`. Even on failure the caller abandons what `made` points to, if anything. */
static int lease_new(int socket, struct gpuvalet_lease **made)
{
    struct gpuvalet_lease *lease = malloc(sizeof(*lease));

    *made = lease;
    if (!lease) {
        close_if_open(socket);
        return client_fail_memory();
    }
    *lease = (struct gpuvalet_lease){
        .owner = getpid(),
        .path = strdup(connection_default_path()),
        .give_up_at = DEADLINE_NEVER,
        .broker = BROKER_INIT,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .connection = {.socket = socket},
        .state = GPUVALET_WAITING,
        .expires_at = GPUVALET_FOREVER,
        .worker_socket = -1,
    };
    int r = open_descriptors(lease);
    return r == 0 && !lease->path ? client_fail_memory() : r;
}

static int abandon_if_failed(int result, struct gpuvalet_lease **lease)
{
    if (result < 0 && *lease) {
        lease_abandon(*lease);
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
    const Wire__Lease *told = reply->message->n_leases == 1 ? reply->message->leases[0] : NULL;

    if (!told || told->token.len > LEASE_TOKEN_MAX)
        return client_fail(-EPROTO, "gpuvaletd's answer holds no usable lease");
    lease->key.id = told->id;
    lease->key.token_size = told->token.len;
    if (told->token.len > 0)
        memcpy(lease->key.token, told->token.data, told->token.len);
    news_take(lease, reply);
    return lease->state == GPUVALET_ENDED ? fail_ended(lease) : 0;
}

/* A daemon that dies may have stored the request, and the next would then grant it to nobody. */
static int ask_until_answered(struct gpuvalet_lease *lease, Wire__Acquire acquire, struct reply *reply)
{
    uint64_t deadline = deadline_after(ANSWER_TIMEOUT_MS);
    Wire__Request request = WIRE__REQUEST__INIT;
    uint8_t token[CHOSEN_TOKEN_SIZE];
    int r = -ECONNRESET;

    request.body_case = WIRE__REQUEST__BODY_ACQUIRE;
    request.acquire = &acquire;
    acquire.has_token = getrandom(token, sizeof(token), GRND_NONBLOCK) == sizeof(token);
    acquire.token = (ProtobufCBinaryData){sizeof(token), token};
    for (int left = acquire.has_token ? ACQUIRE_ATTEMPTS : 1; left > 0 && r == -ECONNRESET; left--) {
        connection_close(&lease->connection);
        r = connection_open(&lease->connection, lease->path, deadline);
        if (r == 0)
            r = connection_call(&lease->connection, &request, deadline, reply);
        acquire.has_repeated = acquire.repeated = true;
    }
    return r;
}

static int join_line(struct gpuvalet_lease *lease, Wire__Acquire *acquire)
{
    struct reply reply = REPLY_INIT;

    if (acquire->has_wait_ms && acquire->wait_ms < DEADLINE_NEVER - RESTART_ALLOWANCE_MS)
        lease->give_up_at = deadline_after(acquire->wait_ms + RESTART_ALLOWANCE_MS);
    int r = ask_until_answered(lease, *acquire, &reply);
    if (r == 0)
        r = take_first_reply(lease, &reply);
    if (r == 0)
        link_begin(lease);
    reply_free(&reply);
    return r;
}

int lease_start(Wire__Acquire *acquire, struct gpuvalet_lease **lease)
{
    int r = lease_new(-1, lease);

    if (r == 0 && *lease)
        r = join_line(*lease, acquire);
    return abandon_if_failed(r, lease);
}

int lease_adopt(const struct lease_key *key, int socket, struct gpuvalet_lease **lease)
{
    int r = lease_new(socket, lease);

    if (r == 0 && *lease) {
        (*lease)->key = *key;
        (*lease)->state = GPUVALET_ACTIVE;
        link_begin(*lease);
    }
    return abandon_if_failed(r, lease);
}

int gpuvalet_lease_start(enum gpuvalet_kind kind, const struct gpuvalet_request *request, struct gpuvalet_lease **lease)
{
    Wire__Acquire acquire = WIRE__ACQUIRE__INIT;

    *lease = NULL;
    if (kind != GPUVALET_NATIVE && kind != GPUVALET_BROKERED)
        return client_fail(-EINVAL, "%d is no kind of lease; use GPUVALET_NATIVE or GPUVALET_BROKERED", (int)kind);
    if (request)
        acquire = request->acquire;
    acquire.kind = kind == GPUVALET_NATIVE ? WIRE__LEASE_KIND__KIND_PROCESS : WIRE__LEASE_KIND__KIND_BROKERED;
    return lease_start(&acquire, lease);
}

int gpuvalet_lease_acquire(enum gpuvalet_kind kind, const struct gpuvalet_request *request,
                           struct gpuvalet_lease **lease)
{
    int r = gpuvalet_lease_start(kind, request, lease);

    if (r == 0 && *lease)
        r = gpuvalet_lease_wait(*lease, -1);
    return abandon_if_failed(r, lease);
}

/* A thread cancelled between enter() and leave() would keep the lock, or leave its stack in the list of sleepers. */
static _Thread_local int cancel_state;

/* Takes the lock, unless it fails. */
static int enter(struct gpuvalet_lease *lease)
{
    if (lease->owner != getpid())
        return client_fail(-ECHILD, "lease %" PRIu64 " belongs to the process that took it; a child takes its own",
                           lease->key.id);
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

static void sleep_unlocked(struct gpuvalet_lease *lease, int also, int timeout_ms)
{
    struct lease_sleeper sleeper = {.wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    struct pollfd watched[] = {{.fd = lease->connection.socket, .events = POLLIN},
                               {.fd = lease->retry_timer, .events = POLLIN},
                               {.fd = sleeper.wake, .events = POLLIN},
                               {.fd = also, .events = POLLIN}};

    if (sleeper.wake < 0 && (timeout_ms < 0 || timeout_ms > WAKELESS_SLEEP_MS))
        timeout_ms = WAKELESS_SLEEP_MS;
    LIST_INSERT_HEAD(&lease->sleepers, &sleeper, entry);
    pthread_mutex_unlock(&lease->lock);
    (void)poll(watched, sizeof(watched) / sizeof(watched[0]), timeout_ms);
    pthread_mutex_lock(&lease->lock);
    LIST_REMOVE(&sleeper, entry);
    close_if_open(sleeper.wake);
}

static bool await(struct gpuvalet_lease *lease, bool (*done)(const struct gpuvalet_lease *), uint64_t deadline)
{
    for (;;) {
        link_advance(lease);
        if (done(lease))
            return true;

        int timeout_ms = deadline_left(deadline);
        if (timeout_ms == 0)
            return false;
        sleep_unlocked(lease, -1, timeout_ms);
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

static int call_daemon(struct gpuvalet_lease *lease, Wire__Request *request, uint64_t timeout_ms)
{
    uint64_t deadline = deadline_after(timeout_ms);
    struct lease_call call = {.request = request};

    if (await(lease, has_no_call, deadline)) {
        lease->call = &call;
        await(lease, is_call_over, deadline);
        lease->call = NULL;
        news_wake_sleepers(lease);
    }
    if (call.answered)
        return call.result < 0 ? client_fail(call.result, "%s", call.message) : 0;
    if (lease->state == GPUVALET_ENDED)
        return fail_ended(lease);
    return client_fail(-ETIMEDOUT, "gpuvaletd did not answer in time; see `systemctl status gpuvalet`");
}

int gpuvalet_lease_wait(struct gpuvalet_lease *lease, int timeout_ms)
{
    int r = enter(lease);

    if (r < 0)
        return r;
    if (!await(lease, is_decided, timeout_ms < 0 ? DEADLINE_NEVER : deadline_after((uint64_t)timeout_ms)))
        r = client_fail(-ETIMEDOUT, "lease %" PRIu64 " is still waiting", lease->key.id);
    else if (lease->state == GPUVALET_ENDED)
        r = fail_ended(lease);
    return leave(lease, r);
}

int gpuvalet_lease_fd(struct gpuvalet_lease *lease)
{
    return lease->poller;
}

int gpuvalet_lease_dispatch(struct gpuvalet_lease *lease)
{
    eventfd_t count;
    int r = enter(lease);

    if (r < 0)
        return r;
    link_advance(lease);
    (void)eventfd_read(lease->news, &count);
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

int lease_sleep(struct gpuvalet_lease *lease, int fd, uint64_t deadline)
{
    int r = enter(lease);

    if (r < 0)
        return r;
    link_advance(lease);
    if (lease->state == GPUVALET_ENDED)
        return leave(lease, fail_ended(lease));
    sleep_unlocked(lease, fd, deadline_left(deadline));
    return leave(lease, 0);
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
    r = call_daemon(lease, &request, POWER_TIMEOUT_MS);
    return leave(lease, lease->state == GPUVALET_ENDED ? fail_ended(lease) : r);
}

int gpuvalet_lease_release(struct gpuvalet_lease *lease)
{
    Wire__Release release = WIRE__RELEASE__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;

    /* Named, because a Release that finds no lease on its connection would end the user's reservations. */
    release.has_lease = true;
    release.lease = lease->key.id;
    request.body_case = WIRE__REQUEST__BODY_RELEASE;
    request.release = &release;
    int r = enter(lease);
    if (r < 0)
        return r;
    if (lease->state != GPUVALET_ENDED)
        r = call_daemon(lease, &request, RELEASE_TIMEOUT_MS);
    if (lease->state == GPUVALET_ENDED || r == -ENOENT)
        r = 0;
    news_end(lease, GPUVALET_CAUSE_RELEASED, -ECANCELED, "released");
    if (!lease->call)
        link_close(lease);
    return leave(lease, r);
}

void gpuvalet_lease_free(struct gpuvalet_lease *lease)
{
    if (!lease)
        return;
    if (lease->owner == getpid())
        (void)gpuvalet_lease_release(lease);
    lease_abandon(lease);
}
