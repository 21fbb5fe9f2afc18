/* Discovery on generated trees, for what no recording shows. */
#include "tests/support/tree.h"

#include "common/base/scope.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define A "0000:05:00.0"
#define B "0000:26:00.0"

static void add_spare(unsigned number, unsigned card)
{
    tree_write("", "sys/devices/platform/amdgpu_xcp_%u/drm/card%u/uevent", number, card);
    tree_write("", "sys/devices/platform/amdgpu_xcp_%u/drm/renderD%u/uevent", number, 128 + card);
}

static void add_mi300(const char *pci, unsigned card, const char *mode)
{
    tree_add_gpu(pci, 90403, card);
    tree_write(mode, TREE_PCI "/current_compute_partition", pci);
    for (unsigned spare = card + 1; spare < card + 8; spare++)
        add_spare(spare, spare);
}

static void add_kfd_node(unsigned node, unsigned location_id, unsigned render_minor, const char *more)
{
    char text[256];

    TEXT_FORMAT(text, "%u", 7000 + node);
    tree_write(text, TREE_TOPOLOGY "/nodes/%u/gpu_id", node);
    TEXT_FORMAT(text, "location_id %u\ndomain 0\ndrm_render_minor %u\n%s", location_id, render_minor, more);
    tree_write(text, TREE_TOPOLOGY "/nodes/%u/properties", node);
}

static const char *minors(const struct gpu *gpu, bool render)
{
    static char text[128];

    text[0] = '\0';
    for (uint32_t i = 0; i < gpu->node_count; i++) {
        if (gpu->nodes[i].render == render)
            TEXT_APPEND(text, "%s%u", text[0] ? " " : "", gpu->nodes[i].minor);
    }
    return text;
}

static void addresses_are_taken_as_people_type_them(void **state)
{
    const char *const bad[] = {"",         "26",      "26:00",     "26:20.0", "26:00.8", "0000:126:00.0", "0:0:26:00.0",
                               "26:00.0 ", "-1:00.0", "../26:00.0"};
    char pci[PCI_ADDRESS_SIZE];

    (void)state;
    assert_int_equal(pci_address_parse("C3:00.0", pci), 0);
    assert_string_equal(pci, "0000:c3:00.0");
    assert_int_equal(pci_address_parse("10000:5:1F.7", pci), 0);
    assert_string_equal(pci, "10000:05:1f.7");
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(pci_address_parse(bad[i], pci), -EINVAL);
}

static void only_amd_gpus_are_listed_in_bus_order(void **state)
{
    static struct machine none;
    struct gpu gpu;
    struct error error;

    (void)state;
    assert_int_equal(machine_probe(tree_root, &none, &error), -ENOENT);
    assert_contains(error.text, tree_root);
    tree_add_device("0000:03:00.1", "0x040300", "0xab30");
    tree_add_device("0000:01:00.0", "0x030000", "0x2684");
    tree_write("0x10de", TREE_PCI "/vendor", "0000:01:00.0");
    assert_int_equal(tree_machine()->gpu_count, 0);

    tree_add_device("10000:01:00.0", "0x120000", "0x74a1");
    tree_add_device("c000:01:00.0", "0x038000", "0x740f");
    tree_bind("c000:01:00.0", "vfio-pci");
    tree_add_gpu(B, 110000, 0);
    const struct machine *machine = tree_machine();
    assert_int_equal(machine->gpu_count, 3);
    assert_string_equal(machine->gpus[0].pci, B);
    assert_contains(machine->gpus[1].remark, "vfio-pci");
    assert_contains(machine->gpus[2].remark, "no driver");
    assert_int_equal(gpu_probe(tree_root, "26:00.0", &gpu, &error), 0);
    assert_true(gpu.usable);
    assert_int_equal(gpu_probe(tree_root, "0000:03:00.1", &gpu, &error), -ENODEV);
}

