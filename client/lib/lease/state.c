#include "client/lib/lease/state.h"

#include "client/ipc/words.h"
#include "common/base/escape.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

void state_wake_sleepers(struct gpuvalet_lease *lease)
{
    struct lease_sleeper *sleeper;

    LIST_FOREACH(sleeper, &lease->sleepers, entry)
        (void)eventfd_write(sleeper->wake, 1);
}

static void announce(struct gpuvalet_lease *lease)
{
    (void)eventfd_write(lease->event_fd, 1);
    state_wake_sleepers(lease);
}

void state_end(struct gpuvalet_lease *lease, enum gpuvalet_cause cause, int error, const char *reason)
{
    assert(error < 0 && cause != GPUVALET_CAUSE_NONE);
    if (lease->state == GPUVALET_ENDED)
        return;
    lease->state = GPUVALET_ENDED;
    atomic_store(&lease->ended, true);
    lease->position = 0;
    lease->cause = cause;
    lease->end_error = error;
    text_escape(lease->reason, sizeof(lease->reason), reason);
    announce(lease);
}

static enum gpuvalet_cause public_cause(Wire__Lease__Cause cause)
{
    switch (cause) {
    case WIRE__LEASE__CAUSE__EXITED:
    case WIRE__LEASE__CAUSE__RELEASED:
        return GPUVALET_CAUSE_RELEASED;
    case WIRE__LEASE__CAUSE__REFUSED:
        return GPUVALET_CAUSE_REFUSED;
    case WIRE__LEASE__CAUSE__EXPIRED:
        return GPUVALET_CAUSE_EXPIRED;
    case WIRE__LEASE__CAUSE__REVOKED:
        return GPUVALET_CAUSE_REVOKED;
    case WIRE__LEASE__CAUSE__RECLAIMED:
        return GPUVALET_CAUSE_RECLAIMED;
    case WIRE__LEASE__CAUSE__GPU_LOST:
        return GPUVALET_CAUSE_GPU_LOST;
    case WIRE__LEASE__CAUSE__WORKER_LOST:
        return GPUVALET_CAUSE_WORKER_LOST;
    default:
        return GPUVALET_CAUSE_OTHER;
    }
}

static void take_end(struct gpuvalet_lease *lease, const Wire__Lease *message)
{
    enum gpuvalet_cause cause = message->has_cause ? public_cause(message->cause) : GPUVALET_CAUSE_OTHER;

    lease->daemon_cause = message->cause;
    if (message->refusal)
        state_end(lease, GPUVALET_CAUSE_REFUSED, refusal_errno(message->refusal), message->refusal->message);
    else
        state_end(lease, cause, -ECANCELED,
                  message->reason && *message->reason ? message->reason : lease_cause_word(message->cause));
}

static char *pop_notice(struct gpuvalet_lease *lease)
{
    if (lease->notice_count == 0)
        return NULL;

    char *oldest = lease->notices[0];
    memmove(lease->notices, lease->notices + 1, --lease->notice_count * sizeof(lease->notices[0]));
    return oldest;
}

static void take_notices(struct gpuvalet_lease *lease, const Wire__Lease *message)
{
    for (size_t i = 0; i < message->n_notices; i++) {
        char *notice = text_escaped(message->notices[i]);

        if (!notice)
            return;
        if (lease->notice_count == LEASE_NOTICES_MAX)
            free(pop_notice(lease));
        lease->notices[lease->notice_count++] = notice;
    }
}

static void take_grant(struct gpuvalet_lease *lease, const Wire__Lease *message, struct reply *reply)
{
    if (lease->worker_socket < 0 && reply->fds.count > 0) {
        lease->worker_socket = reply->fds.fd[0];
        reply->fds.fd[0] = -1;
    }
    /* The previous daemon exited before passing the worker's socket on, and this one is about to start a new worker. */
    if (message->kind == WIRE__LEASE_KIND__KIND_BROKERED && lease->worker_socket < 0)
        return;
    lease->state = GPUVALET_ACTIVE;
    if (!lease->grant) {
        lease->grant = message;
        lease->grant_arena = reply->arena;
        reply->arena = ARENA(0);
    }
}

