/* The library's threads against the worker's, in one process, which is where ThreadSanitizer can see both. */
#include "client/lib/broker/buffer.h"
#include "client/lib/broker/code.h"
#include "client/lib/broker/queue.h"
#include "client/lib/lease/lease.h"
#include "proto/message.h"
#include "tests/support/mock.h"
#include "tests/support/mock_kfd.h"
#include "tests/support/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    THREADS = 4,
    ROUNDS = 20,
    SIZE = 4096
};

static struct client client;
static pthread_t worker;
static int worker_socket, silent_daemon;
static struct gpuvalet_lease *lease;
static struct gpuvalet_queue *shared_queue;

static void *run_worker(void *unused)
{
    struct error error;

    (void)unused;
    return mock_serve(&client, worker_socket, &error) == 0 ? NULL : &client;
}

static int start_worker(void **state)
{
    int ends[2];

    (void)state;
    mock_client_open(&client, "", 0);
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    silent_daemon = ends[1];
    assert_int_equal(lease_adopt(&(struct lease_key){.id = 1}, ends[0], &lease), 0);
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    lease->worker_socket = ends[0];
    worker_socket = ends[1];
    assert_int_equal(pthread_create(&worker, NULL, run_worker, NULL), 0);
    return gpuvalet_queue_new(lease, 0, GPUVALET_SDMA, SIZE, &shared_queue);
}

static int stop_worker(void **state)
{
    void *failure;

    (void)state;
    gpuvalet_lease_detach(lease);
    pthread_join(worker, &failure);
    mock_client_close(&client);
    close(worker_socket);
    close(silent_daemon);
    return failure != NULL;
}

static bool fills(struct gpuvalet_queue *queue, enum gpuvalet_memory memory, uint8_t value)
{
    struct gpuvalet_buffer *buffer;
    uint8_t found[SIZE], expected[SIZE];
    uint64_t ticket;

    memset(expected, value, SIZE);
    bool done = gpuvalet_buffer_new(lease, 0, memory, SIZE, &buffer) == 0 &&
                gpuvalet_queue_fill(queue, buffer, 0, value * 0x01010101U, SIZE, &ticket) == 0 &&
                gpuvalet_queue_wait(queue, ticket, 60000) == 0 && gpuvalet_buffer_read(buffer, 0, found, SIZE) == 0;
    gpuvalet_buffer_free(buffer);
    return done && memcmp(found, expected, SIZE) == 0;
}

static void *fill_on_the_shared_queue(void *successes)
{
    for (int round = 1; round <= ROUNDS; round++)
        *(int *)successes += fills(shared_queue, round % 2 ? GPUVALET_GTT : GPUVALET_VRAM, round);
    return NULL;
}

static void *fill_on_new_queues(void *successes)
{
    for (int round = 1; round <= ROUNDS; round++) {
        struct gpuvalet_queue *queue;
        *(int *)successes +=
            gpuvalet_queue_new(lease, 0, GPUVALET_SDMA, SIZE, &queue) == 0 && fills(queue, GPUVALET_GTT, round);
        gpuvalet_queue_free(queue);
    }
    return NULL;
}

static void all_succeed(void *(*work)(void *))
{
    pthread_t threads[THREADS];
    int successes[THREADS] = {0};

    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, &successes[i]), 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(successes[i], ROUNDS);
}

static void threads_share_a_queue_and_the_staging_buffer(void **state)
{
    (void)state;
    all_succeed(fill_on_the_shared_queue);
}

static void queues_come_and_go_beside_each_other(void **state)
{
    (void)state;
    all_succeed(fill_on_new_queues);
}

static bool holds_only(struct gpuvalet_buffer *buffer, uint8_t value)
{
    uint8_t found[SIZE], expected[SIZE];
    size_t size = gpuvalet_buffer_size(buffer);

    memset(expected, value, size);
    return gpuvalet_buffer_read(buffer, 0, found, size) == 0 && memcmp(found, expected, size) == 0;
}

