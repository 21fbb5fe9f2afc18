#include "daemon/store/history_digest.h"

#include "common/base/scope.h"

#include <sys/stat.h>

/* Of a lease that has not ended: its grant, or a pod's joining. */
struct open_grant {
    bool is_join;
    uint64_t lease;
    struct json_span line;
};

struct digest {
    FILE *out;
    struct moment last;
    uint64_t latest_at; /* not always the last, as the clock can be set back */
    size_t grant_count, grant_room;
    struct open_grant *grants;
};

static void end_boot(struct digest *digest)
{
    for (size_t i = 0; i < digest->grant_count; i++)
        history_put_line(digest->out, digest->grants[i].line);
    digest->grant_count = 0;
    if (digest->last.at)
        history_put_mark(digest->out, &digest->last);
}

static int take_grant(struct digest *digest, const struct record *record, struct json_span line)
{
    if (digest->grant_count == digest->grant_room) {
        struct open_grant *grants = reallocarray(digest->grants, 2 * digest->grant_room + 1, sizeof(*grants));
        if (!grants)
            return -ENOMEM;
        digest->grants = grants;
        digest->grant_room = 2 * digest->grant_room + 1;
    }
    digest->grants[digest->grant_count++] = (struct open_grant){record->event == RECORD_JOIN, record->lease, line};
    return 0;
}

static void take_end(struct digest *digest, uint64_t lease, struct json_span line)
{
    bool granted_here = false;
    size_t kept = 0;

    for (size_t i = 0; i < digest->grant_count; i++) {
        if (digest->grants[i].lease == lease)
            granted_here |= !digest->grants[i].is_join;
        else
            digest->grants[kept++] = digest->grants[i];
    }
    digest->grant_count = kept;
    if (!granted_here)
        history_put_line(digest->out, line);
}

static int summarise(struct digest *digest, const struct history_file *file)
{
    struct record record;
    int r = 0;

    for (struct json_span line = {0}; r == 0 && history_next_line(file, &line);) {
        if (!record_parse(line, &record))
            continue;
        bool first = !digest->last.at;
        if (!moment_is_of_boot(&digest->last, record.boot))
            end_boot(digest);
        moment_set(&digest->last, &record);
        if (first)
            history_put_mark(digest->out, &digest->last);
        if (record.at > digest->latest_at)
            digest->latest_at = record.at;
        if (record.event == RECORD_GRANT || record.event == RECORD_JOIN)
            r = take_grant(digest, &record, line);
        else if (record.event == RECORD_END)
            take_end(digest, record.lease, line);
    }
    end_boot(digest);
    return r;
}

/* The time of the file's latest record, from the last line of a digest that fits the file. Else 0. */
static uint64_t digest_open(int directory, uint64_t number, struct history_file *digest)
{
    struct record record;
    struct stat status;

    if (history_file_open(directory, history_digest_name(number).text, digest) < 0 || digest->size == 0 ||
        fstatat(directory, history_file_name(number).text, &status, 0) < 0)
        return 0;
    const char *before = memrchr(digest->bytes, '\n', digest->size - 1);
    const char *start = before ? before + 1 : digest->bytes;
    bool fits = record_parse((struct json_span){start, (size_t)(digest->bytes + digest->size - start)}, &record) &&
                record.event == RECORD_DIGEST && record.bytes == (uint64_t)status.st_size;
    return fits ? record.at : 0;
}

int history_digest_make(int directory, uint64_t number)
{
    AUTO_HISTORY_FILE struct history_file old = {0};
    AUTO_HISTORY_FILE struct history_file file = {0};

    if (digest_open(directory, number, &old))
        return 0;
    int r = history_file_open(directory, history_file_name(number).text, &file);
    if (r < 0)
        return r;
    struct digest digest = {.out = history_draft_open(directory), .latest_at = 1};
    if (!digest.out)
        return -errno;
    r = summarise(&digest, &file);
    free(digest.grants);
    if (r < 0) {
        (void)fclose(digest.out);
        return r;
    }
    history_put_start(digest.out, "digest", &(struct moment){.at = digest.latest_at});
    fprintf(digest.out, ",\"bytes\":%zu", file.size);
    history_put_end(digest.out);
    return history_draft_commit(directory, digest.out, history_digest_name(number).text);
}

int history_open_from(int directory, uint64_t number, uint64_t from_at, struct history_file *file)
{
    *file = (struct history_file){0};
    uint64_t latest_at = from_at ? digest_open(directory, number, file) : 0;
    if (latest_at && latest_at < from_at)
        return 0;
    history_file_close(file);
    return history_file_open(directory, history_file_name(number).text, file);
}
