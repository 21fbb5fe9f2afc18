/* AQL queues without a GPU: the driver's sizes, the ring, and the watchdog. */
#include "common/base/scope.h"
#include "daemon/worker/kfd/scratch.h"
#include "daemon/worker/relay/watchdog.h"
#include "tests/support/tree.h"

#include <string.h>

enum {
    POINTERS = 0x10000,
    ARGUMENTS = 0x200000,
    SLOTS = AQL_RING_MIN / AQL_PACKET_SIZE,
};

static struct error error;

static void assert_sizes(const struct topology_node *node, uint32_t stack, uint32_t context, uint64_t total)
{
    struct compute_shape shape;

    if (getpagesize() != 4096)
        skip();
    assert_int_equal(compute_shape_read(&shape, node, &error), 0);
    assert_int_equal(shape.control_stack_size, stack);
    assert_int_equal(shape.context_size, context);
    assert_int_equal(shape.save_area_size, total);
}

static struct topology_node node_of(uint32_t version, uint32_t simds, uint32_t arrays, uint32_t xccs, uint32_t lds_kib)
{
    struct topology_node node = {.gfx_target_version = version, .simd_count = simds};

    TEXT_FORMAT(node.properties.text,
                "simd_per_cu %d\nsimd_arrays_per_engine %d\narray_count %u\nnum_xcc %u\nlds_size_in_kb %u\n"
                "max_waves_per_simd 8\n",
                version < 100000 || version == 120500 ? 4 : 2, version < 100000 ? 1 : 2, arrays, xccs, lds_kib);
    return node;
}

/* The figures were worked out from kfd_queue_ctx_save_restore_size() in Linux 7.3; gfx950 saves all of its LDS. */
static void save_areas_have_the_driver_s_sizes(void **state)
{
    static const uint32_t gpus[][8] = {
        {90012, 32, 1, 1, 64, 4096, 2789376, 2801664},          {90402, 1216, 32, 8, 64, 12288, 23203840, 186019840},
        {90402, 304, 4, 2, 64, 12288, 23203840, 46473216}, /* so few engines that they limit the waves */
        {90500, 1024, 32, 8, 160, 12288, 22687744, 181829632},  {100100, 80, 4, 1, 64, 16384, 13942784, 13983744},
        {100300, 160, 8, 1, 64, 0x7000, 27881472, 27963392},    {110000, 192, 12, 1, 64, 40960, 46047232, 46145536},
        {120500, 1024, 32, 8, 320, 28672, 29388800, 235634688}, {120001, 128, 8, 1, 64, 28672, 30699520, 30765056},
    };
    struct topology_node node;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(gpus); i++) {
        node = node_of(gpus[i][0], gpus[i][1], gpus[i][2], gpus[i][3], gpus[i][4]);
        assert_sizes(&node, gpus[i][5], gpus[i][6], gpus[i][7]);
    }
    TEXT_APPEND(node.properties.text, "cwsr_size 40960\nctl_stack_size 8192\n");
    assert_sizes(&node, 8192, 40960, 40960 + 65536);
}

static void a_gfx1151_driver_that_shows_no_size_is_suspected(void **state)
{
    struct topology_node node = node_of(110501, 80, 4, 1, 64);
    struct compute_shape shape;
    struct error error;

    (void)state;
    assert_int_equal(compute_shape_read(&shape, &node, &error), 0);
    assert_true(shape.driver_may_differ);
    TEXT_APPEND(node.properties.text, "cwsr_size 40960\n");
    assert_int_equal(compute_shape_read(&shape, &node, &error), 0);
    assert_false(shape.driver_may_differ);
}

static void assert_recording(const char *name, uint32_t stack, uint32_t context, uint64_t total)
{
    struct topology_node node;

    tree_unpack(name);
    assert_int_equal(topology_node_find(tree_root, 128, &node), 0);
    assert_sizes(&node, stack, context, total);
}

static void recorded_mi210(void **state)
{
    (void)state;
    assert_recording("mi210", 36864, 63508480, 63639552);
}

static void recorded_mi300x_partition(void **state)
{
    (void)state;
    assert_recording("mi300x-cpx", 12288, 23203840, 23252992);
}

