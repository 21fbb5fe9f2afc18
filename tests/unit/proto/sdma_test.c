/* Each version of SDMA gets its own packets, and the ring wraps without overtaking the engine. */
#include "proto/ring/sdma.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define POINTERS 0x7f0000001000
#define MAILBOX 0x7f0000002018
#define FROM 0x1100000004
#define TO 0x22fff00000
#define EVENT 3

static uint32_t words[SDMA_RING_MIN / 4];
static struct sdma_pointers pointers;
static struct sdma_ring ring;

static void new_ring(uint32_t version)
{
    memset(words, 0xff, sizeof(words));
    memset(&pointers, 0, sizeof(pointers));
    ring = (struct sdma_ring){.words = words,
                              .size = sizeof(words),
                              .version = version,
                              .pointers = &pointers,
                              .pointers_address = POINTERS,
                              .mailbox_address = MAILBOX,
                              .event_id = EVENT};
}

static void assert_written(struct sdma_job job, const uint32_t *expected, size_t size)
{
    assert_true(sdma_write_batch(&ring, &job));
    assert_int_equal(job.size, 0);
    assert_int_equal(pointers.write, size);
    assert_memory_equal(words, expected, size);
}

#define ASSERT_WRITTEN(job, ...) \
    assert_written(job, (const uint32_t[]){__VA_ARGS__}, sizeof((const uint32_t[]){__VA_ARGS__}))
#define COMPLETION(fence) fence, 0x1080, 0x7f00, 1, fence, 0x2018, 0x7f00, EVENT, 6, EVENT
#define COPY 1, 99, 0, 4, 0x11, 0xfff00000, 0x22
#define FILL 0x8000000b, 0xfff00000, 0x22, 0xabcd1234, 99
#define HDP_FLUSH 8, 0, 0x80000000, 0, 0, 0
#define INVALIDATE 0x111, 0, 0xc3c00000, 0, 0
#define WRITE_BACK 0x111, 0, 0x80400000, 0, 0

static const struct sdma_job copy = {.kind = SDMA_COPY, .to = TO, .from = FROM, .size = 100};
static const struct sdma_job fill = {.kind = SDMA_FILL, .to = TO, .pattern = 0xabcd1234, .size = 100};

static void each_version_has_its_packets(void **state)
{
    (void)state;
    new_ring(4);
    ASSERT_WRITTEN(copy, COPY, COMPLETION(5));
    new_ring(4);
    ASSERT_WRITTEN(fill, FILL, COMPLETION(5));
    for (uint32_t version = 5; version <= 7; version++) {
        uint32_t fence = version == 7 ? 0x130005 : 0x30005;

        new_ring(version);
        ASSERT_WRITTEN(copy, INVALIDATE, COPY, WRITE_BACK, COMPLETION(fence));
        new_ring(version);
        ASSERT_WRITTEN(fill, INVALIDATE, FILL, WRITE_BACK, COMPLETION(fence));
    }
}

static void own_packets_and_empty_jobs_complete(void **state)
{
    const uint32_t own[] = {7, 8, 9};

    (void)state;
    new_ring(4);
    ASSERT_WRITTEN(((struct sdma_job){.kind = SDMA_PACKETS, .packets = own, .size = 12}), 7, 8, 9, COMPLETION(5));
    new_ring(4);
    ASSERT_WRITTEN(((struct sdma_job){.kind = SDMA_PACKETS}), COMPLETION(5));
    new_ring(4);
    ASSERT_WRITTEN(((struct sdma_job){.kind = SDMA_COPY}), COMPLETION(5));
}

static void some_engines_get_64_words_at_least(void **state)
{
    const uint32_t cases[][2] = {{90000, 64}, {90002, 64}, {90004, 64}, {90012, 64},
                                 {90006, 17}, {90008, 17}, {90010, 17}, {90402, 17}};
    const uint32_t padded[64] = {COPY, COMPLETION(5), 46 << 16};

    (void)state;
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        new_ring(4);
        ring.gfx_target_version = cases[i][0];
        assert_written(copy, padded, 4 * cases[i][1]);
        assert_int_equal(words[cases[i][1]], UINT32_MAX);
    }
    for (uint32_t own = 53; own <= 55; own++) {
        new_ring(4);
        ring.gfx_target_version = 90000;
        assert_true(
            sdma_write_batch(&ring, &(struct sdma_job){.kind = SDMA_PACKETS, .packets = padded, .size = 4 * own}));
        assert_int_equal(pointers.write, 4 * (own == 55 ? 65 : 64));
        assert_int_equal(words[pointers.write / 4 - 1], own == 53 ? 0 : EVENT);
    }
}

