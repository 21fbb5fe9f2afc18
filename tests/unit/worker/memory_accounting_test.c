/* Several workers' accounting on one usage table, with the daemon's memory records beside them. */
#include "daemon/worker/server/accounting.h"

#include "common/base/scope.h"
#include "daemon/host/holders/memory_records.h"

#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

enum {
    ALICE = 1,
    BOB,
    WORKERS = 16,
    GPU_ID = 77,
    PAGE = 4096,
    SDMA_QUEUES = 12,
};

#define GIB (UINT64_C(1) << 30)

static struct worker {
    struct accounting accounting;
    int record;
} workers[WORKERS];
static size_t worker_count;
static char directory[32];
static struct kfd kfd;
static struct kfd_gpu *const gpu = &kfd.gpus[0];
static struct error error;

static int start(void **state)
{
    (void)state;
    kfd.gpu_count = 1;
    *gpu = (struct kfd_gpu){.kfd = &kfd, .id = GPU_ID, .vram_bytes = 16 * GIB, .sdma_queues = SDMA_QUEUES};
    TEXT_FORMAT(directory, "/tmp/gpuvalet-usage-XXXXXX");
    return mkdtemp(directory) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *place)
{
    (void)file;
    (void)type;
    (void)place;
    return remove(path);
}

static int stop(void **state)
{
    (void)state;
    while (worker_count > 0) {
        struct worker *worker = &workers[--worker_count];
        (void)fclose(worker->accounting.watched);
        close(worker->accounting.watch_fd);
        scope_close(&worker->record);
    }
    return nftw(directory, remove_entry, 4, FTW_DEPTH);
}

/* With `gpu_id` 0 it has a GPU to itself. */
static struct worker *lease(uint64_t user, uint32_t gpu_id)
{
    struct worker *worker = &workers[worker_count++];
    struct memory_record_label label = {.lease = worker_count, .tenant = user};
    int table = -1;

    worker->record = memory_record_new(directory, &label, user, gpu_id, &table);
    assert_true(worker->record >= 0);
    assert_int_equal(accounting_open(&worker->accounting, &kfd, &(struct worker_start){0}, &error), 0);
    assert_int_equal(usage_view_open(&worker->accounting.usage_view, table, label.row, &error), 0);
    worker->accounting.quota = (struct quota){.queues = 8, .host_pool = 8 * GIB, .shared = gpu_id != 0};
    return worker;
}

static bool take(struct worker *worker, enum memory_kind kind, uint64_t size)
{
    int r = accounting_reserve(&worker->accounting, gpu, kind, size, 1, &error);

    if (r == 0)
        accounting_add_import(&worker->accounting, &(struct memory){.gpu = gpu, .kind = kind, .size = size});
    else
        assert_int_equal(r, -EDQUOT);
    accounting_publish(&worker->accounting);
    return r == 0;
}

static uint64_t take_all(struct worker *worker, enum memory_kind kind)
{
    uint64_t taken = 0;

    for (uint64_t size = 16 * GIB; size >= PAGE; size /= 2)
        taken += take(worker, kind, size) ? size : 0;
    return taken;
}

static uint64_t take_all_queues(struct worker *worker, enum resource engine)
{
    uint64_t count = 0;

    while (accounting_reserve_queue(&worker->accounting, gpu, engine, count, &error) == 0)
        count++;
    return count;
}

static void a_second_lease_gets_its_user_nothing_more(void **state)
{
    struct worker *first = lease(ALICE, GPU_ID), *second = lease(ALICE, GPU_ID), *neighbour = lease(BOB, GPU_ID);

    (void)state;
    assert_int_equal(take_all(first, MEMORY_VRAM), 15 * GIB / 2);
    assert_int_equal(take_all(first, MEMORY_GTT), 4 * GIB);
    assert_int_equal(take_all_queues(first, RESOURCE_SDMA_QUEUES), 4);
    assert_int_equal(take_all_queues(first, RESOURCE_AQL_QUEUES), 8);
    assert_int_equal(take_all(second, MEMORY_VRAM) + take_all(second, MEMORY_HOST), 0);
    assert_int_equal(take_all_queues(second, RESOURCE_SDMA_QUEUES) + take_all_queues(second, RESOURCE_AQL_QUEUES), 0);
    assert_int_equal(take_all(neighbour, MEMORY_VRAM), 15 * GIB / 4);
    assert_int_equal(take_all(neighbour, MEMORY_GTT), 2 * GIB);
    assert_int_equal(take_all_queues(neighbour, RESOURCE_SDMA_QUEUES), 3);
    assert_int_equal(take_all_queues(neighbour, RESOURCE_AQL_QUEUES), 8);
}

