#include "daemon/api/acquire.h"

#include "common/base/clock.h"
#include "common/base/quantity.h"
#include "daemon/api/notify.h"
#include "daemon/engine/core/leases.h"
#include "daemon/providers/cgroup_watch.h"
#include "daemon/providers/external.h"
#include "daemon/providers/jobs/queue.h"
#include "daemon/providers/jobs/start.h"
#include "daemon/providers/pods.h"
#include "daemon/providers/vms.h"
#include "daemon/report/audit.h"
#include "daemon/report/describe.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* False for a kind that no client may ask for. */
static bool kind_from_wire(Wire__LeaseKind wire, enum lease_kind *kind)
{
    for (*kind = 0; (unsigned)*kind < LEASE_KINDS; ++*kind)
        if (describe_lease_kind(*kind) == wire)
            return lease_kind_info(*kind)->lifetime != LIFETIME_LOGIN && !lease_kind_info(*kind)->configured;
    return false;
}

static const char *pod_mistake(const Wire__Acquire *acquire)
{
    if (!acquire->behalf || !acquire->behalf->key[0])
        return "a pod's lease needs the pod's or the claim's UID as its key";
    if (!acquire->behalf->kubernetes || !acquire->behalf->kubernetes->uid)
        return "a pod's lease needs the pod's namespace, name and UID";
    if (!acquire->n_gpus)
        return "a pod's lease must name its GPUs";
    return acquire->shared ? "a pod's lease cannot be a shared one: pods share GPUs through a claim" : NULL;
}

static const char *vm_mistake(const Wire__Acquire *acquire)
{
    const Wire__Behalf *behalf = acquire->behalf;

    if (!behalf || !behalf->key[0])
        return "a VM's lease needs the VM's UUID as its key";
    if (!behalf->vm || !behalf->vm[0] || behalf->pid == 0 || behalf->pid > INT_MAX)
        return "a VM's lease needs the VM's name, and the pid of the process that starts or runs it";
    if (!acquire->n_gpus)
        return "a VM's lease must name its GPUs";
    if (acquire->shared || acquire->power || acquire->has_duration_ms || acquire->has_ends_at)
        return "a VM has its GPUs to itself until it stops: ask for no sharing, power state or time limit";
    return NULL;
}

static const char *external_mistake(const Wire__Behalf *behalf, const struct lease_kind_info *kind)
{
    if (kind->subject != SUBJECT_EXTERNAL_CGROUP)
        return behalf ? "only a batch or container lease can be on another's behalf" : NULL;
    if (!behalf || !behalf->key[0])
        return "a batch or container lease needs the job's or the container's id as its key";
    if (kind->scheduled && (!behalf->has_uid || behalf->uid >= CONTAINED_ROOT))
        return "a batch lease needs the uid of the job's user";
    if (!kind->scheduled && (behalf->pid == 0 || behalf->pid > INT_MAX))
        return "a container's lease needs the pid of its first process";
    return NULL;
}

const char *acquire_mistake(const Wire__Acquire *acquire, enum lease_kind kind)
{
    if (acquire->has_count && acquire->n_gpus)
        return "ask for a number of GPUs or name them, not both";
    if (acquire->has_token && acquire->token.len != TOKEN_SIZE)
        return "a token has 16 bytes";
    if (acquire->has_count && acquire->count == 0)
        return "a lease needs at least one GPU";
    if (acquire->has_ends_at && acquire->ends_at <= realtime_ms())
        return "the lease's end has passed: give a later time";
    if (acquire->has_duration_ms && acquire->duration_ms == 0)
        return "a lease cannot last for no time: give a duration such as 2h";
    if ((unsigned)acquire->power > WIRE__POWER_LEVEL__POWER_PEAK)
        return "unknown power level: there are standard, min_sclk, min_mclk and peak";
    if (lease_kind_info(kind)->kubernetes)
        return pod_mistake(acquire);
    if (lease_kind_info(kind)->passthrough)
        return vm_mistake(acquire);
    return external_mistake(acquire->behalf, lease_kind_info(kind));
}

