/* Discovery on the trees recorded on real machines. */
#include "tests/support/tree.h"

#include "common/probe/topology.h"

#include <errno.h>
#include <string.h>

static void eight_mi300x_in_cpx_have_63_partitions(void **state)
{
    (void)state;
    tree_unpack("mi300x-cpx");
    const struct machine *machine = tree_machine();

    assert_int_equal(machine->gpu_count, 8);
    assert_int_equal(machine->kfd_major, 511);
    assert_string_equal(machine->gpus[0].pci, "0000:05:00.0");
    assert_string_equal(machine->gpus[7].pci, "0000:e5:00.0");
    for (uint32_t i = 0; i < 8; i++) {
        const struct gpu *gpu = &machine->gpus[i];
        assert_true(gpu->usable && gpu->partitioned && gpu->cleaner_works && gpu->has_isolation);
        assert_false(gpu->integrated || gpu->drives_display);
        assert_string_equal(gpu->name, "AMD Instinct MI300X");
        assert_string_equal(gpu->remark, "");
        assert_int_equal(gpu->xgmi_hive, UINT64_C(15188982192727901047));
        assert_int_equal(gpu->partition_count, i < 7 ? 8 : 7);
        assert_int_equal(gpu->node_count, 2 * gpu->partition_count);
        for (uint32_t j = 0; j < gpu->partition_count; j++) {
            assert_int_equal(gpu->partitions[j].index, j);
            assert_int_equal(gpu->partitions[j].render_minor, 128 + 8 * i + j);
            assert_int_equal(gpu->partitions[j].kfd_node, 2 + 8 * i + j);
        }
    }
}

static void eight_mi210_come_in_bus_order(void **state)
{
    const uint32_t render_minors[] = {130, 131, 129, 128, 134, 135, 133, 132};

    (void)state;
    tree_unpack("mi210");
    const struct machine *machine = tree_machine();

    assert_int_equal(machine->gpu_count, 8);
    for (uint32_t i = 0; i < 8; i++) {
        const struct gpu *gpu = &machine->gpus[i];
        assert_true(gpu->cleaner_works);
        assert_false(gpu->partitioned || gpu->partitionable);
        assert_int_equal(gpu->partition_count, 1);
        assert_int_equal(gpu->partitions[0].render_minor, render_minors[i]);
        assert_int_equal(gpu->partitions[0].kfd_node, render_minors[i] - 126);
    }
}

static void a_laptop_s_gpu_is_integrated(void **state)
{
    struct topology_node node;
    struct gpu_usage usage;
    uint64_t value = 0;

    (void)state;
    tree_unpack("phoenix");
    const struct gpu *gpu = tree_gpu();

    assert_true(gpu->usable && gpu->integrated && gpu->drives_display && gpu->has_isolation);
    assert_int_equal(gpu->gc_version, 110001);
    assert_int_equal(gpu->numa_node, -1);
    assert_int_equal(gpu->partitions[0].vram_bytes, UINT64_C(4) << 30);
    assert_false(gpu->cleaner_works);
    assert_contains(gpu->cleaner_remark, "Linux 6.18");
    gpu_usage_read(tree_root, gpu, true, &usage);
    assert_true(usage.vram_used_bytes > 0);

    assert_int_equal(topology_node_find(tree_root, 128, &node), 0);
    assert_int_equal(node.gpu_id, gpu->partitions[0].gpu_id);
    assert_int_equal(node.gfx_target_version, 110003);
    assert_int_equal(topology_vram_bytes(tree_root, &node), UINT64_C(31433977856));
    assert_int_equal(topology_value(&node, "capability"), 709075584);
    assert_int_equal(topology_property(&node.properties, "simd", &value), -ENOENT);
    assert_int_equal(topology_node_find(tree_root, 129, &node), -ENODEV);
}

static void a_radeon_without_kfd_says_so(void **state)
{
    (void)state;
    tree_unpack("rx7900xtx");
    const struct gpu *gpu = tree_gpu();

    assert_true(gpu->usable);
    assert_false(gpu->cleaner_works || gpu->has_isolation || gpu->integrated || gpu->kfd_hidden);
    assert_contains(gpu->remark, "KFD is missing");
    assert_int_equal(gpu->partitions[0].render_minor, 128);
    assert_int_equal(gpu->partitions[0].gpu_id, 0);
    assert_int_equal(tree_machine()->kfd_major, 0);
}

static void a_card_on_radeon_names_its_driver(void **state)
{
    (void)state;
    tree_unpack("hd7870");
    const struct gpu *gpu = tree_gpu();

    assert_false(gpu->usable);
    assert_int_equal(gpu->partition_count, 0);
    assert_string_equal(gpu->driver, "radeon");
    assert_contains(gpu->remark, "radeon");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TREE_TEST(eight_mi300x_in_cpx_have_63_partitions), TREE_TEST(eight_mi210_come_in_bus_order),
        TREE_TEST(a_laptop_s_gpu_is_integrated),           TREE_TEST(a_radeon_without_kfd_says_so),
        TREE_TEST(a_card_on_radeon_names_its_driver),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
