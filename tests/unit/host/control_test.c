/* Isolation, fences, the cleaner and resets, as far as plain files show them. */
#include "tests/support/tree.h"

#include "common/base/scope.h"
#include "daemon/host/gpu/cleaner.h"
#include "daemon/host/gpu/fences.h"
#include "daemon/host/gpu/isolation.h"
#include "daemon/host/gpu/reset.h"
#include "daemon/host/holders/clients.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define A "0000:05:00.0"
#define ISOLATION TREE_PCI "/enforce_isolation", A
#define FENCES "sys/kernel/debug/dri/0/amdgpu_fence_info"

static struct gpu gpu;
static struct error error;

static void start(const char *isolation)
{
    tree_add_gpu(A, 90403, 0);
    tree_write(isolation, ISOLATION);
    tree_write("", TREE_PCI "/run_cleaner_shader", A);
    tree_write("0x000000b1", TREE_PCI "/fw_version/mec_fw_version", A);
    gpu = *tree_gpu();
}

static int isolate(uint32_t index, bool on)
{
    return isolation_set(tree_root, tree_root, &gpu, &(struct partition){.index = index}, on, &error);
}

static int wait_for_fences(uint32_t index, uint64_t timeout_ms)
{
    return fences_wait(tree_root, &gpu, &(struct partition){.index = index}, timeout_ms, &error);
}