/* Each buffer has a value of its own among all threads. Every other one is freed with a fill still to come. */
static void *allocate_at_random(void *successes)
{
    static atomic_uint threads;
    unsigned self = threads++ % THREADS, seed = self;
    struct gpuvalet_buffer *held[ROUNDS] = {0};
    uint8_t bytes[SIZE];
    bool right = true;

    for (int step = 0; right && step < 10 * ROUNDS; step++) {
        unsigned slot = rand_r(&seed) % ROUNDS, words = 1 + rand_r(&seed) % (SIZE / 4);
        uint8_t value = 1 + self * ROUNDS + slot;
        struct gpuvalet_buffer **buffer = &held[slot];

        if (*buffer)
            right = holds_only(*buffer, value) &&
                    (step % 2 || gpuvalet_queue_fill(shared_queue, *buffer, 0, UINT32_MAX,
                                                     gpuvalet_buffer_size(*buffer), NULL) == 0);
        gpuvalet_buffer_free(*buffer);
        memset(bytes, value, SIZE);
        right &= gpuvalet_buffer_new(lease, 0, slot % 2 ? GPUVALET_GTT : GPUVALET_VRAM, 4 * words, buffer) == 0 &&
                 (*buffer)->block && holds_only(*buffer, 0) && gpuvalet_buffer_write(*buffer, 0, bytes, 4 * words) == 0;
    }
    for (size_t slot = 0; slot < ROUNDS; slot++)
        gpuvalet_buffer_free(held[slot]);
    *(int *)successes = right ? ROUNDS : 0;
    return NULL;
}

/* The limit on descriptors says when small buffers are pooled, and the mock needs more than it would leave. */
static rlim_t apparent_limit = RLIM_INFINITY;

MOCK(getrlimit64);
int __wrap_getrlimit64(__rlimit_resource_t resource, struct rlimit64 *limit)
{
    int r = __real_getrlimit64(resource, limit);

    limit->rlim_cur = apparent_limit;
    return r;
}

static void pooled_buffers_are_zero_and_never_overlap(void **state)
{
    uint64_t ticket;

    (void)state;
    apparent_limit = 0;
    all_succeed(allocate_at_random);
    apparent_limit = RLIM_INFINITY;
    assert_int_equal(gpuvalet_queue_submit(shared_queue, NULL, 0, &ticket), 0);
    assert_int_equal(gpuvalet_queue_wait(shared_queue, ticket, 60000), 0);
    gpuvalet_queue_free(shared_queue);
    assert_true(TAILQ_EMPTY(&lease->broker.retired));
    assert_int_equal(lease->broker.own_buffers, 1); /* for staging */
}

/* The mock runs no AQL packet, so that queue's work never ends. */
static void a_freed_buffer_waits_for_earlier_work_only(void **state)
{
    struct gpuvalet_buffer *early, *late, *next;
    struct gpuvalet_queue *busy;

    (void)state;
    assert_int_equal(gpuvalet_queue_new(lease, 0, GPUVALET_AQL, 0, &busy), 0);
    assert_int_equal(gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, SIZE, &early), 0);
    assert_int_equal(gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, SIZE, &late), 0);
    uint64_t address = gpuvalet_buffer_address(late);
    gpuvalet_buffer_free(early);
    assert_true(TAILQ_EMPTY(&lease->broker.retired));
    assert_int_equal(gpuvalet_queue_submit(busy, NULL, 0, NULL), 0);
    gpuvalet_buffer_free(late);
    for (int i = 0; i < 2; i++) {
        assert_int_equal(gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, SIZE, &next), 0);
        assert_int_not_equal(gpuvalet_buffer_address(next), address);
    }
    gpuvalet_queue_free(busy);
    assert_true(TAILQ_EMPTY(&lease->broker.retired));
}

static struct gpuvalet_queue *start_endless_work(void)
{
    struct gpuvalet_queue *queue;

    assert_int_equal(gpuvalet_lease_set_hang_limit(lease, GPUVALET_FOREVER), 0);
    assert_int_equal(gpuvalet_queue_new(lease, 0, GPUVALET_AQL, SIZE, &queue), 0);
    assert_int_equal(gpuvalet_queue_submit(queue, NULL, 0, NULL), 0);
    return queue;
}

