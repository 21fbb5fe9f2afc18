/* The configuration file: what each key means, and what is said of a mistake. */
#include "common/base/quantity.h"
#include "common/base/scope.h"
#include "daemon/config/config.h"
#include "daemon/config/load.h"
#include "daemon/config/print.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>

#include <cmocka.h>

#define TEST(name) static void name(void **state __attribute__((unused)))
#define GPU "0000:2a:00.0"

static struct config config;
static struct error error;
static char path[32];

static int load_bytes(const char *text, size_t size)
{
    AUTO_CLOSE int fd = memfd_create("config", 0);

    assert_int_equal(write(fd, text, size), size);
    TEXT_FORMAT(path, "/proc/self/fd/%d", fd);
    return config_load(path, true, &config, &error);
}

static void load(const char *text)
{
    if (load_bytes(text, strlen(text)) < 0)
        fail_msg("%s", error.text);
}

static char *printed(void)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    config_print(&config, out);
    assert_int_equal(fclose(out), 0);
    return text;
}

static void expect_meaning(const char *text, const char *expected)
{
    load(text);
    AUTO_FREE char *meaning = printed();
    assert_string_equal(meaning, expected);
}

static void expect_refusal(const char *text, size_t size, int line, const char *cause)
{
    char place[48];

    assert_true(load_bytes(text, size) < 0);
    TEXT_FORMAT(place, "%s:%d: ", path, line);
    if (strncmp(error.text, place, strlen(place)) != 0 || !strstr(error.text, cause))
        fail_msg("wanted line %d and \"%s\", got: %s", line, cause, error.text);
}

TEST(an_absent_file_gives_the_defaults_unless_required)
{
    assert_int_equal(config_load("/nonexistent/a.conf", true, &config, &error), -ENOENT);
    assert_non_null(strstr(error.text, "/nonexistent/a.conf"));
    assert_int_equal(config_load("/", false, &config, &error), -EISDIR);
    assert_int_equal(config_load("/nonexistent/a.conf", false, &config, &error), 0);
    assert_true(config.enforce);
    uid_t exempt[CONFIG_LIST_MAX] = {1};
    assert_true(config_exempt_users(&config, exempt) == 1 && exempt[0] == 0);
    assert_int_equal(config.reserve_ms, 8 * 3600 * 1000);
}

TEST(every_key_is_printed_as_it_was_read)
{
    static const char all[] =
        "[Daemon]\nEnforce=no\nClean=best-effort\nIsolation=on\nVerify=always\nScheduler=yes\n"
        "Exempt=root 61001 /lxc/101 a.slice b@1.service\nAdminGroup=61002\nMaxGPUs=2\nMaxDuration=90min\n"
        "ReserveFor=1d\nMaxBookings=0\nBookAhead=7d\nBookingLapse=forever\n"
        "WarnBefore=0\nReclaimIdle=2h\nKillGrace=1500ms\nHolderTimeout=3s\n"
        "CleanTimeout=4s\nMaxRetiredPages=9\nHistorySize=64K\nMaxConnections=5\nMaxRequests=6\nMaxJobs=7\n"
        "MaxBrokeredVRAM=2G\nMaxBrokeredHostMemory=auto\nMaxBrokeredQueues=3\nIgnoreGEMHandleFault=yes\n"
        "IgnoreUnbindFault=yes\n"
        "DirectDoorbells=no\n"
        "TimeSlicing=solid\nSliceLength=2s\nSliceGrace=5s\nWeight=2\n"
        "\n[GPU " GPU
        "]\nMode=open\nClean=off\nIsolation=off\nVerify=off\nScheduler=no\nTimeSlicing=liquid\nService=ollama.service\n"
        "AllowUsers=root 61003\nAllowGroups=61004\n"
        "\n[User 61005]\nMaxGPUs=unlimited\n\n[Group 61006]\nMaxDuration=forever\nWeight=3\n";

    expect_meaning(all, all);
    assert_int_equal(config.kill_grace_ms, 1500);
    assert_int_equal(config.holder_timeout_ms, 3000);
    assert_int_equal(config.clean_timeout_ms, 4000);
    assert_int_equal(config.connections_per_user, 5);
    assert_int_equal(config.requests_per_user, 6);
}

