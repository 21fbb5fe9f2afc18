/* libgpuvalet from standard input, for the tests: one call a line, answered by "= RESULT" and the error's text. */
#include <gpuvalet.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    THREADS = 8,
    RENDER_MINORS = 256
};

static struct gpuvalet_request *request;
static struct gpuvalet_lease *lease;
static struct gpuvalet_receipt *receipt;
static struct gpuvalet_watch *watch;
static pthread_t threads[THREADS];
static int results[THREADS];
static int thread_argument;
static atomic_int holders[RENDER_MINORS];

static int list(void)
{
    struct gpuvalet_list *gpus;
    const struct gpuvalet_gpu *gpu;
    int r = gpuvalet_list_gpus(&gpus);

    if (r < 0)
        return r;
    for (size_t i = 0; (gpu = gpuvalet_list_gpu(gpus, i)); i++)
        printf("gpu %s|%s|%s|%d|%" PRIu64 "|%s|%s|%s\n", gpuvalet_gpu_id(gpu), gpuvalet_gpu_pci(gpu),
               gpuvalet_gpu_name(gpu), gpuvalet_gpu_render_minor(gpu), gpuvalet_gpu_vram_bytes(gpu),
               gpuvalet_gpu_mode(gpu), gpuvalet_gpu_state(gpu), gpuvalet_gpu_cleaning(gpu));
    r = (int)gpuvalet_list_count(gpus);
    gpuvalet_list_free(gpus);
    return r;
}

static const char *or_dash(const char *text)
{
    return text ? text : "-";
}

/* Frees the list. `result` is that of the call that gave it. */
static int show_facts(int result, struct gpuvalet_list *gpus)
{
    const struct gpuvalet_gpu *gpu;

    for (size_t i = 0; gpus && (gpu = gpuvalet_list_gpu(gpus, i)); i++)
        printf("%s|%d|%d|%s|%d|%" PRIu64 "|%s|%s|%zu|%s\n", gpuvalet_gpu_id(gpu), gpuvalet_gpu_is_scheduled(gpu),
               gpuvalet_gpu_partition(gpu), or_dash(gpuvalet_gpu_partition_mode(gpu)), gpuvalet_gpu_numa_node(gpu),
               gpuvalet_gpu_xgmi_hive(gpu), or_dash(gpuvalet_gpu_pod(gpu)), or_dash(gpuvalet_gpu_claim(gpu)),
               gpuvalet_gpu_pod_count(gpu), or_dash(gpuvalet_gpu_unavailable(gpu)));
    gpuvalet_list_free(gpus);
    return result;
}

static int list_facts(void)
{
    struct gpuvalet_list *gpus;
    int r = gpuvalet_list_gpus(&gpus);

    return show_facts(r, gpus);
}

/* Dispatches only when the descriptor says so: once, or until there is news. */
static int follow_watch(bool once)
{
    struct pollfd watched = {.fd = gpuvalet_watch_fd(watch), .events = POLLIN};
    struct gpuvalet_list *gpus = NULL;
    int r = 0;

    while (poll(&watched, 1, -1) == 1 && (r = gpuvalet_watch_dispatch(watch, &gpus)) == 0 && !once)
        continue;
    return show_facts(r, gpus);
}

static int show_receipt(void)
{
    char *json = gpuvalet_receipt_json(receipt);

    printf("%s", json ? json : "");
    free(json);
    return 0;
}

/* "CGROUP NAMESPACE NAME UID" */
static int set_pod(const char *text)
{
    char names[3][400];
    char *rest;
    uint64_t cgroup = strtoull(text, &rest, 10);

    if (sscanf(rest, "%399s %399s %399s", names[0], names[1], names[2]) != 3)
        abort();
    return gpuvalet_request_set_pod(request, names[0], names[1], names[2], cgroup);
}

static int show(void)
{
    const char *reason = gpuvalet_lease_reason(lease);

    printf("lease %" PRIu64 " place %u cause %d gpus", gpuvalet_lease_id(lease), gpuvalet_lease_place(lease),
           gpuvalet_lease_cause(lease));
    for (size_t i = 0; i < gpuvalet_lease_gpu_count(lease); i++)
        printf(" %s=%s=%d", gpuvalet_lease_gpu_id(lease, i), gpuvalet_lease_gpu_pci(lease, i),
               gpuvalet_lease_gpu_render_minor(lease, i));
    printf(" reason %s\n", reason ? reason : "-");
    return 0;
}

static int show_field(const char *name)
{
    const char *text = gpuvalet_receipt_text(receipt, 0, name);
    uint64_t number;
    int beyond = gpuvalet_receipt_number(receipt, gpuvalet_receipt_gpu_count(receipt), name, &number);
    int r = gpuvalet_receipt_number(receipt, 0, name, &number);

    printf("text %s number %" PRIu64 " beyond %d\n", text ? text : "-", number, beyond);
    return r;
}