/* Only a process's innermost job counts at the gate, so a second lease would shut it out of its first. */
static const struct lease *native_lease_of(const struct client *client)
{
    const struct lease *lease;

    TAILQ_FOREACH(lease, &client->state->leases, link)
        if (lease->client.pidref.pid == client->caller->pid && lease_kind_of(lease)->moves_client &&
            lease->model.state < LEASE_ENDING && !pid_watch_has_exited(&lease->client))
            return lease;
    return NULL;
}

static bool may_have_another(struct client *client, enum lease_kind kind)
{
    const struct lease *other =
        client->state->has_gate && lease_kind_info(kind)->moves_client ? native_lease_of(client) : NULL;

    if (other)
        client_refuse(client, WIRE__ERROR__CODE__INVALID,
                      "this process already has native lease %" PRIu64 ": ask for all of its GPUs in one",
                      other->model.id);
    return !other;
}

/* For a request that never reaches the policy. It is journalled and counted like the policy's refusals. */
static void turn_down(struct client *client, struct lease *lease, const struct refusal *refusal)
{
    lease->model.id = client->state->next_lease_id++;
    audit_refusal(client->api->engine->reporter, lease, refusal);
    client_pass_refusal(client, refusal);
}

static bool may_acquire(struct client *client, struct lease *lease)
{
    unsigned others = lease->user->leases - 1;
    struct refusal refusal = {REFUSED_DENIED, ""};

    if (others >= client->state->config.requests_per_user)
        others -= jobs_count_leases(client->api->engine->jobs, lease->user->uid);
    if (others >= client->state->config.requests_per_user && lease_kind_of(lease)->limited) {
        refusal.kind = REFUSED_BUSY;
        TEXT_FORMAT(refusal.text, "%s already has %u leases and requests (MaxRequests=): let some end",
                    client->user->name, others);
    } else if (client->who->stranger && lease_is_user_wide(&lease->model)) {
        TEXT_FORMAT(refusal.text,
                    "%s in a container cannot reserve, as that would cover every container: use `gpuvalet run`",
                    client->who->uid == CONTAINED_ROOT ? "root" : "a user");
    } else {
        return true;
    }
    turn_down(client, lease, &refusal);
    return false;
}

static bool set_duration(struct client *client, const Wire__Acquire *acquire, struct lease *lease)
{
    struct request *request = &lease->model.request;
    struct refusal refusal = {REFUSED_DENIED, ""};
    uint64_t usual = request_kind(request)->default_duration ? client->state->config.reserve_ms : NEVER;

    request->duration = usual < request->max_duration ? usual : request->max_duration;
    if (!acquire->has_duration_ms && !request->ends_at)
        return true;
    request->duration = acquire->has_duration_ms
                            ? acquire->duration_ms
                            : MAX(request->ends_at, client->state->policy.now + 1) - client->state->policy.now;
    if (request->duration <= request->max_duration)
        return true;
    TEXT_FORMAT(refusal.text, "%s may lease for %s at most (MaxDuration=), and asked for %s", request->tenant.name,
                duration_format(request->max_duration).text, duration_format(request->duration).text);
    turn_down(client, lease, &refusal);
    return false;
}

/* The lease of the job in whose cgroup the caller is, or else whose mark it has, or NULL. */
static const struct lease *callers_job(const struct client *client)
{
    struct process caller = {.pid = client->caller->pid};
    const struct policy_lease *model;
    char path[PATH_MAX];

    if (client->state->has_gate && thread_cgroup_path(client->caller->pid, path, sizeof(path)) == 0)
        process_parse_cgroup(path, &caller);
    if (caller.job)
        return lease_find(client->state, caller.job);

    uint64_t marked = gate_job_of(&client->api->engine->host.gate, &caller);
    TAILQ_FOREACH(model, &client->state->policy.granted, link)
        if (marked && lease_of(model)->cgroup_id == marked)
            return lease_of(model);
    return NULL;
}