static void twelve_greedy_users_each_get_memory_and_leave_an_sdma_queue(void **state)
{
    uint64_t queues = 0;

    (void)state;
    for (uint64_t user = 1; user <= 12; user++) {
        struct worker *worker = lease(user, GPU_ID);
        assert_int_equal(take_all(worker, MEMORY_VRAM), 15 * GIB >> user);
        assert_int_equal(take_all(worker, MEMORY_GTT), 8 * GIB >> user);
        queues += take_all_queues(worker, RESOURCE_SDMA_QUEUES);
    }
    assert_int_equal(queues, SDMA_QUEUES - 1);
}

static void a_gpu_of_one_s_own_is_whole_but_gtt_is_the_host_s(void **state)
{
    struct worker *first = lease(ALICE, 0), *second = lease(ALICE, 0), *shared = lease(ALICE, GPU_ID);

    (void)state;
    assert_int_equal(take_all(first, MEMORY_VRAM) + take_all(second, MEMORY_VRAM), 32 * GIB);
    assert_int_equal(take_all(shared, MEMORY_VRAM), 15 * GIB / 2);
    assert_int_equal(take_all_queues(first, RESOURCE_SDMA_QUEUES) + take_all_queues(second, RESOURCE_SDMA_QUEUES), 16);
    assert_int_equal(take_all(first, MEMORY_GTT) + take_all(second, MEMORY_GTT), 4 * GIB);
}

static void an_admin_s_limit_is_for_the_user_and_spares_what_is_kept_back(void **state)
{
    struct worker *all[] = {lease(ALICE, GPU_ID), lease(ALICE, GPU_ID), lease(BOB, GPU_ID)};
    const uint64_t expected[] = {6 * GIB, 0, 2 * GIB};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        all[i]->accounting.quota.host_bytes = 6 * GIB;
        assert_int_equal(take_all(all[i], MEMORY_GTT), expected[i]);
    }
}

static void a_shared_apu_s_vram_counts_as_gtt(void **state)
{
    struct worker *worker = lease(ALICE, GPU_ID);

    (void)state;
    worker->accounting.quota.vram_is_gtt = true;
    assert_int_equal(take_all(worker, MEMORY_VRAM) + take_all(worker, MEMORY_GTT), 4 * GIB);
}

/* As if that many of its buffers still existed. Returns how many records are left. */
static int settle(size_t existing)
{
    AUTO_MEMORY_RECORDS struct memory_records records = {0};

    assert_int_equal(memory_records_read(directory, &records), 0);
    for (size_t i = 0; i < records.count; i++) {
        assert_int_equal(records.list[i].label.tenant, ALICE);
        records.list[i].count = existing;
    }
    return memory_records_settle(directory, &records);
}

static void what_outlives_a_worker_stays_charged_until_it_is_freed(void **state)
{
    const struct memory_entry entries[] = {{1, 7 * GIB, GPU_ID, RESOURCE_VRAM}, {2, GIB / 2, GPU_ID, RESOURCE_VRAM}};
    struct worker *old = lease(ALICE, GPU_ID), *next = lease(ALICE, GPU_ID);

    (void)state;
    take_all(old, MEMORY_VRAM);
    take_all_queues(old, RESOURCE_SDMA_QUEUES);
    assert_int_equal(write(old->record, entries, sizeof(entries)), sizeof(entries));
    assert_int_equal(settle(0), 0);
    assert_int_equal(take_all(next, MEMORY_VRAM), 0);
    scope_close(&old->record);
    assert_int_equal(settle(1), 1);
    assert_int_equal(take_all(next, MEMORY_VRAM), GIB / 2);
    assert_int_equal(take_all_queues(next, RESOURCE_SDMA_QUEUES), 4);
    assert_int_equal(settle(0), 0);
    assert_int_equal(take_all(next, MEMORY_VRAM), 7 * GIB);
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_second_lease_gets_its_user_nothing_more),
        CASE(twelve_greedy_users_each_get_memory_and_leave_an_sdma_queue),
        CASE(a_gpu_of_one_s_own_is_whole_but_gtt_is_the_host_s),
        CASE(an_admin_s_limit_is_for_the_user_and_spares_what_is_kept_back),
        CASE(a_shared_apu_s_vram_counts_as_gtt),
        CASE(what_outlives_a_worker_stays_charged_until_it_is_freed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