static int dispatch(void)
{
    int state = gpuvalet_lease_dispatch(lease);

    for (char *notice; (notice = gpuvalet_lease_take_notice(lease)); free(notice))
        printf("notice %s\n", notice);
    return state;
}

/* Dispatches only when `fd` says so. */
static int poll_until(int fd, int state)
{
    struct pollfd watched = {.fd = fd, .events = POLLIN};
    int now = 0;

    while (now >= 0 && now < state && poll(&watched, 1, -1) == 1)
        now = dispatch();
    return now;
}

static int count_wakeups(int fd, int seconds)
{
    struct pollfd watched = {.fd = fd, .events = POLLIN};
    int wakeups = 0;

    for (time_t end = time(NULL) + seconds; time(NULL) <= end;) {
        if (poll(&watched, 1, 100) == 1) {
            wakeups++;
            dispatch();
        }
    }
    return wakeups;
}

static int free_in_child(void)
{
    int status;
    pid_t child = fork();

    if (child == 0) {
        bool refused = gpuvalet_lease_release(lease) == -ECHILD && gpuvalet_lease_dispatch(lease) == -ECHILD;

        gpuvalet_lease_free(lease);
        _exit(refused ? 0 : 1);
    }
    return waitpid(child, &status, 0) < 0 ? -errno : status;
}

/* The handle that comes out of the socket takes the place of the one that went in. */
static int pass_through_socket(void)
{
    struct gpuvalet_lease *received;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) < 0)
        abort();
    int sent = gpuvalet_lease_send(lease, ends[0]);
    printf("sent %d\n", sent);
    close(ends[0]);
    int r = gpuvalet_lease_receive(ends[1], &received);
    close(ends[1]);
    if (r == 0) {
        gpuvalet_lease_free(lease);
        lease = received;
    }
    return r;
}

static int release_by_key(const char *key)
{
    char *gpus;
    int r = gpuvalet_release_by_key(key, GPUVALET_FOREVER, &gpus);

    printf("released %s\n", gpus ? gpus : "-");
    free(gpus);
    return r;
}

static void *wait_for_grant(void *result)
{
    *(int *)result = gpuvalet_lease_wait(lease, -1);
    return NULL;
}

/* Counts the turns in which it had its GPU to itself. */
static void *take_turns(void *result)
{
    for (int turn = 0; turn < thread_argument; turn++) {
        struct gpuvalet_lease *own;

        if (gpuvalet_lease_acquire(GPUVALET_NATIVE, request, &own) < 0) {
            printf("failed: %s\n", gpuvalet_error());
            break;
        }
        atomic_int *holder = &holders[gpuvalet_lease_gpu_render_minor(own, 0) % RENDER_MINORS];
        struct gpuvalet_list *gpus;
        bool alone = ++*holder == 1 && gpuvalet_list_gpus(&gpus) == 0;
        if (alone)
            gpuvalet_list_free(gpus);
        *(int *)result += --*holder == 0 && alone;
        gpuvalet_lease_free(own);
    }
    return NULL;
}

/* Counts the answers: whether the host grants the lock or not, each call must get one. */
static void *drop_power(void *result)
{
    for (int turn = 0; turn < thread_argument; turn++) {
        int r = gpuvalet_lease_set_power(lease, GPUVALET_POWER_NONE);

        *(int *)result += r != -ETIMEDOUT && gpuvalet_lease_dispatch(lease) == GPUVALET_ACTIVE;
    }
    return NULL;
}

static int start_threads(void *(*work)(void *), int argument)
{
    thread_argument = argument;
    for (size_t i = 0; i < THREADS; i++) {
        results[i] = 0;
        if (pthread_create(&threads[i], NULL, work, &results[i]) != 0)
            abort();
    }
    return THREADS;
}

static int join_threads(void)
{
    int sum = 0;

    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        sum += results[i];
    }
    return sum;
}

static int set_option(const char *name, const char *text, int number)
{
    if (strcmp(name, "gpus") == 0)
        return gpuvalet_request_set_gpus(request, text);
    if (strcmp(name, "note") == 0)
        return gpuvalet_request_set_note(request, text);
    if (strcmp(name, "key") == 0)
        return gpuvalet_request_set_key(request, text);
    if (strcmp(name, "batch-job") == 0)
        return gpuvalet_request_set_batch_job(request, number, "batcher",
                                              strtoull(text + strcspn(text, " "), NULL, 10));
    if (strcmp(name, "pod") == 0)
        return set_pod(text);
    if (strcmp(name, "claim") == 0)
        return gpuvalet_request_set_claim(request, *text ? text : NULL);
    if (strcmp(name, "container") == 0)
        return gpuvalet_request_set_container(request, number, "pod");
    if (strcmp(name, "shared-memory") == 0)
        gpuvalet_request_set_shared_memory(request, number);
    else if (strcmp(name, "count") == 0)
        gpuvalet_request_set_count(request, number);
    else if (strcmp(name, "min-gib") == 0)
        gpuvalet_request_set_min_vram(request, (uint64_t)number << 30);
    else if (strcmp(name, "patience") == 0)
        gpuvalet_request_set_wait(request, number);
    else if (strcmp(name, "duration") == 0)
        gpuvalet_request_set_duration(request, number);
    else
        abort();
    return 0;
}