static void recorded_phoenix(void **state)
{
    (void)state;
    assert_recording("phoenix", 8192, 4186112, 4198400);
}

static void only_an_xgmi_link_to_a_cpu_counts(void **state)
{
    struct topology_node node;
    char link[64];

    (void)state;
    tree_unpack("mi300x-cpx");
    assert_int_equal(topology_node_find(tree_root, 128, &node), 0);
    assert_false(kfd_has_xgmi_to_cpu(tree_root, node.index));
    for (uint32_t to = 0; to <= node.index; to += node.index) {
        TEXT_FORMAT(link, "type 11\nnode_to %u\n", to);
        tree_write(link, TREE_TOPOLOGY "/nodes/%u/io_links/0/properties", node.index);
        assert_int_equal(kfd_has_xgmi_to_cpu(tree_root, node.index), to == 0);
    }
}

static void other_gpus_are_refused(void **state)
{
    struct topology_node old = node_of(80003, 240, 4, 1, 64);
    struct topology_node empty = {.gfx_target_version = 110000};
    struct compute_shape shape;

    (void)state;
    assert_int_equal(compute_shape_read(&shape, &old, &error), -EOPNOTSUPP);
    assert_contains(error.text, "not gfx803");
    assert_int_equal(compute_shape_read(&shape, &empty, &error), -EOPNOTSUPP);
    assert_int_equal(shape.xccs, 0);
}

static uint32_t slots[SLOTS][16];
static uint8_t arguments[AQL_ARGUMENTS_SIZE];
static struct aql_pointers pointers;
static struct queue queue;
static struct aql_ring *const ring = &queue.aql;
static struct aql_kernel kernel;
static struct aql_launch launch;

static int new_ring(void **state)
{
    (void)state;
    memset(&pointers, 0, sizeof(pointers));
    memset(arguments, 0xff, sizeof(arguments));
    *ring = (struct aql_ring){.packets = (uint8_t *)slots,
                              .size = sizeof(slots),
                              .gfx_target_version = 110000,
                              .pointers = &pointers,
                              .pointers_address = POINTERS,
                              .arguments = arguments,
                              .arguments_address = ARGUMENTS};
    aql_prepare(ring);
    kernel = (struct aql_kernel){.descriptor_address = 0x500000040,
                                 .lds_size = 256,
                                 .lds_max = 65536,
                                 .own_size = 4,
                                 .padded_size = 8,
                                 .all_size = 16,
                                 .workgroup_max = 256};
    memset(kernel.hidden, 0xff, sizeof(kernel.hidden));
    launch = (struct aql_launch){
        .grid = {1000, 6, 1}, .workgroup = {64, 2, 1}, .dynamic_lds = 16, .arguments = "abcdefgh", .arguments_size = 8};
    return 0;
}

static void packets_have_the_expected_words(void **state)
{
    const uint32_t jump[16] = {0x11500, 0xc0023f00, POINTERS + 320, 0, 0x800008, 10};
    const uint32_t commands[8] = {0xc0065800, 0, 0xffffffff, 0xffffff, 0, 0, 10, 0xc3b1};
    const uint32_t dispatch[16] = {0x21502, 0x20040, 1, 1000,          6, 1, 0, 272, 0x40, 5, ARGUMENTS,
                                   0,       0,       0, POINTERS + 256};

    (void)state;
    kernel.hidden[AQL_BLOCK_COUNT] = 8;
    kernel.hidden[AQL_REMAINDER] = 12;
    assert_true(aql_write_forget_code(ring) && aql_write_launch(ring, &kernel, &launch));
    assert_memory_equal(slots[0], jump, sizeof(jump));
    assert_memory_equal(pointers.cache_commands, commands, sizeof(commands));
    assert_memory_equal(slots[1], dispatch, sizeof(dispatch));
    assert_memory_equal(arguments, "abcd\0\0\0\0\17\0\0\0\50\0\0\0\377", 17);
    assert_int_equal(slots[2][0], 1);
    assert_int_equal(aql_doorbell_value(ring), 1);
    assert_int_equal(ring->submitted, 1);
}