void state_apply(struct gpuvalet_lease *lease, struct reply *reply)
{
    for (size_t i = 0; i < reply->message->n_leases && lease->state != GPUVALET_ENDED; i++) {
        const Wire__Lease *message = reply->message->leases[i];

        if (message->id != lease->key.id)
            continue;
        lease->position = message->state == WIRE__LEASE__STATE__WAITING ? message->place : 0;
        lease->expires_at = message->has_expires_at ? message->expires_at : GPUVALET_FOREVER;
        if (!lease->waits_for && message->waits_for && *message->waits_for)
            lease->waits_for = text_escaped(message->waits_for);
        take_notices(lease, message);
        if (message->state == WIRE__LEASE__STATE__ACTIVE)
            take_grant(lease, message, reply);
        else if (message->state == WIRE__LEASE__STATE__ENDED)
            take_end(lease, message);
        announce(lease);
    }
}

uint64_t gpuvalet_lease_id(struct gpuvalet_lease *lease)
{
    return lease->key.id;
}

uint32_t gpuvalet_lease_place(struct gpuvalet_lease *lease)
{
    pthread_mutex_lock(&lease->lock);
    uint32_t position = lease->position;
    pthread_mutex_unlock(&lease->lock);
    return position;
}

const char *gpuvalet_lease_waits_for(struct gpuvalet_lease *lease)
{
    pthread_mutex_lock(&lease->lock);
    const char *text = lease->waits_for;
    pthread_mutex_unlock(&lease->lock);
    return text;
}

uint64_t gpuvalet_lease_expires_at(struct gpuvalet_lease *lease)
{
    pthread_mutex_lock(&lease->lock);
    uint64_t expires_at = lease->expires_at;
    pthread_mutex_unlock(&lease->lock);
    return expires_at;
}

static const Wire__Lease *grant_of(struct gpuvalet_lease *lease)
{
    static const Wire__Lease nothing = WIRE__LEASE__INIT;

    pthread_mutex_lock(&lease->lock);
    const Wire__Lease *grant = lease->grant;
    pthread_mutex_unlock(&lease->lock);
    return grant ? grant : &nothing;
}

size_t gpuvalet_lease_gpu_count(struct gpuvalet_lease *lease)
{
    return grant_of(lease)->n_gpus;
}

const char *gpuvalet_lease_gpu_id(struct gpuvalet_lease *lease, size_t index)
{
    const Wire__Lease *grant = grant_of(lease);

    return index < grant->n_gpus ? grant->gpus[index]->id : NULL;
}

const char *gpuvalet_lease_gpu_target(struct gpuvalet_lease *lease, size_t index)
{
    const Wire__Lease *grant = grant_of(lease);

    return index < grant->n_gpus ? grant->gpus[index]->target : NULL;
}

const char *gpuvalet_lease_gpu_pci(struct gpuvalet_lease *lease, size_t index)
{
    const Wire__Lease *grant = grant_of(lease);

    return index < grant->n_gpus ? grant->gpus[index]->pci : NULL;
}

int gpuvalet_lease_gpu_render_minor(struct gpuvalet_lease *lease, size_t index)
{
    const Wire__Lease *grant = grant_of(lease);

    return index < grant->n_gpus ? (int)grant->gpus[index]->render_minor : -1;
}

int gpuvalet_lease_gpu_has_node(struct gpuvalet_lease *lease, size_t index)
{
    const Wire__Lease *grant = grant_of(lease);

    return index < grant->n_gpus && grant->gpus[index]->real;
}

int gpuvalet_lease_is_connected(struct gpuvalet_lease *lease)
{
    pthread_mutex_lock(&lease->lock);
    bool connected = lease->link == LINK_IDLE || lease->link == LINK_CALLING;
    pthread_mutex_unlock(&lease->lock);
    return connected;
}

const char *gpuvalet_lease_cause_name(struct gpuvalet_lease *lease)
{
    pthread_mutex_lock(&lease->lock);
    Wire__Lease__Cause cause = lease->daemon_cause;
    pthread_mutex_unlock(&lease->lock);
    return cause ? lease_cause_word(cause) : NULL;
}

const char *gpuvalet_lease_visible_devices(struct gpuvalet_lease *lease)
{
    return grant_of(lease)->visible_devices;
}

enum gpuvalet_cause gpuvalet_lease_cause(struct gpuvalet_lease *lease)
{
    pthread_mutex_lock(&lease->lock);
    enum gpuvalet_cause cause = lease->cause;
    pthread_mutex_unlock(&lease->lock);
    return cause;
}

const char *gpuvalet_lease_reason(struct gpuvalet_lease *lease)
{
    return gpuvalet_lease_cause(lease) == GPUVALET_CAUSE_NONE ? NULL : lease->reason;
}

char *gpuvalet_lease_take_notice(struct gpuvalet_lease *lease)
{
    pthread_mutex_lock(&lease->lock);
    char *notice = pop_notice(lease);
    pthread_mutex_unlock(&lease->lock);
    return notice;
}