TEST(untidy_files_mean_the_same)
{
    static const char *const untidy[] = {
        "\ufeff[Daemon]\r\nEnforce=no\r\nExempt=root a.service\r\n[GPU " GPU "]\r\nMode=open\r\n",
        "[Daemon]\rEnforce=no\rExempt=root a.service\r[GPU " GPU "]\rMode=open",
        "[Daemon]\nEnforce=\"no\"\nExempt='root a.service'\n[GPU " GPU "]\nMode=\"open\"\n",
        "[DAEMON]\nenforce=NO\nEXEMPT=ROOT a.service\n[gpu 2A:00.0]\nmode=Open\n",
        " [ Daemon ] \n\tEnforce = no \n    Exempt =\ta.service,  root\n[GPU\t " GPU " ]\n  Mode\u00a0= open\n",
        "; one\n[Daemon] # two\nEnforce=off ; three\nExempt=0 a.service # four\n[GPU " GPU "]\nMode=open\n",
        "[Daemon]\nEnforce=no\nExempt=root a.service\n[GPU " GPU "]\n[Daemon]\nEnforce=false\nExempt=a.service root\n"
        "[GPU 2a:00.0]\nMode=open\n",
    };

    load("[Daemon]\nEnforce=no\nExempt=root a.service\n[GPU " GPU "]\nMode=open\n");
    AUTO_FREE char *tidy = printed();
    for (size_t i = 0; i < COUNT_OF(untidy); i++)
        expect_meaning(untidy[i], tidy);
}

TEST(what_is_ambiguous_is_refused_and_changes_nothing)
{
    static const struct {
        const char *text;
        int line;
        const char *cause;
    } cases[] = {
        {"Enforce=no\n", 1, "in no section"},
        {"[Daemon]\r\n\r\nEnforce\r\n", 3, "Key=value"},
        {"[Demon]\n", 1, "[Daemon], [GPU"},
        {"[Daemon] Enforce=no\n", 1, "alone on its line"},
        {"[GPU 1]\n", 1, "not a PCI address"},
        {"[Daemon]\nMode=open\n", 2, "lists its keys, among them MaxGPUs, MaxDuration"},
        {"[Daemon]\nClean=yes\n", 2, "required, firmware, best-effort or off"},
        {"[Daemon]\nEnforce=\n", 2, "yes or no"},
        {"[Daemon]\nEnforce=\x1b[2J\n", 2, "control character 0x1b"},
        {"[Daemon]\nEnforce=no\n\nenforce=yes\n", 4, "on line 2"},
        {"[GPU " GPU "]\nMode=open\n[GPU 2A:00.0]\nMode=ignore\n", 4, "on line 2"},
        {"[Daemon]\nKillGrace=10\n", 2, "with its unit"},
        {"[Daemon]\nKillGrace=forever\n", 2, "with its unit"},
        {"[Daemon]\nMaxDuration=0\n", 2, "above 0"},
        {"[Daemon]\nMaxGPUs=-1\n", 2, "whole number"},
        {"[Daemon]\nHistorySize=1K\n", 2, "at least 16K"},
        {"[Daemon]\nExempt=\"a b\"c\n", 2, "do not enclose a name"},
        {"[Daemon]\nExempt=A.SERVICE\n", 2, "letter case"},
        {"[Group \"\"]\n", 1, "no name of a group"},
        {"[User root]\n", 1, "never apply to root"},
        {"[GPU " GPU "]\nAllowUsers=\n", 2, "nobody or everybody"},
        {"[GPU " GPU "]\nService=../a.service\n", 2, "not the name of one unit"},
        {"[GPU " GPU "]\nService=a.service b.service\n", 2, "one system service"},
        {"[GPU " GPU "]\nService=lxc/101\n", 2, "a cgroup as /lxc/101"},
        {"[GPU " GPU "]\nService=/a /b\n", 2, "not the path of one cgroup"},
        {"[GPU " GPU "]\nService=/sys/fs/cgroup/\n", 2, "holds every process"},
        {"[Daemon]\nExempt=/lxc.payload.*\n", 2, "wildcard"},
        {"[Daemon]\nExempt=/a/../b\n", 2, "has . or .."},
        {"[Daemon]\nExempt=/1/2/3/4/5/6/7/8/9\n", 2, "8 levels"},
        {"[Daemon]\nExempt=/user.slice/user-7.slice/user@7.service/box\n", 2, "could put any process"},
        {"[GPU " GPU "]\nService=a\nMode=ignore\n", 3, "Mode=ignore"},
        {"[GPU " GPU
         "]\nAllowUsers=1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33",
         2, "at most 32"},
    };
    char long_line[400];

    load("[Daemon]\nMaxRequests=7\n");
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(cases[i].text, strlen(cases[i].text), cases[i].line, cases[i].cause);
    expect_refusal("\xff\xfe[\0D\0", 6, 1, "UTF-16");
    expect_refusal("[Daemon]\nEnforce=no\0ne\n", 23, 2, "NUL");
    TEXT_FORMAT(long_line, "[Daemon]\nMaxGPUs=%0300d\n", 1);
    expect_refusal(long_line, strlen(long_line), 2, "too long");
    assert_true(config.enforce);
    assert_int_equal(config.requests_per_user, 7);
}

