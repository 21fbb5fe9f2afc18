/* The history's files: their lines, their bound on disk, and what a reader gets back. */
#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/report/history_feed.h"
#include "daemon/store/history_answer.h"
#include "daemon/store/history_disk.h"
#include "daemon/store/history_line.h"
#include "daemon/store/history_trim.h"

#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define TEST(name) static void name(void **state __attribute__((unused)))

enum {
    BOUND = 16 << 10,
    ADA = 1001,
    BRIAN
};

static const struct history_gpu gpu = {"1.3", "0000:26:00.0", 3, 8, NULL};
static char directory[40];
static char contents[1 << 20];
static struct error error;

static int make_directory(void **state __attribute__((unused)))
{
    TEXT_FORMAT(directory, "/tmp/gpuvalet-history-XXXXXX");
    return mkdtemp(directory) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *place)
{
    (void)file, (void)type, (void)place;
    return remove(path);
}

static int remove_directory(void **state __attribute__((unused)))
{
    return nftw(directory, remove_entry, 2, FTW_DEPTH | FTW_PHYS);
}

/* A lease's number is also its time. */
static void write_events(enum history_event event, int64_t uid, uint64_t first, uint64_t last)
{
    struct history_disk disk;

    assert_int_equal(history_disk_open(&disk, directory), 0);
    for (uint64_t lease = first; lease <= last; lease++) {
        struct history_entry entry = {
            .event = event, .time_ms = lease, .gpu_count = 1, .gpus = &gpu, .lease = lease, .uid = uid};
        AUTO_FREE char *line = history_line(&entry, "boot");

        assert_int_equal(history_disk_append(&disk, line, strlen(line), BOUND), 0);
    }
    history_disk_close(&disk);
}

static void write_leases(int64_t uid, uint64_t first, uint64_t last)
{
    write_events(HISTORY_END, uid, first, last);
}

struct summary {
    size_t bytes, skipped;
    uint64_t count, first, last; /* of the leases */
    uint64_t trimmed_at;
};

static struct summary read_back(int64_t uid)
{
    static struct record record;
    struct summary summary = {0};
    FILE *out = fmemopen(contents, sizeof(contents), "w");

    history_answer(directory, &(struct history_question){.uid = uid, .now.at = 1}, out);
    assert_int_equal(fclose(out), 0);
    struct history_file answer = {contents, strlen(contents)};
    for (struct json_span line = {0}; history_next_line(&answer, &line);) {
        if (!record_parse(line, &record)) {
            summary.skipped++;
        } else if (record.event == RECORD_TRIMMED) {
            summary.trimmed_at = record.at;
        } else if (record.lease) {
            assert_true(record.lease > summary.last);
            summary.first = summary.count++ ? summary.first : record.lease;
            summary.last = record.lease;
            summary.bytes += line.length + 1;
        }
    }
    assert_int_equal(record.event, RECORD_DONE);
    assert_null(record.reason.start);
    return summary;
}

TEST(a_line_is_printable_json_whatever_the_text)
{
    struct history_entry entry = {.event = HISTORY_END,
                                  .time_ms = 9,
                                  .gpu_count = 1,
                                  .gpus = &gpu,
                                  .lease = 2,
                                  .since_ms = 5,
                                  .held_ms = 3,
                                  .uid = 0,
                                  .note = "\"\\\n\x1b\u00e9\U0001f600\xc0\x80\xe2",
                                  .result = "exited"};
    AUTO_FREE char *line = history_line(&entry, "b");

    assert_string_equal(
        line,
        "{\"version\":1,\"event\":\"end\",\"at\":9,\"boot\":\"b\",\"lease\":2,\"since_at\":5,\"held_ms\":3,\"uid\":0,"
        "\"note\":\"\\\"\\\\\\u000a\\u001b\\u00e9\\ud83d\\ude00\\ufffd\\ufffd\\ufffd\",\"result\":\"exited\","
        "\"gpus\":[{\"pci\":\"0000:26:00.0\",\"id\":\"1.3\",\"partition\":3,\"partitions\":8}]}\n");
}