static void a_loop_beside_endless_work_gets_its_memory_back_at_new_addresses(void **state)
{
    uint64_t addresses[ROUNDS], ticket;
    struct gpuvalet_buffer *buffer;

    (void)state;
    start_endless_work();
    mock_set_room(12 << 20);
    for (size_t i = 0; i < ROUNDS; i++) {
        assert_int_equal(gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, 4 << 20, &buffer), 0);
        addresses[i] = gpuvalet_buffer_address(buffer);
        for (size_t earlier = 0; earlier < i; earlier++)
            assert_int_not_equal(addresses[i], addresses[earlier]);
        assert_int_equal(gpuvalet_queue_fill(shared_queue, buffer, 0, 1, SIZE, &ticket), 0);
        assert_int_equal(gpuvalet_queue_wait(shared_queue, ticket, 60000), 0);
        gpuvalet_buffer_free(buffer);
    }
    assert_int_equal(gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, 13 << 20, &buffer), -ENOMEM);
}

static void ignore_signal(int number)
{
    (void)number;
}

static atomic_bool interrupting;

static void *keep_interrupting(void *thread)
{
    while (interrupting && pthread_kill(*(pthread_t *)thread, SIGUSR1) == 0)
        (void)poll(NULL, 0, 1);
    return NULL;
}

static void a_wait_for_freed_memory_heeds_nonblocking_mode_and_signals(void **state)
{
    struct gpuvalet_code code = {.lease = lease};
    struct gpuvalet_kernel kernel = {
        .code = &code, .name = "spills", .aql = {.scratch_size = 64, .wave_size = 64, .workgroup_max = 64}};
    const uint32_t one[] = {1, 1, 1};
    pthread_t self = pthread_self(), interrupter;
    struct gpuvalet_buffer *buffer;

    (void)state;
    struct gpuvalet_queue *endless = start_endless_work();
    assert_int_equal(gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, 1 << 20, &buffer), 0);
    gpuvalet_buffer_free(buffer);
    mock_set_room(0);
    gpuvalet_queue_set_nonblocking(endless, 1);
    assert_int_equal(gpuvalet_queue_launch(endless, &kernel, one, one, 0, NULL, 0, NULL), -ENOMEM);
    assert_false(TAILQ_EMPTY(&lease->broker.retired));

    gpuvalet_lease_set_interruptible(lease, 1);
    assert_int_equal(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore_signal, .sa_flags = SA_RESTART}, NULL),
                     0);
    interrupting = true;
    assert_int_equal(pthread_create(&interrupter, NULL, keep_interrupting, &self), 0);
    int r = gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, 1 << 20, &buffer);
    interrupting = false;
    pthread_join(interrupter, NULL);
    assert_int_equal(r, -EINTR);
}

static void a_pooled_buffer_gets_a_descriptor_beside_endless_work(void **state)
{
    struct gpuvalet_buffer *buffer;

    (void)state;
    start_endless_work();
    apparent_limit = 0;
    assert_int_equal(gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, SIZE, &buffer), 0);
    apparent_limit = RLIM_INFINITY;
    assert_non_null(buffer->block);
    assert_true(gpuvalet_buffer_fd(buffer) >= 0);
}

/* The mock runs no AQL packet, so the test writes the notes that the waiting queue's shader would. */
static void a_wait_for_a_freed_queue_fails_behind_another_wait(void **state)
{
    struct gpuvalet_queue *waiter, *freed, *live;
    uint64_t ticket;

    (void)state;
    assert_int_equal(gpuvalet_lease_set_hang_limit(lease, GPUVALET_FOREVER), 0);
    assert_int_equal(gpuvalet_queue_new(lease, 0, GPUVALET_AQL, SIZE, &waiter), 0);
    assert_int_equal(gpuvalet_queue_new(lease, 0, GPUVALET_AQL, SIZE, &freed), 0);
    assert_int_equal(gpuvalet_queue_new(lease, 0, GPUVALET_AQL, SIZE, &live), 0);
    assert_int_equal(gpuvalet_queue_submit(freed, NULL, 0, &ticket), 0);
    assert_int_equal(gpuvalet_queue_after(waiter, freed, ticket), 0);
    assert_int_equal(gpuvalet_queue_submit(live, NULL, 0, &ticket), 0);
    assert_int_equal(gpuvalet_queue_after(waiter, live, ticket), 0);
    assert_int_equal(gpuvalet_queue_submit(waiter, NULL, 0, &ticket), 0);

    struct dependency_note *note = &waiter->aql.pointers->note;
    uint32_t freed_id = freed->id;
    note->ticket = 1;
    note->queue = live->id;
    gpuvalet_queue_free(freed);
    assert_int_equal(gpuvalet_queue_wait(waiter, ticket, 50), -ETIMEDOUT);
    note->queue = freed_id;
    assert_int_equal(gpuvalet_queue_wait(waiter, ticket, 10000), -EPIPE);
}