/* At the offsets of scratch_max_use_index and alt_scratch_max_use_index in amd_queue_v2_t. */
static void every_packet_may_use_scratch(void **state)
{
    const uint64_t expected[9] = {UINT64_MAX, POINTERS + offsetof(struct aql_pointers, inactive), UINT64_MAX};

    (void)state;
    assert_memory_equal((char *)&pointers + 184, expected, sizeof(expected));
}

static void gfx1250_has_other_caches_to_flush(void **state)
{
    (void)state;
    ring->gfx_target_version = 120500;
    aql_prepare(ring);
    assert_int_equal(pointers.cache_commands[7], 0xc1a1);
}

static void a_full_ring_takes_nothing(void **state)
{
    (void)state;
    while (aql_write_packets(ring, NULL, 0))
        continue;
    assert_int_equal(ring->submitted, SLOTS - 1);
    assert_false(aql_write_launch(ring, &kernel, &launch) || aql_write_forget_code(ring));
    pointers.read = 2;
    assert_true(aql_write_packets(ring, NULL, 0) && aql_write_launch(ring, &kernel, &launch));
    assert_int_equal(slots[0][0] & 0xff, 2);
}

static void arguments_stay_until_their_kernel_is_done(void **state)
{
    (void)state;
    kernel.all_size = AQL_CHUNK_SIZE / 3;
    while (aql_write_launch(ring, &kernel, &launch))
        pointers.read = pointers.write;
    assert_int_equal(ring->submitted, 2 * AQL_CHUNKS);
    pointers.signal.value = -1;
    assert_false(aql_write_launch(ring, &kernel, &launch));
    pointers.signal.value = -2;
    assert_true(aql_write_launch(ring, &kernel, &launch));
    assert_int_equal(slots[ring->submitted - 1][10], ARGUMENTS);
}

static void launch_refused(const char *words)
{
    assert_int_equal(aql_check_launch(&kernel, &launch, error.text, sizeof(error.text)), -EINVAL);
    assert_contains(error.text, words);
    new_ring(NULL);
}

static void wrong_launches_are_refused(void **state)
{
    (void)state;
    assert_int_equal(aql_check_launch(&kernel, &launch, error.text, sizeof(error.text)), 0);
    launch.workgroup[2] = 0;
    launch_refused("at least one work-item in z");
    launch.workgroup[2] = 1U << 25;
    launch_refused("at most 256");
    launch.workgroup[2] = 3;
    launch_refused("not 384");
    launch.dynamic_lds = UINT32_MAX;
    launch_refused("do not fit");
    launch.arguments_size = 9;
    launch_refused("takes 4 bytes");
    kernel.required_workgroup[1] = 4;
    launch_refused("workgroups of 4 in y");
    kernel.whole_workgroups = true;
    launch_refused("no multiple of 64");
}

static struct watchdog watchdog;
static struct progress progress;

/* The next timeout, or the error. */
static int look(uint64_t now_ms)
{
    int timeout_ms = -1;
    int r = watchdog_check(&watchdog, &progress, &queue, now_ms, &timeout_ms, &error);

    return r < 0 ? r : timeout_ms;
}

static void start_work(void)
{
    uint64_t wakes;

    assert_true(aql_write_launch(ring, &kernel, &launch));
    watchdog_doorbell_rung(&watchdog, &progress);
    watchdog_doorbell_rung(&watchdog, &progress);
    assert_int_equal(read(watchdog.wake_fd, &wakes, sizeof(wakes)), sizeof(wakes));
    assert_int_equal(wakes, 1);
}

static void the_watchdog_sleeps_when_idle_and_finds_a_hang(void **state)
{
    (void)state;
    assert_int_equal(watchdog_open(&watchdog, &error), 0);
    assert_int_equal(look(0), -1);
    start_work();
    assert_int_equal(look(100000), 1000);
    assert_int_equal(look(129999), 1000);
    pointers.read = 1;
    pointers.signal.value = -1;
    assert_int_equal(look(131000), 1000);
    assert_int_equal(look(132000), -1);

    /* The firmware moves past a packet while its kernel still runs. */
    start_work();
    assert_int_equal(look(500000), 1000);
    pointers.read = 2;
    assert_int_equal(look(501000), 1000);
    assert_int_equal(look(530999), 1000);
    assert_int_equal(look(531000), -EDEADLK);
    assert_contains(error.text, "no progress for 30000 ms, with its read pointer at 2 and ticket 1 done");
    watchdog.limit_ms = UINT64_MAX;
    assert_int_equal(look(999000), -1);
    close(watchdog.wake_fd);
}

