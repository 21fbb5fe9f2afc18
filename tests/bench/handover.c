/* bench-handover [all]: times a tenant's exit until the next one hears of its grant, in the guest. Prints a line for
 * the daemon less the time of its wipe, and one for a bare program that takes the same kernel steps but for the wipe.
 * With `all`, the lines are for one unit and for every unit at once, both with the wipe. */
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/scope.h"
#include "common/probe/memory_health.h"
#include "daemon/host/gate/gate.h"
#include "daemon/host/gpu/cleaner.h"
#include "daemon/host/gpu/fences.h"
#include "daemon/host/holders/clients.h"
#include "daemon/host/process/cgroup.h"
#include "daemon/host/process/pidfd.h"
#include "tests/bench/calls.h"
#include "tests/bench/checked.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum {
    FIRST_UID = 1001,
    PATIENCE_MS = 60000,
    REST_US = 50000
};

struct tenant {
    pid_t pid;
    int channel;
    uint64_t job; /* only the bare program knows these */
    int cgroup;
};

/* A unit that passes from tenant to tenant. */
struct seat {
    char id[24];
    const struct gpu *gpu;
    const struct partition *partition;
    bool bare;
    unsigned generation;
    struct tenant holder, next;
};

static struct machine machine;
static struct gate gate;
static int cgroup_root;
static bool with_wipe;

static void tell(int channel, uint64_t time)
{
    must(write(channel, &time, sizeof(time)), "report");
}

static void tell_time(int channel)
{
    tell(channel, monotonic_ns());
}

static uint64_t hear_time(int channel)
{
    uint64_t time;

    if (read(channel, &time, sizeof(time)) != sizeof(time))
        errx(1, "the other side has gone");
    return time;
}

/* Returns the time of the grant. */
static uint64_t await_daemon(const struct seat *seat, int channel)
{
    static struct packet packet;
    int socket = daemon_connect(getuid(), WIRE_DEFAULT_SOCKET);

    pack_acquire(&packet, WIRE__LEASE_KIND__KIND_JOB, seat->id);
    Wire__Lease__State state = daemon_call(socket, &packet).state;
    tell_time(channel);
    for (; state != WIRE__LEASE__STATE__ACTIVE; state = answer_of(&packet).state) {
        if (state == WIRE__LEASE__STATE__ENDED)
            errx(1, "the daemon refused GPU %s", seat->id);
        packet_receive(socket, &packet);
    }
    uint64_t granted = monotonic_ns();
    if (with_wipe)
        return granted;
    pack_receipt(&packet);
    return granted - daemon_call(socket, &packet).wipe_ms * 1000000;
}

/* It reports when it waits, when it is granted, when it has the GPU open, and when it exits. */
static _Noreturn void be_tenant(const struct seat *seat, int channel)
{
    must(setuid(FIRST_UID + seat->generation % 2), "become a tenant");
    if (seat->bare) {
        tell_time(channel);
        hear_time(channel);
        tell_time(channel);
    } else {
        tell(channel, await_daemon(seat, channel));
    }
    hear_time(channel);
    check(file_open(O_RDWR, "/dev/dri/renderD%u", seat->partition->render_minor), "open the leased GPU");
    tell_time(channel);
    hear_time(channel);
    tell_time(channel);
    _exit(0);
}

static void line_up(struct seat *seat)
{
    int ends[2];

    seat->generation++;
    must(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), "make a channel");
    seat->next = (struct tenant){.pid = (pid_t)must(fork(), "start a tenant"), .channel = ends[0]};
    if (seat->next.pid == 0) {
        must(dup2(ends[1], STDIN_FILENO), "keep the channel");
        closefrom(STDERR_FILENO + 1);
        be_tenant(seat, STDIN_FILENO);
    }
    close(ends[1]);
    hear_time(seat->next.channel);
}

static void bare_check_holders(const struct seat *seat)
{
    struct client_list clients = {0};

    check(drm_clients_read("", seat->gpu, seat->partition, &clients), "list DRM's clients");
    check(kfd_clients_read("", seat->partition, &clients), "list KFD's processes");
    if (clients.count)
        errx(1, "GPU %s is still held", seat->id);
}

static void bare_read_health(const struct seat *seat)
{
    struct memory_health health;

    memory_health_read_if_awake("", seat->gpu, &health);
}

static void bare_set_rights(const struct seat *seat, int cgroup, typeof(gate_allow) *set)
{
    const uint32_t rights[] = {seat->partition->render_minor, GATE_RULE_KFD, GATE_RULE_CONFINED};
    struct gate_rule subject = gate_cgroup(cgroup_id(cgroup));

    for (size_t i = 0; i < COUNT_OF(rights); i++)
        check(set(&gate, subject, rights[i]), "change the gate");
}