/* Without the gate a job has no cgroup. The caller's word will do, as a parent counts only in its own reservation. */
static uint64_t parent_id(const struct client *client, const Wire__Acquire *acquire, const struct lease *job)
{
    const struct policy_lease *inner;

    if (job)
        return job->model.id;
    TAILQ_FOREACH(inner, &client->state->policy.granted, link)
        if (inner->outer_id && inner->state < LEASE_ENDING && request_is_job(&inner->request) &&
            lease_of(inner)->client.pidref.pid == client->caller->pid)
            return inner->id;
    return acquire->inherited;
}

static bool would_wait_for_its_own_job(struct client *client, const struct request *request, const struct lease *job)
{
    const struct state *state = client->state;

    if (!job || job->model.outer_id || job->model.state != LEASE_ACTIVE ||
        !request_depends_on(&state->policy, request, &job->model.devices))
        return false;
    client_refuse(client, WIRE__ERROR__CODE__BUSY,
                  "this runs inside lease %" PRIu64
                  " and would wait for that lease's own GPU: use it directly, or `gpuvalet reserve` first",
                  job->model.id);
    return true;
}

static bool fill_request(struct client *client, const Wire__Acquire *acquire, struct lease *lease)
{
    struct state *state = client->state;
    struct request *request = &lease->model.request;
    const struct lease *job = callers_job(client);

    request->parent_id = parent_id(client, acquire, job);
    if (acquire->has_token)
        memcpy(lease->token, acquire->token.data, TOKEN_SIZE);
    lease_set_limits(client->state, lease);
    request->count = acquire->has_count ? acquire->count : 1;
    request->min_vram_bytes = acquire->min_vram_bytes;
    request->shared_memory = acquire->shared_memory;
    request->shared |= acquire->shared;
    request->power_level = (int)acquire->power;
    request->ends_at = acquire->has_ends_at ? MAX(loop_time(acquire->ends_at), 1) : 0;
    if (acquire->has_wait_ms)
        lease_set_wait(state, lease, acquire->wait_ms);
    if (request->ends_at)
        request->give_up_at = MIN(request->give_up_at, request->ends_at);
    if (!client_names_target(client, acquire->target, request) ||
        !client_names_devices(client, acquire->gpus, acquire->n_gpus, &request->named) ||
        !set_duration(client, acquire, lease) || would_wait_for_its_own_job(client, request, job))
        return false;
    if (lease->client.pidref.pid ||
        lease_watch_caller(client->api->engine, lease, client->caller->pid, client->caller->pidfd))
        return true;
    client_refuse(client, WIRE__ERROR__CODE__DENIED,
                  "the process that opened this connection has exited: connect again");
    return false;
}

static bool is_first_lease(struct client *client)
{
    if (client->has_had_lease)
        connection_break(client->connection, WIRE__ERROR__CODE__INVALID,
                         "a connection has one lease at most: open another");
    return !client->has_had_lease;
}

static bool token_matches(const struct lease *lease, const ProtobufCBinaryData *token)
{
    unsigned difference = token->len != TOKEN_SIZE;

    for (size_t i = 0; i < TOKEN_SIZE && i < token->len; i++)
        difference |= lease->token[i] ^ token->data[i];
    return difference == 0;
}

/* A daemon may have stored the request and died before it answered. */
static bool attach_if_repeated(struct client *client, const Wire__Acquire *acquire)
{
    struct lease *lease;

    if (!acquire->repeated)
        return false;
    TAILQ_FOREACH(lease, &client->state->leases, link) {
        if (token_matches(lease, &acquire->token)) {
            client_attach(client, lease);
            return true;
        }
    }
    return false;
}