/* A whole MI300X and an RX 7900 XTX, which are larger than the emulator's. */
static void scratch_fits_the_budget_and_the_hardware_s_fields(void **state)
{
    struct topology_node nodes[] = {node_of(90402, 1216, 32, 8, 64), node_of(110000, 192, 12, 1, 64)};
    static const uint32_t all_slots[] = {320, 512}, least_slots[] = {16, 32};
    struct compute_shape shape;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(nodes); i++) {
        TEXT_APPEND(nodes[i].properties.text, "max_slots_scratch_cu 32\n");
        assert_int_equal(compute_shape_read(&shape, &nodes[i], &error), 0);
        assert_int_equal(scratch_plan(&shape, 1, UINT64_MAX).waves_per_engine, all_slots[i]);
        assert_int_equal(scratch_plan(&shape, 1, 0).waves_per_engine, least_slots[i]);
        assert_in_range(scratch_plan(&shape, 1 << 18, 1 << 29).size, 1 << 28, 1 << 29);

        struct scratch_layout largest = scratch_plan(&shape, SCRATCH_WAVE_MAX, UINT64_MAX);
        struct aql_pointers given = {0};
        scratch_install(&given, &shape, &largest, 0);
        assert_int_equal((uint64_t)given.scratch_descriptor[2] * shape.xccs, largest.size);
        assert_int_equal(given.scratch_ring >> 12, i == 0 ? 8191 : 32764);
    }
}

static void scratch_has_no_more_waves_than_the_gpu_has_slots(void **state)
{
    /* The target, SIMDs, arrays and XCCs; then the waves in COMPUTE_TMPRING_SIZE, and the slots in the memory. */
    static const uint32_t gpus[][6] = {
        {90402, 152, 4, 1, 1216, 1280}, {90402, 1216, 32, 8, 1280, 10240}, {90010, 440, 8, 1, 3520, 3584},
        {90010, 416, 8, 1, 3328, 3328}, {100300, 116, 8, 1, 1856, 1920},   {110000, 160, 12, 1, 448, 2688},
    };
    struct compute_shape shape;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(gpus); i++) {
        struct topology_node node = node_of(gpus[i][0], gpus[i][1], gpus[i][2], gpus[i][3], 64);
        struct aql_pointers given = {0};

        TEXT_APPEND(node.properties.text, "max_slots_scratch_cu 32\n");
        assert_int_equal(compute_shape_read(&shape, &node, &error), 0);
        struct scratch_layout layout = scratch_plan(&shape, 1024, UINT64_MAX);
        scratch_install(&given, &shape, &layout, 0);
        assert_int_equal(given.scratch_ring & 0xfff, gpus[i][4]);
        assert_int_equal(layout.size, 1024 * gpus[i][5]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_gfx1151_driver_that_shows_no_size_is_suspected),
        cmocka_unit_test(save_areas_have_the_driver_s_sizes),
        TREE_TEST(recorded_mi210),
        TREE_TEST(recorded_mi300x_partition),
        TREE_TEST(recorded_phoenix),
        TREE_TEST(only_an_xgmi_link_to_a_cpu_counts),
        cmocka_unit_test(other_gpus_are_refused),
        cmocka_unit_test(scratch_fits_the_budget_and_the_hardware_s_fields),
        cmocka_unit_test(scratch_has_no_more_waves_than_the_gpu_has_slots),
        cmocka_unit_test_setup(packets_have_the_expected_words, new_ring),
        cmocka_unit_test_setup(every_packet_may_use_scratch, new_ring),
        cmocka_unit_test_setup(gfx1250_has_other_caches_to_flush, new_ring),
        cmocka_unit_test_setup(a_full_ring_takes_nothing, new_ring),
        cmocka_unit_test_setup(arguments_stay_until_their_kernel_is_done, new_ring),
        cmocka_unit_test_setup(wrong_launches_are_refused, new_ring),
        cmocka_unit_test_setup(the_watchdog_sleeps_when_idle_and_finds_a_hang, new_ring),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