static void bare_take_back(const struct seat *seat)
{
    AUTO_CLOSE int cgroup = seat->holder.cgroup;
    AUTO_CLOSE int pidfd = check(process_open(seat->holder.pid), "watch the tenant");

    process_wait(pidfd, PATIENCE_MS);
    bare_set_rights(seat, cgroup, gate_revoke);
    cgroup_wait_empty(cgroup, PATIENCE_MS);
    check(cgroup_remove_job(cgroup, seat->holder.job), "remove the job's cgroup");
    bare_check_holders(seat);
    check(fences_wait("", seat->gpu, seat->partition, PATIENCE_MS, &error), "wait for the rings");
    check(cleaner_run("", seat->gpu, seat->partition, &error), "clean");
}

static void bare_grant(struct seat *seat)
{
    struct tenant *next = &seat->next;

    bare_check_holders(seat);
    bare_read_health(seat);
    next->job = UINT32_MAX - seat->generation;
    AUTO_CLOSE int pidfd = check(process_open(next->pid), "watch the tenant");
    next->cgroup = check(cgroup_enter_job(cgroup_root, next->pid, pidfd, next->job, &error), "make the job's cgroup");
    bare_set_rights(seat, next->cgroup, gate_allow);
    tell_time(next->channel);
}

static void reap(const struct tenant *tenant)
{
    close(tenant->channel);
    waitpid(tenant->pid, NULL, 0);
}

struct seats {
    struct seat *list;
    size_t count;
};

/* From the first exit to the last grant. */
static uint64_t sample_handover(void *state)
{
    const struct seats *seats = state;
    uint64_t first_exit = UINT64_MAX;
    uint64_t last_grant = 0;

    for (struct seat *seat = seats->list; seat < seats->list + seats->count; seat++)
        line_up(seat);
    usleep(REST_US); /* for the journal and the history to catch up */
    for (struct seat *seat = seats->list; seat < seats->list + seats->count; seat++)
        if (seat->holder.pid)
            tell_time(seat->holder.channel);
    for (struct seat *seat = seats->list; seat < seats->list + seats->count; seat++) {
        if (seat->bare && seat->holder.pid)
            bare_take_back(seat);
        if (seat->bare)
            bare_grant(seat);
        uint64_t granted = hear_time(seat->next.channel);
        last_grant = granted > last_grant ? granted : last_grant;
    }
    for (struct seat *seat = seats->list; seat < seats->list + seats->count; seat++) {
        if (seat->holder.pid) {
            uint64_t exited = hear_time(seat->holder.channel);
            first_exit = exited < first_exit ? exited : first_exit;
            reap(&seat->holder);
        }
        seat->holder = seat->next;
        tell_time(seat->holder.channel);
        hear_time(seat->holder.channel);
    }
    return last_grant - first_exit;
}

static void vacate(const struct seats *seats)
{
    for (struct seat *seat = seats->list; seat < seats->list + seats->count; seat++) {
        tell_time(seat->holder.channel);
        hear_time(seat->holder.channel);
        if (seat->bare)
            bare_take_back(seat);
        reap(&seat->holder);
        seat->holder.pid = 0;
        seat->bare = false;
    }
}

static void time_alone(struct seats *seats)
{
    rounds_run((struct plan){.rounds = 1, .warm_up = 1, .samples = 3},
               &(struct contender){sample_handover, seats, NULL}, 1);
    vacate(seats);
}

static void time_beside_bare(struct seat *for_daemon, struct seat *for_bare)
{
    struct seats ours = {for_daemon, 1};
    struct seats bare = {for_bare, 1};
    const struct contender contenders[] = {{sample_handover, &ours, NULL}, {sample_handover, &bare, NULL}};

    for_bare->bare = true;
    rounds_run((struct plan){.rounds = 10, .warm_up = 1, .samples = 4}, contenders, COUNT_OF(contenders));
    vacate(&ours);
    vacate(&bare);
}

int main(int argc, char **argv)
{
    static struct seat list[GPU_MAX * PARTITION_MAX];
    struct seats all = {list, 0};

    if (access("/opt/gpuvalet/machine", F_OK) < 0)
        errx(64, "this changes the gate, and runs only in the guest: use ./dev bench handover");
    check(machine_probe("", &machine, &error), "find the GPUs");
    check(gate_open(&gate, &error), "open the gate's maps");
    cgroup_root = check(cgroup_open_root(&error), "open the root cgroup");
    for (uint32_t i = 0; i < machine.gpu_count; i++) {
        for (uint32_t n = 0; n < machine.gpus[i].partition_count; n++) {
            struct seat *seat = &list[all.count++];
            *seat = (struct seat){.gpu = &machine.gpus[i], .partition = &machine.gpus[i].partitions[n]};
            TEXT_FORMAT(seat->id, "%u", i);
            if (seat->gpu->partitioned)
                TEXT_APPEND(seat->id, ".%u", n);
        }
    }
    with_wipe = argc > 1 && strcmp(argv[1], "all") == 0;
    if (with_wipe) {
        time_alone(&(struct seats){list, 1});
        time_alone(&all);
    } else {
        time_beside_bare(list, list + all.count - 1);
    }
    return 0;
}