static void assert_exits_well(pid_t child)
{
    int status;

    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void isolation_changes_one_value(void **state)
{
    (void)state;
    start("1 0 2 0");
    assert_int_equal(isolate(3, true), 1);
    assert_int_equal(isolate(3, true), 0);
    assert_int_equal(isolate(0, false), 1);
    assert_int_equal(isolate(2, false), 0);
    assert_string_equal(tree_read(ISOLATION), "0 0 2 1");
    assert_int_equal(isolation_get(tree_root, &gpu, &(struct partition){.index = 2}, &error), 0);
    assert_int_equal(isolation_get(tree_root, &gpu, &(struct partition){.index = 3}, &error), 1);
    assert_int_equal(isolate(4, true), -ESTALE);
    tree_write("0 x", ISOLATION);
    assert_int_equal(isolate(0, true), -EBADMSG);
    gpu.has_isolation = false;
    assert_int_equal(isolate(0, false), 0);
    assert_int_equal(isolate(0, true), -EOPNOTSUPP);
}

static void an_admin_s_isolation_mode_comes_back(void **state)
{
    (void)state;
    start("2 3");
    for (int round = 0; round < 2; round++) {
        assert_int_equal(isolate(0, true) + isolate(1, true), 2);
        assert_string_equal(tree_read(ISOLATION), "1 1");
        assert_int_equal(isolate(0, false) + isolate(1, false), 2);
        assert_string_equal(tree_read(ISOLATION), round ? "0 3" : "2 3");
        tree_write("0 3", ISOLATION);
    }
}

static void a_sleeping_gpu_is_woken_only_to_change_its_isolation(void **state)
{
    (void)state;
    start("0");
    tree_write("auto", TREE_PCI "/power/control", A);
    tree_write("suspended", TREE_PCI "/power/runtime_status", A);
    assert_int_equal(isolate(0, false), 0);
    assert_int_equal(isolate(0, true), -ENOENT);
    assert_string_equal(tree_read(ISOLATION), "0");
    tree_write("", "dev/dri/renderD128");
    assert_int_equal(isolate(0, true), 1);
}

static void a_secondary_kfd_context_has_gpus_and_queues_of_its_own(void **state)
{
    (void)state;
    tree_write("0", "sys/class/kfd/kfd/proc/40/vram_1");
    tree_write("0", "sys/class/kfd/kfd/proc/40/context_0/vram_1");
    tree_write("1", "sys/class/kfd/kfd/proc/40/context_0/queues/0/gpuid");
    tree_write("0", "sys/class/kfd/kfd/proc/40/context_1/vram_2");
    for (uint32_t id = 1; id <= 3; id++) {
        struct client_list list = {0};
        assert_int_equal(kfd_clients_read(tree_root, &(struct partition){.gpu_id = id}, &list), 0);
        assert_int_equal(list.count, id < 3);
        assert_int_equal(list.count > 0 && list.clients[0].queues, id == 1);
        client_list_free(&list);
    }
}

static void neighbours_do_not_undo_each_other(void **state)
{
    pid_t children[PARTITION_MAX];

    (void)state;
    start("0 0 0 0 0 0 0 0");
    for (uint32_t i = 0; i < PARTITION_MAX; i++) {
        children[i] = fork();
        if (children[i] != 0)
            continue;
        for (int round = 0; round <= 100; round++) {
            if (isolate(i, round % 2 == 0) != 1)
                _exit(1);
        }
        _exit(0);
    }
    for (uint32_t i = 0; i < PARTITION_MAX; i++)
        assert_exits_well(children[i]);
    assert_string_equal(tree_read(ISOLATION), "1 1 1 1 1 1 1 1");
}

/* Two dies with two SDMA engines each. One ring has those numbers, and the others are idle. */
static const char *fence_info(const char *ring, uint32_t signaled, uint32_t emitted)
{
    static const char *const rings[] = {"comp_0.1.0.0", "kiq_0.2.1.0", "comp_1.1.0.0", "sdma0.0",
                                        "sdma0.1",      "sdma0.2",     "sdma0.3",      "vcn_unified_0"};
    static char text[4096];

    text[0] = '\0';
    for (size_t i = 0; i < COUNT_OF(rings); i++) {
        bool chosen = strcmp(rings[i], ring) == 0;
        TEXT_APPEND(text,
                    "--- ring %zu (%s) ---\nLast signaled fence          0x%08x\nLast emitted                 0x%08x\n",
                    i, rings[i], chosen ? signaled : 5, chosen ? emitted : 5);
        if (rings[i][0] == 's')
            TEXT_APPEND(text, "Last signaled trailing fence 0x00000000\nLast emitted                 0x00000000\n");
    }
    return text;
}

static void a_partition_waits_for_its_own_rings_and_shared_ones(void **state)
{
    const struct {
        const char *ring;
        bool blocks[2];
    } cases[] = {{"comp_0.1.0.0", {true, false}}, {"comp_1.1.0.0", {false, true}}, {"sdma0.1", {true, false}},
                 {"sdma0.2", {false, true}},      {"vcn_unified_0", {true, true}}, {"kiq_0.2.1.0", {false, false}}};

    (void)state;
    start("0 0");
    assert_int_equal(wait_for_fences(0, 0), -ENOENT);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tree_write(fence_info(cases[i].ring, UINT32_MAX, 1), FENCES);
        for (uint32_t index = 0; index < 2; index++) {
            assert_int_equal(wait_for_fences(index, 0), cases[i].blocks[index] ? -ETIMEDOUT : 0);
            if (cases[i].blocks[index])
                assert_contains(error.text, cases[i].ring);
        }
    }
    tree_write("a format of the future", FENCES);
    assert_int_equal(wait_for_fences(0, 0), -EBADMSG);
}

/* The first reading comes from a pipe, so the second is surely the other one. */
static void later_work_is_not_waited_for(void **state)
{
    char path[PATH_MAX];

    (void)state;
    start("0");
    tree_write("", FENCES);
    TEXT_FORMAT(path, "%s/" FENCES, tree_root);
    assert_int_equal(unlink(path), 0);
    assert_int_equal(mkfifo(path, 0644), 0);
    pid_t driver = fork();
    if (driver == 0) {
        alarm(60);
        int pipe = open(path, O_WRONLY);
        tree_write(fence_info("sdma0.0", 7, 9), FENCES);
        _exit(dprintf(pipe, "%s", fence_info("sdma0.0", 6, 7)) < 0);
    }
    assert_int_equal(wait_for_fences(0, 60000), 0);
    assert_exits_well(driver);
}