TEST(text_comes_back_as_it_was_written)
{
    static struct record record;
    const char *note = "\"\\/\n\x1b\u00e9\u6f22\U0001f600 and more than eight plain bytes";
    AUTO_FREE char *line = history_line(&(struct history_entry){.time_ms = 1, .lease = 1, .note = note}, "b");
    size_t length = strlen(line);

    assert_true(record_parse((struct json_span){line, length}, &record));
    json_unescape(record.note, contents);
    assert_string_equal(contents, note);
    for (size_t torn = 0; torn < length - 1; torn++)
        assert_false(record_parse((struct json_span){line, torn}, &record));
}

TEST(trimming_keeps_the_newest_within_the_bound_and_says_where_it_cut)
{
    for (uint64_t last = 250; last <= 1000; last += 250) {
        write_leases(ADA, last - 249, last);
        assert_int_equal(history_tidy(directory, BOUND), 0);
        struct summary kept = read_back(-1);
        assert_in_range(kept.bytes, BOUND / 2, BOUND);
        assert_int_equal(kept.last, last);
        assert_int_equal(kept.count, last - kept.first + 1);
        assert_int_equal(kept.trimmed_at, kept.first - 1);
    }
}

TEST(a_flood_costs_only_the_one_who_floods)
{
    write_leases(ADA, 1, 10);
    write_leases(BRIAN, 11, 1500);
    write_leases(ADA, 1501, 1510);
    write_leases(BRIAN, 1511, 3000);
    assert_int_equal(history_tidy(directory, BOUND), 0);
    assert_int_equal(read_back(ADA).count, 20);
    assert_int_equal(read_back(ADA).trimmed_at, 0);
    assert_int_equal(read_back(BRIAN).last, 3000);
    assert_in_range(read_back(BRIAN).trimmed_at, 2900, 2999);
    assert_in_range(read_back(-1).bytes, BOUND / 2, BOUND);
}

TEST(a_question_about_later_times_skips_earlier_files_but_not_their_open_leases)
{
    write_events(HISTORY_GRANT, BRIAN, 1, 1);
    for (uint64_t lease = 2; lease <= 60; lease++) {
        write_events(HISTORY_GRANT, ADA, lease, lease);
        write_events(HISTORY_END, ADA, lease, lease);
    }
    assert_int_equal(history_tidy(directory, 1 << 20), 0);
    FILE *out = fmemopen(contents, sizeof(contents), "w");
    history_answer(directory, &(struct history_question){.uid = -1, .from_at = 50, .now.at = 1}, out);
    assert_int_equal(fclose(out), 0);
    size_t early = 0;
    for (uint64_t lease = 1; lease <= 60; lease++) {
        char field[32];
        TEXT_FORMAT(field, "\"lease\":%" PRIu64 ",", lease);
        assert_true(strstr(contents, field) || (lease > 1 && lease < 50));
        early += lease < 50 && strstr(contents, field);
    }
    assert_in_range(early, 1, 20);
}

TEST(a_torn_line_loses_only_itself)
{
    write_leases(ADA, 1, 1);
    AUTO_CLOSE int fd = file_open(O_WRONLY | O_APPEND, "%s/history.jsonl", directory);
    assert_int_equal(write(fd, "{\"vers", 6), 6);
    write_leases(ADA, 2, 2);
    assert_int_equal(read_back(-1).count, 2);
    assert_int_equal(read_back(-1).skipped, 1);
}

TEST(an_unusable_directory_is_named)
{
    struct history_feed feed = {0};

    assert_int_equal(history_feed_open(&feed, NULL, "/dev/null/state", &error), -ENOTDIR);
    assert_non_null(strstr(error.text, "/dev/null/state"));
}

#define IN_DIRECTORY(test) cmocka_unit_test_setup_teardown(test, make_directory, remove_directory)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_line_is_printable_json_whatever_the_text),
        cmocka_unit_test(text_comes_back_as_it_was_written),
        IN_DIRECTORY(trimming_keeps_the_newest_within_the_bound_and_says_where_it_cut),
        IN_DIRECTORY(a_flood_costs_only_the_one_who_floods),
        IN_DIRECTORY(a_question_about_later_times_skips_earlier_files_but_not_their_open_leases),
        IN_DIRECTORY(a_torn_line_loses_only_itself),
        cmocka_unit_test(an_unusable_directory_is_named),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