TEST(a_long_comment_hides_no_setting)
{
    char text[400];

    TEXT_FORMAT(text, "[Daemon]\n#%0198dEnforce=no\n", 0);
    load(text);
    assert_true(config.enforce);
}

TEST(a_cgroup_s_path_is_the_same_however_it_is_spelled)
{
    static const char *const spellings[] = {"/lxc/101",
                                            "/lxc/101/",
                                            "//lxc//101",
                                            "/sys/fs/cgroup/lxc/101/",
                                            "0::/lxc/101",
                                            "\"/lxc/101\"",
                                            "/sys/fs/cgroup/unified/lxc/101"};
    struct gpu_settings settings;
    char text[256];

    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        TEXT_FORMAT(text, "[Daemon]\nExempt=/lxc/101 %s, lxc.payload.a\n[GPU " GPU "]\nService=%s\n", spellings[i],
                    spellings[i]);
        load(text);
        config_gpu_settings(&config, GPU, false, &settings);
        assert_string_equal(settings.service, "/lxc/101");
        assert_true(config.exempt.unit_count == 2 && config.exempt.users.count == 0);
        assert_string_equal(config.exempt.units[0], "/lxc.payload.a");
        assert_string_equal(config.exempt.units[1], "/lxc/101");
    }
}

TEST(a_gpu_inherits_what_it_does_not_set)
{
    struct gpu_settings settings;

    load("[GPU " GPU
         "]\nMode=managed\nIsolation=off\nService=ollama\n[Daemon]\nClean=firmware\nIsolation=on\nExempt=\n");
    assert_int_equal(config.exempt.users.count, 0);
    config_gpu_settings(&config, GPU, true, &settings);
    assert_true(settings.mode == MODE_MANAGED && settings.clean == CLEAN_FIRMWARE &&
                settings.isolation == ISOLATION_OFF);
    assert_string_equal(settings.service, "ollama.service");
    config_gpu_settings(&config, "0000:05:00.0", true, &settings);
    assert_true(settings.mode == MODE_OPEN && settings.isolation == ISOLATION_ON && !settings.service[0]);
    assert_string_equal(config_gpu_section(&config, 0), GPU);
    assert_null(config_gpu_section(&config, 1));
}

#define WHO(user, first, second) \
    (&(struct credentials){.uid = (user), .group_count = 2, .groups = (const gid_t[]){first, second}})

static void expect_limits(const struct credentials *who, uint32_t gpus, uint64_t duration)
{
    assert_int_equal(config_user_limits(&config, who, 0).max_gpus, gpus);
    assert_int_equal(config_user_limits(&config, who, 0).max_duration_ms, duration);
}