/* A detached job's own `gpuvalet run` is given the lease that has waited in its place. */
static bool attach_if_detached(struct client *client, const Wire__Acquire *acquire)
{
    struct job *job = job_starting_in(client->api->engine->jobs, client->caller->pid);

    if (!job)
        return false;
    if (acquire->token.len == TOKEN_SIZE &&
        job_take_client(job, client->who->uid, client->caller->pid, client->caller->pidfd)) {
        memcpy(job->lease->token, acquire->token.data, TOKEN_SIZE);
        lease_save(job->lease);
        client_attach(client, job->lease);
    } else {
        client_refuse(client, WIRE__ERROR__CODE__UNAVAILABLE, "the job's lease ended before its command began");
    }
    return true;
}

/* Refuses the request when it gives false. */
static bool names_same_devices(struct client *client, const Wire__Acquire *acquire, const struct lease *earlier)
{
    struct device_set named;

    if (!client_names_devices(client, acquire->gpus, acquire->n_gpus, &named))
        return false;
    if (memcmp(&named, &earlier->model.request.named, sizeof(named)) == 0)
        return true;
    client_refuse(client, WIRE__ERROR__CODE__INVALID, "it already has lease %" PRIu64 ", of other GPUs: end that first",
                  earlier->model.id);
    return false;
}

/* A prolog or a hook that runs twice gets the lease that it has asked for already. */
static void answer_with_earlier(struct client *client, const Wire__Acquire *acquire, struct lease *earlier)
{
    if (earlier->pods || !external_has_key(earlier, client->who->uid, acquire->behalf->key))
        client_refuse(client, WIRE__ERROR__CODE__BUSY,
                      "its cgroup already has lease %" PRIu64 ": give it one of its own", earlier->model.id);
    else if (names_same_devices(client, acquire, earlier))
        client_attach(client, earlier);
}

/* Answers the request, and gives false, when no new lease is to be made. */
static bool find_external_owner(struct client *client, const Wire__Acquire *acquire, enum lease_kind kind,
                                struct external_owner *owner)
{
    struct engine *engine = client->api->engine;
    const Wire__Behalf *behalf = acquire->behalf;
    const struct external_asker asker = {client->who, client->caller->pid, client->user->name};
    struct error error;
    int r;

    if (lease_kind_info(kind)->scheduled) {
        owner->who =
            (struct credentials){.uid = behalf->uid, .group_count = behalf->n_groups, .groups = behalf->groups};
        r = external_check_job(engine, &asker, behalf->cgroup, owner, &error);
    } else {
        r = external_check_container(engine, &asker, (pid_t)behalf->pid, owner, &error);
    }
    if (r < 0) {
        client_refuse(client, r == -EPERM ? WIRE__ERROR__CODE__DENIED : WIRE__ERROR__CODE__INVALID, "%s", error.text);
        return false;
    }

    struct lease *earlier = external_find_earlier(engine, client->who->uid, behalf->key, owner);
    if (earlier)
        answer_with_earlier(client, acquire, earlier);
    return !earlier;
}

static void refuse_pod(struct client *client, int r, const struct error *error)
{
    Wire__Error__Code code = r == -EPERM    ? WIRE__ERROR__CODE__DENIED
                             : r == -EINVAL ? WIRE__ERROR__CODE__INVALID
                             : r == -EBUSY  ? WIRE__ERROR__CODE__BUSY
                                            : WIRE__ERROR__CODE__UNAVAILABLE;

    client_refuse(client, code, "%s", error->text);
}

/* For a pod's or a VM's new lease, which is NULL or not `filled` if memory ran out. With NULL the request has been
 * refused. */
static struct lease *submit_without_user(struct client *client, const Wire__Acquire *acquire, struct lease *lease,
                                         bool filled)
{
    struct refusal refusal;

    if (lease && (!filled || !lease_set_command(lease, acquire->command))) {
        lease_free(client->state, lease);
        lease = NULL;
    }
    if (!lease)
        client_refuse(client, WIRE__ERROR__CODE__UNAVAILABLE, "the daemon is out of memory: try again");
    else if (!fill_request(client, acquire, lease))
        lease_free(client->state, lease);
    else if (!lease_submit(client->api->engine, lease, &refusal))
        client_pass_refusal(client, &refusal);
    else
        return lease;
    return NULL;
}