static void spare_nodes_belong_to_the_gpu_made_before_them(void **state)
{
    (void)state;
    add_mi300(B, 0, "SPX");
    tree_add_gpu("0000:43:00.0", 110000, 8);
    add_mi300(A, 9, "DPX");
    add_kfd_node(1, 0x2600, 128, "");
    add_kfd_node(2, 0x500, 137, "");
    add_kfd_node(3, 0x501, 138, "");
    tree_write("0 1", TREE_PCI "/enforce_isolation", A);
    const struct gpu *gpus = tree_machine()->gpus;

    assert_string_equal(minors(&gpus[0], true), "137 138 139 140 141 142 143 144");
    assert_string_equal(minors(&gpus[1], true), "128 129 130 131 132 133 134 135");
    assert_string_equal(minors(&gpus[1], false), "0 1 2 3 4 5 6 7");
    assert_string_equal(minors(&gpus[2], true), "136");
    assert_int_equal(gpus[0].partition_count, 2);
    assert_true(!gpus[0].partitions[0].isolated && gpus[0].partitions[1].isolated);
    assert_int_equal(gpus[1].partition_count, 1);
    assert_false(gpus[1].partitioned);
    assert_contains(gpus[2].remark, "missing from KFD");
}

/* Minor 128 was still open when its GPU was bound again. */
static void a_rebound_gpu_s_nodes_may_straddle_another_s(void **state)
{
    (void)state;
    tree_add_gpu(A, 90403, 1);
    for (unsigned card = 2; card < 8; card++)
        add_spare(card, card);
    add_spare(16, 16);
    add_mi300(B, 8, "SPX");
    const struct gpu *gpus = tree_machine()->gpus;

    assert_string_equal(minors(&gpus[0], true), "129 130 131 132 133 134 135 144");
    assert_string_equal(minors(&gpus[1], true), "136 137 138 139 140 141 142 143");
}

static void function_bits_are_an_index_only_on_a_partitionable_gpu(void **state)
{
    (void)state;
    tree_add_gpu("0000:05:02.0", 100300, 0);
    tree_add_gpu("0000:05:02.1", 100300, 1);
    add_kfd_node(1, 0x510, 128, "");
    add_kfd_node(2, 0x511, 129, "");
    const struct gpu *gpus = tree_machine()->gpus;

    for (uint32_t i = 0; i < 2; i++) {
        assert_int_equal(gpus[i].partition_count, 1);
        assert_int_equal(gpus[i].partitions[0].index, 0);
        assert_int_equal(gpus[i].partitions[0].gpu_id, 7001 + i);
    }
}

static void a_partition_that_kfd_lacks_leaves_a_gap(void **state)
{
    (void)state;
    add_mi300(A, 0, "QPX");
    add_kfd_node(1, 0x500, 128, "");
    add_kfd_node(2, 0x503, 131, "");
    const struct gpu *gpu = tree_gpu();

    assert_int_equal(gpu->partition_count, 2);
    assert_int_equal(gpu->partitions[1].index, 3);
    assert_int_equal(gpu->partitions[1].render_minor, 131);
}

static void an_unreadable_topology_is_said_and_the_mode_gives_the_partitions(void **state)
{
    char path[PATH_MAX];

    (void)state;
    add_mi300(A, 0, "DPX");
    tree_write("2048", TREE_PCI "/mem_info_vram_total", A);
    add_kfd_node(1, 0x500, 128, "");
    add_kfd_node(2, 0x501, 129, "");
    TEXT_FORMAT(path, "%s/" TREE_TOPOLOGY "/nodes/2/properties", tree_root);
    assert_int_equal(chmod(path, 0) | chmod(tree_root, 0755), 0);
    /* File modes do not stop root. */
    setfsuid(65534);
    const struct gpu *gpu = tree_gpu();
    setfsuid(geteuid());

    assert_true(gpu->kfd_hidden);
    assert_contains(gpu->remark, "unreadable");
    assert_int_equal(gpu->partition_count, 2);
    assert_int_equal(gpu->partitions[1].render_minor, 129);
    assert_int_equal(gpu->partitions[1].gpu_id, 0);
    assert_int_equal(gpu->partitions[1].vram_bytes, 1024);
}

/* A pipe in place of a node's file holds the scan, after it has listed the nodes, while the topology changes. */
static void a_change_during_the_scan_means_scanning_again(void **state)
{
    char path[PATH_MAX];
    int status;

    (void)state;
    add_mi300(A, 0, "DPX");
    add_kfd_node(1, 0x500, 128, "");
    tree_write("1", TREE_TOPOLOGY "/generation_id");
    TEXT_FORMAT(path, "%s/" TREE_TOPOLOGY "/nodes/1/gpu_id", tree_root);
    assert_int_equal(unlink(path), 0);
    assert_int_equal(mkfifo(path, 0644), 0);
    pid_t driver = fork();
    if (driver == 0) {
        alarm(60);
        int pipe = open(path, O_WRONLY);
        add_kfd_node(1, 0x500, 128, "");
        add_kfd_node(2, 0x501, 129, "");
        tree_write("2", TREE_TOPOLOGY "/generation_id");
        _exit(write(pipe, "7001", 4) != 4);
    }
    assert_int_equal(tree_gpu()->partition_count, 2);
    assert_int_equal(waitpid(driver, &status, 0), driver);
    assert_int_equal(status, 0);
}