static void on_gfx908_the_caller_waits_in_place_of_an_sdma_queue(void **state)
{
    struct gpuvalet_queue *waiter, *other;
    uint64_t ticket;

    (void)state;
    client.kfd.gpus[0].gfx_target_version = 90008;
    assert_int_equal(gpuvalet_queue_new(lease, 0, GPUVALET_SDMA, SIZE, &waiter), 0);
    assert_int_equal(gpuvalet_queue_new(lease, 0, GPUVALET_AQL, SIZE, &other), 0);
    assert_int_equal(gpuvalet_queue_submit(other, NULL, 0, &ticket), 0);
    gpuvalet_queue_set_nonblocking(waiter, 1);
    assert_int_equal(gpuvalet_queue_after(waiter, other, ticket), -EAGAIN);

    gpuvalet_queue_set_nonblocking(waiter, 0);
    assert_int_equal(gpuvalet_queue_submit(shared_queue, NULL, 0, &ticket), 0);
    assert_int_equal(gpuvalet_queue_after(waiter, shared_queue, ticket), 0);
    assert_int_equal(queue_completed(shared_queue), ticket);
    assert_int_equal(gpuvalet_queue_write_pointer(waiter), 0);
}

static void the_worker_says_which_queues_flush_the_host_data_path(void **state)
{
    struct gpuvalet_queue *queue;

    (void)state;
    assert_true(shared_queue->ring.hdp_flush);
    client.kfd.gpus[0].xgmi_to_cpu = true;
    assert_int_equal(gpuvalet_queue_new(lease, 0, GPUVALET_SDMA, SIZE, &queue), 0);
    assert_false(queue->ring.hdp_flush);
}

static void *collect_garbage(void *buffers)
{
    for (size_t i = 0; i < ROUNDS; i++)
        gpuvalet_buffer_free(((struct gpuvalet_buffer **)buffers)[i]);
    gpuvalet_queue_free(shared_queue);
    return NULL;
}

static void a_collector_s_thread_frees_objects_while_their_lease_is_freed(void **state)
{
    struct gpuvalet_buffer *buffers[ROUNDS];
    pthread_t collector;

    (void)state;
    for (size_t i = 0; i < ROUNDS; i++)
        assert_int_equal(gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, SIZE, &buffers[i]), 0);
    assert_int_equal(pthread_create(&collector, NULL, collect_garbage, buffers), 0);
    gpuvalet_lease_detach(lease);
    lease = NULL;
    pthread_join(collector, NULL);
    apparent_limit = 2;
    assert_true(buffer_descriptors_are_plentiful()); /* so none is left */
    apparent_limit = RLIM_INFINITY;
}

static void *wait_for_a_hang(void *successes)
{
    uint64_t ticket;
    int r = gpuvalet_queue_submit(shared_queue, NULL, 0, &ticket);

    if ((r < 0 ? r : gpuvalet_queue_wait(shared_queue, ticket, 60000)) == -EDEADLK)
        *(int *)successes = ROUNDS;
    return NULL;
}

/* The mock runs no AQL packet. */
static void a_hang_wakes_every_waiter(void **state)
{
    (void)state;
    assert_int_equal(gpuvalet_queue_new(lease, 0, GPUVALET_AQL, 0, &shared_queue), 0);
    assert_int_equal(gpuvalet_lease_set_hang_limit(lease, 20), 0);
    all_succeed(wait_for_a_hang);
}