static struct lease *submit_pod_lease(struct client *client, const Wire__Acquire *acquire,
                                      const struct pod_request *asked)
{
    struct lease *lease = lease_new(client->state, LEASE_POD, &(struct credentials){.uid = 0}, acquire->note);

    return submit_without_user(client, acquire, lease, lease && pods_fill(lease, asked));
}

static void acquire_for_vm(struct client *client, const Wire__Acquire *acquire)
{
    const Wire__Behalf *behalf = acquire->behalf;
    const struct external_asker asker = {client->who, client->caller->pid, client->user->name};
    struct pidref process;
    struct error error;

    int r = vms_check(&asker, (pid_t)behalf->pid, &process, &error);
    if (r < 0) {
        client_refuse(client, r == -EPERM ? WIRE__ERROR__CODE__DENIED : WIRE__ERROR__CODE__INVALID, "%s", error.text);
        return;
    }

    struct lease *lease = vms_find_lease(client->api->engine, behalf->key);
    if (lease && !names_same_devices(client, acquire, lease))
        return;
    if (lease) {
        vms_take_process(lease, &process);
    } else {
        lease = lease_new(client->state, LEASE_VM, &(struct credentials){.uid = 0}, acquire->note);
        if (lease)
            vms_fill(lease, behalf->key, behalf->vm, &process);
        lease = submit_without_user(client, acquire, lease, true);
    }
    if (lease)
        client_attach(client, lease);
}

static void acquire_for_pod(struct client *client, const Wire__Acquire *acquire)
{
    struct engine *engine = client->api->engine;
    const Wire__Behalf *behalf = acquire->behalf;
    const Wire__Pod *pod = behalf->kubernetes;
    const struct external_asker asker = {client->who, client->caller->pid, client->user->name};
    const struct pod_request asked = {behalf->key, pod->kube_namespace, pod->name,
                                      pod->uid,    pod->claim,          behalf->cgroup};
    struct error error;

    int r = pods_check(engine, &asker, &asked, &error);
    if (r < 0) {
        refuse_pod(client, r, &error);
        return;
    }

    struct lease *earlier = pods_find_lease(engine, asked.key);
    struct lease *lease = earlier ? earlier : submit_pod_lease(client, acquire, &asked);
    if (!lease || (earlier && !names_same_devices(client, acquire, earlier)))
        return;
    r = pods_join(lease, &asked, &error);
    if (r < 0 && !earlier)
        policy_end(engine->policy, &lease->model, END_RELEASED, error.text);
    if (r < 0)
        refuse_pod(client, r, &error);
    else
        client_attach(client, lease);
}

/* People reserve again to see whether they still have a reservation, or to make it longer. */
static void mention_earlier_reservation(struct client *client, struct lease *lease)
{
    const struct policy *policy = &client->state->policy;
    struct device_set reserved = tenant_reserved_devices(policy, lease->model.request.tenant.id);
    char gpus[REASON_SIZE / 2];

    if (!lease_is_user_wide(&lease->model) || device_set_empty(&reserved))
        return;
    devices_describe(policy, &reserved, gpus, sizeof(gpus));
    lease_notify(lease,
                 "you already hold a reservation of %s, and this is another; `gpuvalet extend` makes the first longer, "
                 "and `gpuvalet release --lease %" PRIu64 "` undoes this one",
                 gpus, lease->model.id);
}

