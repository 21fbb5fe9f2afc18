/* Saving and restoring, as far as plain files show it. The guest's tests cover contexts and clock limits. */
#include "daemon/host/gpu/power_saved.h"
#include "tests/support/tree.h"

#include "daemon/host/gpu/power.h"
#include "daemon/host/gpu/power_state.h"

#include <errno.h>
#include <string.h>

#define A "0000:05:00.0"
#define LEVEL TREE_PCI "/power_dpm_force_performance_level", A

static struct gpu gpu;
static char directory[300];
static struct power_report report;
static struct error error;

static void start(uint32_t gc_version, const char *level)
{
    tree_add_gpu(A, gc_version, 0);
    tree_write(level, LEVEL);
    gpu = *tree_gpu();
    TEXT_FORMAT(directory, "%s/power", tree_root);
}

static int lock(enum power_level level, bool want_kernel_lock)
{
    return power_lock(tree_root, directory, &gpu, &gpu.partitions[0], level, want_kernel_lock, &report, &error);
}

static void remember(void)
{
    assert_int_equal(power_remember(tree_root, directory, &gpu, &error), 0);
}

static void restore_gives(const char *level, bool forget)
{
    assert_int_equal(power_restore(tree_root, directory, &gpu, forget, &error), 0);
    assert_string_equal(tree_read(LEVEL), level);
}

static void the_first_level_survives_later_locks(void **state)
{
    (void)state;
    start(110000, "high");
    assert_int_equal(lock(POWER_PEAK, false), 0);
    assert_string_equal(tree_read(LEVEL), "profile_peak");
    assert_string_equal(report.applied, "profile_peak");
    assert_false(report.kernel_lock);
    remember();
    tree_write("low", LEVEL);
    assert_int_equal(lock(POWER_MIN_SCLK, false), 0);
    assert_string_equal(tree_read(LEVEL), "profile_min_sclk");
    restore_gives("high", true);
    assert_false(power_is_saved(directory, &gpu));
    restore_gives("high", true);
}

static void what_a_tenant_s_profiler_left_is_undone(void **state)
{
    (void)state;
    start(110000, "manual");
    remember();
    tree_write("auto", LEVEL);
    restore_gives("manual", false);
    tree_write("profile_standard", LEVEL);
    assert_int_equal(lock(POWER_PEAK, false), 0);
    restore_gives("manual", true);
}

static void an_admin_s_change_outside_a_lock_stands(void **state)
{
    (void)state;
    start(110000, "auto");
    remember();
    tree_write("high", LEVEL);
    restore_gives("high", false);
    assert_int_equal(lock(POWER_PEAK, false), 0);
    restore_gives("high", false);
    assert_true(power_is_saved(directory, &gpu));
    tree_write("low", LEVEL);
    restore_gives("low", true);
}

static void on_mi300_only_an_admin_can_have_set_auto(void **state)
{
    (void)state;
    start(90403, "manual");
    remember();
    tree_write("auto", LEVEL);
    restore_gives("auto", true);
}

static void a_failed_lock_leaves_everything_as_it_was(void **state)
{
    (void)state;
    start(110000, "high");
    assert_int_equal(lock(POWER_PEAK, true), -ENOENT);
    assert_contains(error.text, "renderD128");
    assert_string_equal(tree_read(LEVEL), "high");
    assert_false(power_is_saved(directory, &gpu));
    assert_int_equal(lock(POWER_NONE, false), -EINVAL);

    tree_write("", "power-is-a-file");
    TEXT_FORMAT(directory, "%s/power-is-a-file", tree_root);
    assert_int_equal(lock(POWER_PEAK, false), -ENOTDIR);
    assert_string_equal(tree_read(LEVEL), "high");
}

static void determinism_without_a_clock_is_no_lock(void **state)
{
    (void)state;
    start(90403, "auto");
    assert_int_equal(lock(POWER_STANDARD, false), -EOPNOTSUPP);
    assert_contains(error.text, "pp_od_clk_voltage");

    /* A plain file takes every command and shows no new limit. */
    tree_write("OD_SCLK:\n0: 500Mhz\n1: 2100Mhz", TREE_PCI "/pp_od_clk_voltage", A);
    assert_int_equal(lock(POWER_STANDARD, false), -EIO);
    assert_contains(error.text, "500-1900 MHz");
    assert_string_equal(tree_read(LEVEL), "auto");
    assert_false(power_is_saved(directory, &gpu));
}

static void limits_that_cannot_be_read_are_not_saved_as_none(void **state)
{
    (void)state;
    start(110000, "manual");
    tree_write("", TREE_PCI "/pp_od_clk_voltage/unreadable", A);
    assert_int_equal(lock(POWER_PEAK, false), -EISDIR);
    assert_contains(error.text, "clock limits");
    assert_string_equal(tree_read(LEVEL), "manual");
    assert_false(power_is_saved(directory, &gpu));
}

static void a_gpu_without_a_level_is_only_an_error_to_lock(void **state)
{
    (void)state;
    start(110000, "auto");
    tree_remove(LEVEL);
    remember();
    assert_int_equal(power_restore(tree_root, directory, &gpu, true, &error), 0);
    assert_int_equal(lock(POWER_PEAK, false), -ENOENT);
    assert_contains(error.text, "no power level");
}

static void a_damaged_file_means_auto(void **state)
{
    (void)state;
    start(110000, "high");
    assert_int_equal(lock(POWER_PEAK, false), 0);
    tree_write("1 locked hi", "power/" A ".power");
    restore_gives("auto", true);
}

static void a_sleeping_gpu_and_another_program_s_level_are_not_set_again(void **state)
{
    (void)state;
    start(110000, "auto");
    assert_int_equal(lock(POWER_PEAK, false), 0);
    assert_true(power_needs_relock(tree_root, &gpu, &report));
    tree_write("low", LEVEL);
    assert_false(power_needs_relock(tree_root, &gpu, &report));
    tree_write("auto", LEVEL);
    assert_true(power_needs_relock(tree_root, &gpu, &report));
    tree_write("suspended", TREE_PCI "/power/runtime_status", A);
    assert_false(power_needs_relock(tree_root, &gpu, &report));
}

static void recorded_clock_limits_are_read(void **state)
{
    struct power_state power;

    (void)state;
    tree_unpack("phoenix");
    assert_int_equal(power_state_read(tree_root, tree_gpu(), &power, &error), 0);
    assert_int_equal(power.shader.min, 800);
    assert_int_equal(power.shader.max, 2700);
    assert_int_equal(power.memory.max, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TREE_TEST(the_first_level_survives_later_locks),
        TREE_TEST(what_a_tenant_s_profiler_left_is_undone),
        TREE_TEST(an_admin_s_change_outside_a_lock_stands),
        TREE_TEST(on_mi300_only_an_admin_can_have_set_auto),
        TREE_TEST(a_failed_lock_leaves_everything_as_it_was),
        TREE_TEST(determinism_without_a_clock_is_no_lock),
        TREE_TEST(limits_that_cannot_be_read_are_not_saved_as_none),
        TREE_TEST(a_gpu_without_a_level_is_only_an_error_to_lock),
        TREE_TEST(a_damaged_file_means_auto),
        TREE_TEST(a_sleeping_gpu_and_another_program_s_level_are_not_set_again),
        TREE_TEST(recorded_clock_limits_are_read),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