static void the_host_data_path_is_flushed_before_the_work(void **state)
{
    const uint32_t cases[][2] = {{90000, true},   {90010, true},  {90012, true},  {90402, true}, {100100, false},
                                 {100103, false}, {100300, true}, {110003, true}, {120001, true}};

    (void)state;
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        assert_int_equal(sdma_wants_hdp_flush(cases[i][0], false), cases[i][1]);
        assert_false(sdma_wants_hdp_flush(cases[i][0], true));
    }
    new_ring(4);
    ring.hdp_flush = true;
    ASSERT_WRITTEN(copy, HDP_FLUSH, COPY, COMPLETION(5));
    new_ring(6);
    ring.hdp_flush = true;
    ASSERT_WRITTEN(copy, HDP_FLUSH, INVALIDATE, COPY, WRITE_BACK, COMPLETION(0x30005));
}

static void versions_follow_the_gfx_target(void **state)
{
    const uint32_t cases[][2] = {{0, 0},      {80003, 0},  {90000, 4},  {90402, 4},  {90500, 4}, {100100, 5},
                                 {100300, 5}, {110000, 6}, {110501, 6}, {120001, 7}, {120500, 0}};

    (void)state;
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++)
        assert_int_equal(sdma_version_of(cases[i][0]), cases[i][1]);
}

/* Plays the engine for one packet. `done` is how much of the copy has been seen. */
static void run_packet(uint64_t *done)
{
    static const uint32_t lengths[] = {[0] = 1, [1] = 7, [5] = 4, [6] = 2, [17] = 5};
    const uint32_t *packet = words + pointers.read % sizeof(words) / 4;
    uint32_t op = packet[0] & 0xff;

    assert_in_range(op, 0, 17);
    assert_int_not_equal(lengths[op], 0);
    assert_true(packet + lengths[op] <= words + sizeof(words) / 4);
    if (op == 1) {
        assert_in_range(packet[1], 0, (1 << 22) - 1);
        assert_int_equal(packet[3] | (uint64_t)packet[4] << 32, FROM + *done);
        assert_int_equal(packet[5] | (uint64_t)packet[6] << 32, TO + *done);
        *done += packet[1] + 1;
    }
    if (op == 5 && packet[1] == 0x1080)
        pointers.fence = packet[3];
    pointers.read += 4 * lengths[op];
}

static void a_huge_copy_is_split_and_wraps_without_overtaking_the_engine(void **state)
{
    const uint64_t size = (192ULL << 30) + 1;

    (void)state;
    for (uint32_t version = SDMA_VERSION_MIN; version <= SDMA_VERSION_MAX; version++) {
        struct sdma_job job = {.kind = SDMA_COPY, .to = TO, .from = FROM, .size = size};
        uint64_t done = 0;

        new_ring(version);
        while (job.size > 0 || pointers.read < pointers.write) {
            while (job.size > 0 && sdma_write_batch(&ring, &job))
                assert_true(pointers.write - pointers.read < sizeof(words));
            assert_true(pointers.read < pointers.write);
            run_packet(&done);
        }
        assert_int_equal(done, size);
        assert_int_equal(pointers.read, pointers.write);
        assert_true(pointers.write > 100 * sizeof(words));
        assert_int_equal(sdma_completed(&ring), ring.submitted);
    }
}

static void the_largest_batch_fits_an_idle_ring_at_every_offset(void **state)
{
    static const uint32_t own[SDMA_RING_MIN / 16];

    (void)state;
    new_ring(7);
    for (uint64_t start = 0; start < sizeof(words); start += 4) {
        struct sdma_job job = {.kind = SDMA_PACKETS, .packets = own, .size = sdma_packets_max(&ring)};

        pointers.read = pointers.write = start;
        assert_true(sdma_write_batch(&ring, &job));
    }
}

static void a_full_ring_is_left_alone(void **state)
{
    struct sdma_job job = copy;

    (void)state;
    new_ring(4);
    pointers.write = sizeof(words) - 17 * 4; /* the batch would fill it exactly */
    assert_false(sdma_write_batch(&ring, &job));
    assert_int_equal(job.size, copy.size);
    assert_int_equal(ring.submitted, 0);
    assert_int_equal(words[pointers.write / 4], UINT32_MAX);
    pointers.read = 4;
    assert_true(sdma_write_batch(&ring, &job));
}