void on_acquire(struct client *client, const Wire__Request *request)
{
    const Wire__Acquire *acquire = request->acquire;
    const Wire__Behalf *behalf = acquire->behalf;
    enum lease_kind kind;
    const char *mistake =
        kind_from_wire(acquire->kind, &kind) ? acquire_mistake(acquire, kind) : "unknown kind of lease";
    struct external_owner owner = {.who = *client->who};
    struct refusal refusal;

    if (!is_first_lease(client) || attach_if_repeated(client, acquire) || attach_if_detached(client, acquire))
        return;
    if (mistake) {
        client_refuse(client, WIRE__ERROR__CODE__INVALID, "%s", mistake);
        return;
    }
    if (!client_text_fits(client, "note", acquire->note))
        return;
    if (lease_kind_info(kind)->kubernetes) {
        acquire_for_pod(client, acquire);
        return;
    }
    if (lease_kind_info(kind)->passthrough) {
        acquire_for_vm(client, acquire);
        return;
    }
    if (!may_have_another(client, kind) || (behalf && !find_external_owner(client, acquire, kind, &owner)))
        return;

    struct lease *lease = lease_new(client->state, kind, &owner.who, acquire->note);
    if (lease && behalf)
        external_fill(lease, &owner, behalf->key, behalf->user, behalf->pod);
    if (lease && !lease_set_command(lease, acquire->command)) {
        lease_free(client->state, lease);
        lease = NULL;
    }
    if (!lease)
        client_refuse(client, WIRE__ERROR__CODE__UNAVAILABLE, "the daemon is out of memory: try again");
    else if (!may_acquire(client, lease) || !fill_request(client, acquire, lease))
        lease_free(client->state, lease);
    else if (!lease_submit(client->api->engine, lease, &refusal))
        client_pass_refusal(client, &refusal);
    else {
        client_attach(client, lease);
        mention_earlier_reservation(client, lease);
        if (lease_kind_of(lease)->lifetime == LIFETIME_CGROUP)
            cgroup_watch_review(client->api->engine);
    }
}

void on_attach(struct client *client, const Wire__Request *request)
{
    struct lease *lease = lease_find(client->state, request->attach->lease);

    if (!is_first_lease(client))
        return;
    /* The token alone: a process may have dropped its privileges since. */
    if (lease && token_matches(lease, &request->attach->token))
        client_attach(client, lease);
    else
        client_refuse(client, WIRE__ERROR__CODE__NOT_FOUND, "lease %" PRIu64 " has ended, or that is not its token",
                      request->attach->lease);
}

static void reply_once_power_is_set(struct client *client)
{
    struct lease *lease = client->follower.lease;

    if (!lease || lease->model.state != LEASE_ACTIVE) {
        client_refuse(client, WIRE__ERROR__CODE__NOT_FOUND, "the lease ended before its power state was set");
    } else if (!lease->model.operation_under_way && lease->power_failure) {
        client_refuse(client, WIRE__ERROR__CODE__UNAVAILABLE, "%s", lease->power_failure);
    } else if (!lease->model.operation_under_way) {
        client->request.wants_lease = true;
        notify_lease_clients(lease);
    }
}

void on_set_power(struct client *client, const Wire__Request *request)
{
    struct lease *lease = client->follower.lease;
    struct refusal refusal;

    if (!client->has_had_lease) {
        connection_break(client->connection, WIRE__ERROR__CODE__INVALID,
                         "SetPower needs a lease on the connection: send Acquire first");
    } else if ((unsigned)request->set_power->level > WIRE__POWER_LEVEL__POWER_PEAK) {
        client_refuse(client, WIRE__ERROR__CODE__INVALID, "unknown power level");
    } else if (!lease) {
        client_refuse(client, WIRE__ERROR__CODE__NOT_FOUND, "the lease has ended");
    } else if (!policy_set_power(&client->state->policy, &lease->model, (int)request->set_power->level, &refusal)) {
        client_pass_refusal(client, &refusal);
    } else {
        free(lease->power_failure);
        lease->power_failure = NULL;
        client_defer(client, reply_once_power_is_set);
    }
}