static int obey(const char *name, const char *text, int number)
{
    static int first_fd = -1;

    if (strcmp(name, "list") == 0)
        return list();
    if (strcmp(name, "facts") == 0)
        return list_facts();
    if (strcmp(name, "watch") == 0)
        return gpuvalet_watch_new(&watch);
    if (strcmp(name, "watch-next") == 0 || strcmp(name, "watch-once") == 0)
        return follow_watch(strcmp(name, "watch-once") == 0);
    if (strcmp(name, "receipt-json") == 0)
        return show_receipt();
    if (strcmp(name, "acquire") == 0 || strcmp(name, "start") == 0) {
        int r = (*name == 'a' ? gpuvalet_lease_acquire : gpuvalet_lease_start)(number, request, &lease);
        first_fd = r == 0 ? gpuvalet_lease_fd(lease) : -1;
        return r;
    }
    if (strcmp(name, "wait") == 0)
        return gpuvalet_lease_wait(lease, number);
    if (strcmp(name, "poll") == 0)
        return poll_until(first_fd, number);
    if (strcmp(name, "wakeups") == 0)
        return count_wakeups(first_fd, number);
    if (strcmp(name, "show") == 0)
        return show();
    if (strcmp(name, "receipt") == 0) {
        gpuvalet_receipt_free(receipt);
        int r = gpuvalet_receipt_get(number, &receipt);
        return r < 0 ? r : (int)gpuvalet_receipt_lease_id(receipt);
    }
    if (strcmp(name, "field") == 0)
        return show_field(text);
    if (strcmp(name, "power") == 0)
        return gpuvalet_lease_set_power(lease, number);
    if (strcmp(name, "release") == 0)
        return gpuvalet_lease_release(lease);
    if (strcmp(name, "free") == 0) {
        gpuvalet_lease_free(lease);
        lease = NULL;
        return 0;
    }
    if (strcmp(name, "detach") == 0) {
        gpuvalet_lease_detach(lease);
        lease = NULL;
        return 0;
    }
    if (strcmp(name, "abort") == 0)
        return gpuvalet_lease_abort(lease, text);
    if (strcmp(name, "release-key") == 0)
        return release_by_key(text);
    if (strcmp(name, "pass") == 0) {
        int r = pass_through_socket();
        first_fd = gpuvalet_lease_fd(lease);
        return r;
    }
    if (strcmp(name, "connected") == 0)
        return gpuvalet_lease_is_connected(lease);
    if (strcmp(name, "has-node") == 0)
        return gpuvalet_lease_gpu_has_node(lease, number);
    if (strcmp(name, "cause-is") == 0)
        return strcmp(gpuvalet_lease_cause_name(lease) ? gpuvalet_lease_cause_name(lease) : "-", text) == 0;
    if (strcmp(name, "fork") == 0)
        return free_in_child();
    if (strcmp(name, "threads-wait") == 0)
        return start_threads(wait_for_grant, 0);
    if (strcmp(name, "threads-lease") == 0)
        return start_threads(take_turns, number);
    if (strcmp(name, "threads-call") == 0)
        return start_threads(drop_power, number);
    if (strcmp(name, "join") == 0)
        return join_threads();
    if (strcmp(name, "open") == 0) {
        int fd = open(text, O_RDWR);
        return fd < 0 ? -errno : fd;
    }
    if (strcmp(name, "close") == 0)
        return close(number);
    return set_option(name, text, number);
}

int main(void)
{
    char line[8192];

    setlinebuf(stdout);
    if (gpuvalet_request_new(&request) < 0)
        return 1;
    while (fgets(line, sizeof(line), stdin)) {
        char *text = line;
        const char *name = strsep(&text, " \n");

        text = text ? strsep(&text, "\n") : line + strlen(line);
        int result = obey(name, text, (int)strtol(text, NULL, 10));
        printf("= %d %s\n", result, result < 0 ? gpuvalet_error() : "");
    }
    gpuvalet_lease_free(lease);
    gpuvalet_request_free(request);
    gpuvalet_watch_free(watch);
    gpuvalet_receipt_free(receipt);
    return 0;
}