static void a_write_that_succeeds_is_not_enough_to_clean(void **state)
{
    (void)state;
    start("0");
    assert_int_equal(cleaner_run(tree_root, &gpu, &gpu.partitions[0], &error), -ENOENT);
    assert_contains(error.text, "cannot watch for a reset");
    tree_write("0x00000095", TREE_PCI "/fw_version/mec_fw_version", A);
    assert_int_equal(cleaner_run(tree_root, tree_gpu(), &gpu.partitions[0], &error), -EOPNOTSUPP);
    assert_contains(error.text, "version 149");
    assert_string_equal(tree_read(TREE_PCI "/run_cleaner_shader", A), "");
}

/* Reads those records from `position` on, and lists the news as "KIND@BUS", with a "!" after a gap. */
static const char *news_in(const char *const *records, size_t count, uint64_t position)
{
    static const char *const kinds[] = {"none", "reset", "failed", "hive", "queue", "resumed"};
    static char list[256];
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends), 0);
    for (size_t i = 0; i < count; i++)
        assert_true(write(ends[1], records[i], strlen(records[i])) > 0);
    struct reset_log log = {ends[0], position};
    list[0] = '\0';
    for (struct reset_event news; reset_log_next(&log, &news);)
        TEXT_APPEND(list, "%s%s@%.2s ", news.missed ? "!" : "", kinds[news.kind], news.pci + strlen("0000:"));
    close(ends[0]);
    close(ends[1]);
    return list;
}

static void only_the_driver_s_word_is_a_reset(void **state)
{
    const char *const records[] = {
        "6,1,10,-;amdgpu 0000:01:00.0: amdgpu: GPU reset begin!\n",
        "14,2,11,-;amdgpu 0000:02:00.0: amdgpu: GPU reset(1) succeeded!\n",
        "3,3,12,-;amdgpu 0000:03:00.0: amdgpu:  in process : GPU reset(1) pid 7\n",
        "6,4,13,-;amdgpu 0000:05:00.0: amdgpu: GPU reset(1) succeeded!\n SUBSYSTEM=pci\n",
        "6,5,14,-;amdgpu 0000:26:00.0: GPU reset(2) failed with error -62\n",
        "6,6,15,-;amdgpu 0000:43:00.0: amdgpu: GPU reset end with ret = -22\n",
        "6,7,16,-;amdgpu 0000:44:00.0: [drm] device wedged, but no recovery needed\n",
        "3,8,17,-;amdgpu 0000:45:00.0: amdgpu: queue id 0x1 at pasid 0x8002 is reset\n",
        "3,9,18,-;amdgpu 0000:46:00.0: ring gfx_0.0.0 timeout, but soft recovered\n",
        "6,10,19,-;amdgpu 0000:47:00.0: amdgpu: SMU is resumed successfully!\n",
    };
    struct reset_log log;

    (void)state;
    assert_string_equal(news_in(records, COUNT_OF(records), 1),
                        "reset@05 failed@26 hive@43 queue@44 queue@45 queue@46 resumed@47 ");
    assert_string_equal(news_in(records, COUNT_OF(records), 9), "queue@46 resumed@47 ");
    assert_string_equal(news_in(records + 2, 2, 1), "!none@ reset@05 ");
    assert_int_equal(reset_log_open(tree_root, 0, &log, &error), -ENOENT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TREE_TEST(isolation_changes_one_value),
        TREE_TEST(an_admin_s_isolation_mode_comes_back),
        TREE_TEST(a_sleeping_gpu_is_woken_only_to_change_its_isolation),
        TREE_TEST(a_secondary_kfd_context_has_gpus_and_queues_of_its_own),
        TREE_TEST(neighbours_do_not_undo_each_other),
        TREE_TEST(a_partition_waits_for_its_own_rings_and_shared_ones),
        TREE_TEST(later_work_is_not_waited_for),
        TREE_TEST(a_write_that_succeeds_is_not_enough_to_clean),
        TREE_TEST(only_the_driver_s_word_is_a_reset),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