static void the_cleaner_needs_the_file_and_the_firmware(void **state)
{
    (void)state;
    tree_add_gpu(A, 90403, 0);
    tree_write("0x00000099", TREE_PCI "/fw_version/mec_fw_version", A);
    assert_false(tree_gpu()->cleaner_works);
    assert_contains(tree_gpu()->cleaner_remark, "Linux 6.12");
    tree_write("", TREE_PCI "/run_cleaner_shader", A);
    assert_true(tree_gpu()->cleaner_works);
    tree_write("0x00000098", TREE_PCI "/fw_version/mec_fw_version", A);
    assert_false(tree_gpu()->cleaner_works);
    assert_string_equal(tree_gpu()->cleaner_remark, "its MEC firmware is version 152 and the cleaner needs 153");
    tree_remove(TREE_PCI "/fw_version", A);
    assert_false(tree_gpu()->cleaner_works);
    assert_contains(tree_gpu()->cleaner_remark, "unknown");
}

static void the_file_alone_proves_a_cleaner_only_on_rdna(void **state)
{
    const struct {
        uint32_t gc_version;
        bool on_old_driver;
        bool on_new_driver;
    } chips[] = {{0, false, false},     {90001, false, true}, {90401, false, false},
                 {90500, false, false}, {90402, true, true},  {110000, true, true}};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(chips); i++) {
        tree_add_gpu(A, chips[i].gc_version, 0);
        tree_write("", TREE_PCI "/run_cleaner_shader", A);
        tree_write("0x000000a7", TREE_PCI "/fw_version/me_fw_version", A);
        tree_write("0x000000c4", TREE_PCI "/fw_version/pfp_fw_version", A);
        tree_write("0x000001da", TREE_PCI "/fw_version/mec_fw_version", A);
        tree_write("N", "sys/module/amdgpu/parameters/enforce_isolation");
        assert_int_equal(tree_gpu()->cleaner_works, chips[i].on_old_driver);
        tree_write("-1", "sys/module/amdgpu/parameters/enforce_isolation");
        assert_int_equal(tree_gpu()->cleaner_works, chips[i].on_new_driver);
        tree_remove("sys");
    }
}

static void the_cleaner_needs_a_kernel_compute_ring(void **state)
{
    const struct {
        uint32_t gc_version;
        const char *parameter, *value;
        bool works;
    } cases[] = {{90403, "user_queue", "-1", true},   {90403, "user_queue", "2", false},
                 {90403, "num_kcq", "0", false},      {100300, "user_queue", "2", true},
                 {110000, "user_queue", "1", true},   {110000, "user_queue", "2", false},
                 {120100, "user_queue", "-1", false}, {120100, "user_queue", "0", true}};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tree_add_gpu(A, cases[i].gc_version, 0);
        tree_write("", TREE_PCI "/run_cleaner_shader", A);
        tree_write("0x000000b1", TREE_PCI "/fw_version/mec_fw_version", A);
        tree_write(cases[i].value, "sys/module/amdgpu/parameters/%s", cases[i].parameter);
        assert_int_equal(tree_gpu()->cleaner_works, cases[i].works);
        assert_contains(tree_gpu()->cleaner_remark, cases[i].works ? "" : cases[i].parameter);
        tree_remove("sys");
    }
}

static void gc_11_7_is_integrated(void **state)
{
    (void)state;
    tree_add_gpu(A, 110701, 0);
    assert_true(tree_gpu()->integrated);
}

static void boot_vga_counts_until_the_connectors_are_known(void **state)
{
    (void)state;
    tree_add_gpu(A, 110000, 0);
    assert_false(tree_gpu()->drives_display);
    tree_write("1", TREE_PCI "/boot_vga", A);
    assert_true(tree_gpu()->drives_display);
    tree_write("unknown", TREE_PCI "/drm/card0/card0-Writeback-1/status", A);
    tree_write("unknown", TREE_PCI "/drm/card0/card0-DP-1/status", A);
    assert_true(tree_gpu()->drives_display);
    tree_write("disconnected", TREE_PCI "/drm/card0/card0-DP-1/status", A);
    assert_false(tree_gpu()->drives_display);

    tree_write("0", TREE_PCI "/boot_vga", A);
    tree_write("enabled", TREE_PCI "/drm/card0/card0-DP-1/enabled", A);
    assert_true(tree_gpu()->drives_display);
}

