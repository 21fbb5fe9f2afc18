/* The relay passes on every ring of a doorbell, sleeps when idle, and cannot be stalled by its client. */
#include "common/base/clock.h"
#include "common/base/spin.h"
#include "daemon/worker/relay/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#define PATIENCE_NS 30000000000ULL

/* Yields, since the relay may need this CPU. */
#define AWAIT(condition)                                                                \
    for (uint64_t until_ns = monotonic_ns() + PATIENCE_NS; !(condition); sched_yield()) \
    assert_true(monotonic_ns() < until_ns)

static struct relay relay;
static volatile uint64_t hardware;

static uint64_t rung(void)
{
    return __atomic_load_n(&hardware, __ATOMIC_ACQUIRE);
}

static int start(void **state)
{
    struct error error;

    (void)state;
    hardware = 12345;
    return relay_start(&relay, &hardware, &error);
}

static int stop(void **state)
{
    (void)state;
    relay_stop(&relay);
    return 0;
}

static void ring(uint64_t value)
{
    assert_int_equal(doorbell_ring(relay.page, relay.kick_fd, value), 0);
}

static void it_rings_nothing_of_its_own_and_passes_on_zero(void **state)
{
    (void)state;
    AWAIT(relay.page->relay_asleep);
    assert_int_equal(rung(), 12345);
    ring(0);
    AWAIT(rung() == 0);
}

static void it_goes_back_to_sleep_after_work(void **state)
{
    (void)state;
    for (uint64_t value = 1; value <= 20; value++) {
        AWAIT(relay.page->relay_asleep);
        ring(value);
        AWAIT(rung() == value);
    }
}

static void it_flushes_the_hdp_before_a_ring_unless_the_client_says_not_to(void **state)
{
    static volatile uint32_t flush_register, vram_word;
    static const struct kfd_gpu with_both = {.hdp_register = &flush_register, .hdp_vram_word = &vram_word};
    static const struct kfd_gpu with_register = {.hdp_register = &flush_register};
    static const struct kfd_gpu with_word = {.hdp_vram_word = &vram_word};
    const struct {
        const struct kfd_gpu *gpu;
        uint32_t skip, flush_register, vram_word;
    } cases[] = {{&with_both, 0, 0, 0}, {&with_both, 1, 7, 7}, {&with_register, 0, 0, 7}, {&with_word, 0, 7, 0}};

    (void)state;
    for (uint64_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        flush_register = vram_word = 7;
        relay.gpu = cases[i].gpu;
        relay.page->skip_hdp_flush = cases[i].skip;
        ring(i);
        AWAIT(rung() == i);
        assert_int_equal(flush_register, cases[i].flush_register);
        assert_int_equal(vram_word, cases[i].vram_word);
    }
}

/* The pauses sweep across the moment at which the relay stops spinning. */
static void no_ring_is_lost_as_it_falls_asleep(void **state)
{
    (void)state;
    for (uint64_t value = 1; value <= 2000; value++) {
        ring(value);
        AWAIT(rung() == value);
        for (uint64_t until_ns = monotonic_ns() + 45000 + value * 5; spin(until_ns);)
            continue;
    }
}

static void a_client_kicks_only_a_sleeping_relay_and_only_once(void **state)
{
    struct doorbell_page page = {.value = DOORBELL_UNRUNG};
    int kick = eventfd(0, EFD_NONBLOCK);
    eventfd_t kicks = 0;

    (void)state;
    assert_int_equal(doorbell_ring(&page, -1, 4), 0);
    page.relay_asleep = 1;
    assert_int_equal(doorbell_ring(&page, kick, 8), 0);
    assert_int_equal(doorbell_ring(&page, kick, 12), 0);
    assert_int_equal(eventfd_read(kick, &kicks), 0);
    assert_int_equal(kicks, 1);
    assert_int_equal(page.value, 12);
    close(kick);
}

static void the_page_cannot_be_resized_or_sealed_further(void **state)
{
    (void)state;
    assert_true(ftruncate(relay.page_fd, 0) < 0 && errno == EPERM);
    assert_true(ftruncate(relay.page_fd, 1 << 20) < 0 && errno == EPERM);
    assert_true(fcntl(relay.page_fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE) < 0 && errno == EPERM);
}

static void a_blocking_and_drained_kick_does_not_stall_it(void **state)
{
    eventfd_t kicks;

    (void)state;
    assert_int_equal(fcntl(relay.kick_fd, F_SETFL, 0), 0);
    for (int i = 0; i < 200; i++) {
        assert_int_equal(eventfd_write(relay.kick_fd, 1), 0);
        assert_int_equal(eventfd_read(relay.kick_fd, &kicks), 0);
    }
    ring(4);
    AWAIT(rung() == 4);
}

static void stopping_it_does_not_look_like_the_worker_s_death(void **state)
{
    struct doorbell_page *page = mmap(NULL, sizeof(*page), PROT_READ, MAP_SHARED, relay.page_fd, 0);

    (void)state;
    assert_ptr_not_equal(page, MAP_FAILED);
    relay_stop(&relay);
    assert_false(doorbell_worker_has_gone(page));
    munmap(page, sizeof(*page));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(it_rings_nothing_of_its_own_and_passes_on_zero, start, stop),
        cmocka_unit_test_setup_teardown(it_goes_back_to_sleep_after_work, start, stop),
        cmocka_unit_test_setup_teardown(it_flushes_the_hdp_before_a_ring_unless_the_client_says_not_to, start, stop),
        cmocka_unit_test_setup_teardown(no_ring_is_lost_as_it_falls_asleep, start, stop),
        cmocka_unit_test(a_client_kicks_only_a_sleeping_relay_and_only_once),
        cmocka_unit_test_setup_teardown(the_page_cannot_be_resized_or_sealed_further, start, stop),
        cmocka_unit_test_setup_teardown(a_blocking_and_drained_kick_does_not_stall_it, start, stop),
        cmocka_unit_test_setup_teardown(stopping_it_does_not_look_like_the_worker_s_death, start, stop),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