TEST(limits_come_from_the_user_then_the_groups_then_the_default)
{
    load("[Daemon]\nMaxGPUs=3\nMaxDuration=5s\n[Group 10]\nMaxGPUs=1\nMaxDuration=9s\n[Group 11]\nMaxGPUs=2\n"
         "[User 10]\nMaxGPUs=0\n");
    expect_limits(WHO(7, 1, 2), 3, 5000);
    expect_limits(WHO(7, 1, 10), 1, 9000);
    expect_limits(WHO(7, 1, 11), 2, 5000);
    expect_limits(WHO(7, 10, 11), 2, 9000);
    expect_limits(WHO(10, 10, 11), 0, 9000);
    expect_limits(WHO(0, 10, 11), UINT32_MAX, DURATION_FOREVER);
}

TEST(admins_and_allowed_users)
{
    load("[Daemon]\nAdminGroup=20\n[GPU " GPU "]\nAllowUsers=7\nAllowGroups=21\n");
    assert_true(config_is_admin(&config, WHO(0, 1, 2)) && config_is_admin(&config, WHO(7, 1, 20)));
    assert_false(config_is_admin(&config, WHO(20, 0, 2)));
    assert_true(config_allows_gpu(&config, WHO(0, 1, 2), GPU) && config_allows_gpu(&config, WHO(7, 1, 2), GPU));
    assert_true(config_allows_gpu(&config, WHO(8, 1, 21), GPU));
    assert_false(config_allows_gpu(&config, WHO(21, 7, 20), GPU));
    assert_true(config_allows_gpu(&config, WHO(21, 7, 20), "0000:05:00.0"));
}

TEST(a_name_without_an_id_grants_nothing_and_limits_those_in_doubt)
{
    uid_t exempt[CONFIG_LIST_MAX];

    load("[Daemon]\nExempt=no-such-user\nAdminGroup=no-such-group\nMaxGPUs=4\n[GPU " GPU "]\nAllowUsers=no-such-user\n"
         "[User no-such-user]\nMaxGPUs=3\nWeight=9\n[Group no-such-group]\nMaxGPUs=2\n[Group 10]\nMaxGPUs=1\n"
         "[Group 11]\nMaxGPUs=8\n");
    assert_int_equal(config_exempt_users(&config, exempt), 0);
    assert_false(config_is_admin(&config, WHO(7, 0, 0)) || config_allows_gpu(&config, WHO(7, 0, 0), GPU));
    assert_int_equal(config_user_limits(&config, WHO(7, 0, 0), 0).max_gpus, 4);
    assert_int_equal(config_user_limits(&config, WHO(7, 0, 0), DOUBT_USER).max_gpus, 3);
    assert_int_equal(config_user_limits(&config, WHO(7, 0, 0), DOUBT_USER).weight, 1);
    assert_int_equal(config_user_limits(&config, WHO(7, 0, 0), DOUBT_GROUP_NAMES).max_gpus, 2);
    assert_int_equal(config_user_limits(&config, WHO(7, 0, 11), DOUBT_GROUP_NAMES).max_gpus, 8);
    assert_int_equal(config_user_limits(&config, WHO(7, 0, 0), DOUBT_GROUPS).max_gpus, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_absent_file_gives_the_defaults_unless_required),
        cmocka_unit_test(every_key_is_printed_as_it_was_read),
        cmocka_unit_test(untidy_files_mean_the_same),
        cmocka_unit_test(what_is_ambiguous_is_refused_and_changes_nothing),
        cmocka_unit_test(a_long_comment_hides_no_setting),
        cmocka_unit_test(a_cgroup_s_path_is_the_same_however_it_is_spelled),
        cmocka_unit_test(a_gpu_inherits_what_it_does_not_set),
        cmocka_unit_test(limits_come_from_the_user_then_the_groups_then_the_default),
        cmocka_unit_test(admins_and_allowed_users),
        cmocka_unit_test(a_name_without_an_id_grants_nothing_and_limits_those_in_doubt),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