static void tickets_outgrow_the_fence(void **state)
{
    (void)state;
    new_ring(4);
    ring.submitted = (1ULL << 32) + 2;
    pointers.fence = UINT32_MAX;
    assert_int_equal(sdma_completed(&ring), UINT32_MAX);
    pointers.fence = 1;
    assert_int_equal(sdma_completed(&ring), (1ULL << 32) + 1);
    ring.submitted = 5;
    pointers.fence = 6;
    assert_int_equal(sdma_completed(&ring), 0);
}

/* Whether the engine would pass both polls of a wait, with that ticket done. */
static bool passes(uint64_t awaited, uint64_t completed, bool counts_down)
{
    const struct dependency dependency = {FROM, POINTERS, (uint32_t)awaited, 7, counts_down};
    uint32_t counter = (uint32_t)(counts_down ? -completed : completed);
    bool passed = true;

    new_ring(4);
    assert_true(sdma_write_batch(&ring, &(struct sdma_job){.kind = SDMA_AWAIT, .dependency = &dependency}));
    for (const uint32_t *poll = words + 8; poll < words + 20; poll += 6) {
        assert_true(poll[0] == 0xa0000008 || poll[0] == 0xd0000008);
        passed &= poll[0] == 0xa0000008 ? counter <= poll[3] : counter >= poll[3];
    }
    return passed;
}

static void a_wait_ends_at_its_ticket_even_where_the_counter_wraps(void **state)
{
    const uint64_t wrap = 1ULL << 32;
    const uint64_t tickets[] = {1,
                                9,
                                DEPENDENCY_WINDOW,
                                DEPENDENCY_WINDOW + 1,
                                wrap / 2,
                                wrap - DEPENDENCY_WINDOW - 1,
                                wrap + 1,
                                wrap + DEPENDENCY_WINDOW - 1};

    (void)state;
    new_ring(4);
    for (size_t i = 0; i < 2 * sizeof(tickets) / sizeof(tickets[0]); i++) {
        uint64_t ticket = tickets[i / 2];

        assert_true(sdma_can_await(&ring, (uint32_t)ticket));
        assert_false(passes(ticket, ticket > DEPENDENCY_WINDOW ? ticket - DEPENDENCY_WINDOW : 0, i % 2));
        assert_false(passes(ticket, ticket - 1, i % 2));
        assert_true(passes(ticket, ticket, i % 2) && passes(ticket, ticket + DEPENDENCY_WINDOW, i % 2));
    }
    assert_false(sdma_can_await(&ring, 0) || sdma_can_await(&ring, UINT32_MAX));
}

static void an_engine_whose_polls_may_end_early_awaits_nothing(void **state)
{
    const uint32_t cases[][2] = {{90000, false}, {90006, false}, {90008, false}, {90012, false}, {90010, true},
                                 {90402, true},  {90500, true},  {100100, true}, {110000, true}};

    (void)state;
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        new_ring(sdma_version_of(cases[i][0]));
        ring.gfx_target_version = cases[i][0];
        assert_int_equal(sdma_can_await(&ring, 1), cases[i][1]);
    }
}

static void a_long_copy_is_timed_from_its_first_batch_to_its_last(void **state)
{
    struct sdma_job job = {.kind = SDMA_COPY, .size = 33ULL * SDMA_PACKET_SPAN, .times_address = 0x4000};
    const uint32_t completion = 10;

    (void)state;
    new_ring(4);
    while (job.size > 0)
        assert_true(sdma_write_batch(&ring, &job));
    assert_int_equal(pointers.write, 4 * (33 * 7 + 3 * completion + 2 * 3));
    assert_memory_equal(words, ((uint32_t[]){0x20d, 0x4000, 0}), 12);
    assert_memory_equal(words + pointers.write / 4 - completion - 3, ((uint32_t[]){0x20d, 0x4020, 0}), 12);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_version_has_its_packets),
        cmocka_unit_test(own_packets_and_empty_jobs_complete),
        cmocka_unit_test(versions_follow_the_gfx_target),
        cmocka_unit_test(a_huge_copy_is_split_and_wraps_without_overtaking_the_engine),
        cmocka_unit_test(the_largest_batch_fits_an_idle_ring_at_every_offset),
        cmocka_unit_test(a_full_ring_is_left_alone),
        cmocka_unit_test(tickets_outgrow_the_fence),
        cmocka_unit_test(a_wait_ends_at_its_ticket_even_where_the_counter_wraps),
        cmocka_unit_test(an_engine_whose_polls_may_end_early_awaits_nothing),
        cmocka_unit_test(some_engines_get_64_words_at_least),
        cmocka_unit_test(the_host_data_path_is_flushed_before_the_work),
        cmocka_unit_test(a_long_copy_is_timed_from_its_first_batch_to_its_last),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