static void a_client_is_never_given_the_buffer_that_the_driver_mistook_for_its_own(void **state)
{
    struct gpuvalet_buffer *buffer;

    (void)state;
    mock_mistake_exports(3);
    assert_true(fills(shared_queue, GPUVALET_GTT, 7));
    mock_mistake_exports(UINT32_MAX);
    assert_int_equal(gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, SIZE, &buffer), -ESTALE);
}

/* The driver's estimate counts each of a neighbour's small buffers as 2 MiB. */
static void a_shared_lease_gets_vram_when_the_driver_s_estimate_is_zero(void **state)
{
    struct gpuvalet_buffer *small, *large;

    (void)state;
    client.kfd.shared = true;
    assert_int_equal(gpuvalet_buffer_new(lease, 0, GPUVALET_VRAM, SIZE, &small), 0);
    mock_set_available_vram(0);
    assert_true(fills(shared_queue, GPUVALET_VRAM, 7));
    assert_int_equal(gpuvalet_buffer_new(lease, 0, GPUVALET_VRAM, 1 << 20, &large), 0);
}

static void small_vram_comes_from_the_render_node_only_if_that_is_wiped(void **state)
{
    struct gpuvalet_buffer *buffer;

    (void)state;
    client.kfd.gpus[1].gem_wiped = false;
    for (size_t gpu = 0; gpu < 2; gpu++)
        assert_int_equal(gpuvalet_buffer_new(lease, gpu, GPUVALET_VRAM, SIZE, &buffer), 0);
    assert_int_equal(client.kfd.gpus[0].gem_vram_bytes, SIZE);
    assert_int_equal(client.kfd.gpus[1].gem_vram_bytes, 0);
}

static void *restart(void *result)
{
    *(int *)result = gpuvalet_lease_restart(lease);
    return NULL;
}

static void *answer_with_a_new_worker(void *request)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    int ends[2];

    reply.serial = ((Wire__Request *)request)->serial;
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    worker_socket = ends[1];
    assert_int_equal(pthread_create(&worker, NULL, run_worker, NULL), 0);
    assert_int_equal(message_send(silent_daemon, &reply.base, &(struct frame_fds){1, {ends[0]}}), 0);
    close(ends[0]);
    return NULL;
}

static void a_call_during_a_restart_goes_to_the_new_worker(void **state)
{
    struct arena arena = ARENA(SIZE);
    struct frame_fds fds = {0};
    pthread_t restarter, daemon;
    void *request;
    int restarted;

    (void)state;
    assert_int_equal(pthread_create(&restarter, NULL, restart, &restarted), 0);
    assert_int_equal(message_receive(silent_daemon, &wire__request__descriptor, &arena, &request, &fds, 0), 0);
    assert_int_equal(shutdown(worker_socket, SHUT_RDWR), 0);
    pthread_join(worker, NULL);
    close(worker_socket);
    assert_int_equal(pthread_create(&daemon, NULL, answer_with_a_new_worker, request), 0);
    int r = gpuvalet_lease_set_hang_limit(lease, 1000);
    pthread_join(daemon, NULL);
    pthread_join(restarter, NULL);
    arena_free(&arena);
    assert_int_equal(r, 0);
    assert_int_equal(restarted, 0);
}

/* The driver has 4 MiB, and reports 2 MiB less for each of the large buffers. */
static void the_driver_s_rounding_of_a_lease_s_own_buffers_costs_it_no_vram(void **state)
{
    const uint64_t all = 4 << 20, large = 512 << 10, reports[] = {2 << 20, 0, 0};
    struct gpuvalet_buffer *buffer;
    uint64_t found;

    (void)state;
    mock_set_available_vram(all);
    assert_int_equal(gpuvalet_buffer_new(lease, 0, GPUVALET_VRAM, SIZE, &buffer), 0);
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(gpuvalet_buffer_new(lease, 0, GPUVALET_VRAM, large, &buffer), 0);
        mock_set_available_vram(reports[i]);
        assert_int_equal(gpuvalet_lease_fact(lease, 0, GPUVALET_FACT_VRAM_FREE, &found), 0);
        assert_int_equal(found, all - SIZE - (i + 1) * large);
    }
    assert_int_equal(gpuvalet_buffer_new(lease, 0, GPUVALET_VRAM, found + SIZE, &buffer), -ENOMEM);
}