static void a_virtual_function_s_screen_is_no_display(void **state)
{
    (void)state;
    tree_add_gpu(A, 100300, 0);
    tree_write("0x038000", TREE_PCI "/class", A);
    tree_write("0", TREE_PCI "/boot_vga", A);
    tree_write("connected", TREE_PCI "/drm/card0/card0-Virtual-1/status", A);
    tree_write("disabled", TREE_PCI "/drm/card0/card0-Virtual-1/enabled", A);
    assert_false(tree_gpu()->drives_display);
    tree_write("enabled", TREE_PCI "/drm/card0/card0-Virtual-1/enabled", A);
    tree_write("1", TREE_PCI "/boot_vga", A);
    assert_false(tree_gpu()->drives_display);
}

static void the_name_comes_from_the_best_source(void **state)
{
    (void)state;
    tree_add_gpu(A, 110000, 0);
    tree_write("0xc8", TREE_PCI "/revision", A);
    assert_string_equal(tree_gpu()->name, "AMD GPU 1002:1234");
    tree_write("1001  Other\n\t1234  Wrong\n1002  AMD\n# note\n\t1234  Chip [Radeon One]", "usr/share/misc/pci.ids");
    assert_string_equal(tree_gpu()->name, "AMD Radeon One");
    tree_write("1234,\tC7,\tAMD Wrong\n1234,\tC8,\tAMD Radeon Two", "usr/share/libdrm/amdgpu.ids");
    assert_string_equal(tree_gpu()->name, "AMD Radeon Two");
    tree_write("\xff\xff", TREE_PCI "/product_name", A);
    assert_string_equal(tree_gpu()->name, "AMD Radeon Two");
    tree_write("AMD Three \033[2J", TREE_PCI "/product_name", A);
    assert_string_equal(tree_gpu()->name, "AMD Three");
}

static void a_sleeping_gpu_s_sensors_are_left_alone(void **state)
{
    struct gpu_usage usage;

    (void)state;
    tree_add_gpu(A, 110000, 0);
    tree_write("4096", TREE_PCI "/mem_info_vram_used", A);
    tree_write("37", TREE_PCI "/gpu_busy_percent", A);
    tree_write("high", TREE_PCI "/power_dpm_force_performance_level", A);
    tree_write("auto", TREE_PCI "/power/control", A);
    gpu_usage_read(tree_root, tree_gpu(), false, &usage);
    assert_int_equal(usage.busy_percent, -1);
    gpu_usage_read(tree_root, tree_gpu(), true, &usage);
    assert_int_equal(usage.busy_percent, 37);
    assert_string_equal(usage.power_level, "high");
    tree_write("suspended", TREE_PCI "/power/runtime_status", A);
    gpu_usage_read(tree_root, tree_gpu(), true, &usage);
    assert_true(usage.asleep);
    assert_int_equal(usage.vram_used_bytes, 4096);
    assert_int_equal(usage.busy_percent, -1);
    assert_string_equal(usage.power_level, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_are_taken_as_people_type_them),
        TREE_TEST(only_amd_gpus_are_listed_in_bus_order),
        TREE_TEST(spare_nodes_belong_to_the_gpu_made_before_them),
        TREE_TEST(a_rebound_gpu_s_nodes_may_straddle_another_s),
        TREE_TEST(function_bits_are_an_index_only_on_a_partitionable_gpu),
        TREE_TEST(a_partition_that_kfd_lacks_leaves_a_gap),
        TREE_TEST(an_unreadable_topology_is_said_and_the_mode_gives_the_partitions),
        TREE_TEST(a_change_during_the_scan_means_scanning_again),
        TREE_TEST(the_cleaner_needs_the_file_and_the_firmware),
        TREE_TEST(the_file_alone_proves_a_cleaner_only_on_rdna),
        TREE_TEST(the_cleaner_needs_a_kernel_compute_ring),
        TREE_TEST(gc_11_7_is_integrated),
        TREE_TEST(boot_vga_counts_until_the_connectors_are_known),
        TREE_TEST(a_virtual_function_s_screen_is_no_display),
        TREE_TEST(the_name_comes_from_the_best_source),
        TREE_TEST(a_sleeping_gpu_s_sensors_are_left_alone),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