static void *splice_completions(void *full_socket)
{
    int fd = gpuvalet_queue_fd(shared_queue);

    (void)splice(fd, NULL, *(int *)full_socket, NULL, 1, 0);
    return NULL;
}

/* A splice from a pipe keeps the pipe's lock for as long as it waits. */
static void a_client_s_use_of_a_queue_s_descriptor_does_not_block_the_worker(void **state)
{
    static const char filling[SIZE];
    struct pollfd completion = {.fd = gpuvalet_queue_fd(shared_queue), .events = POLLIN};
    pthread_t splicer;
    int ends[2];

    (void)state;
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    while (send(ends[0], filling, sizeof(filling), MSG_DONTWAIT) > 0)
        continue;
    assert_true(fills(shared_queue, GPUVALET_GTT, 1));
    assert_int_equal(poll(&completion, 1, 60000), 1);
    assert_int_equal(pthread_create(&splicer, NULL, splice_completions, &ends[0]), 0);
    for (int round = 1; round <= ROUNDS; round++)
        assert_true(fills(shared_queue, GPUVALET_GTT, round));
    assert_true(send(completion.fd, "", 1, MSG_NOSIGNAL) < 0 && errno == EPIPE);
    close(ends[1]);
    pthread_join(splicer, NULL);
    close(ends[0]);
}

static void a_direct_doorbell_is_let_go_when_the_worker_ends(void **state)
{
    struct direct_doorbell doorbell = {0};
    int page = memfd_create("doorbell", 0);
    int ends[2] = {-1, -1};
    uint64_t rung = 0;

    (void)state;
    assert_true(ftruncate(page, SIZE) == 0 && pipe(ends) == 0);
    direct_doorbell_open(&doorbell, page, ends[0]);
    direct_doorbell_ring(&doorbell, 7);
    close(ends[1]);
    direct_doorbell_close(&doorbell);
    assert_int_equal(read(page, &rung, sizeof(rung)), sizeof(rung));
    assert_int_equal(rung, 7);
    assert_null(doorbell.page);
    close(ends[0]);
    close(page);
}

#define WITH_WORKER(test) cmocka_unit_test_setup_teardown(test, start_worker, stop_worker)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_WORKER(threads_share_a_queue_and_the_staging_buffer),
        WITH_WORKER(queues_come_and_go_beside_each_other),
        WITH_WORKER(pooled_buffers_are_zero_and_never_overlap),
        WITH_WORKER(a_freed_buffer_waits_for_earlier_work_only),
        WITH_WORKER(a_loop_beside_endless_work_gets_its_memory_back_at_new_addresses),
        WITH_WORKER(a_wait_for_freed_memory_heeds_nonblocking_mode_and_signals),
        WITH_WORKER(a_pooled_buffer_gets_a_descriptor_beside_endless_work),
        WITH_WORKER(a_wait_for_a_freed_queue_fails_behind_another_wait),
        WITH_WORKER(on_gfx908_the_caller_waits_in_place_of_an_sdma_queue),
        WITH_WORKER(the_worker_says_which_queues_flush_the_host_data_path),
        WITH_WORKER(a_collector_s_thread_frees_objects_while_their_lease_is_freed),
        WITH_WORKER(a_hang_wakes_every_waiter),
        WITH_WORKER(a_client_is_never_given_the_buffer_that_the_driver_mistook_for_its_own),
        WITH_WORKER(a_shared_lease_gets_vram_when_the_driver_s_estimate_is_zero),
        WITH_WORKER(small_vram_comes_from_the_render_node_only_if_that_is_wiped),
        WITH_WORKER(a_call_during_a_restart_goes_to_the_new_worker),
        WITH_WORKER(the_driver_s_rounding_of_a_lease_s_own_buffers_costs_it_no_vram),
        WITH_WORKER(a_client_s_use_of_a_queue_s_descriptor_does_not_block_the_worker),
        cmocka_unit_test(a_direct_doorbell_is_let_go_when_the_worker_ends),
    };

    signal(SIGPIPE, SIG_IGN); /* as the worker's main does */
    return cmocka_run_group_tests(tests, NULL, NULL);
}
