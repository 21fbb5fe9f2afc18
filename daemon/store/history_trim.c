/* Room is taken from those who use the most of it, oldest records first. So whatever one user writes, the others keep
 * all that is within an equal share. */
#include "daemon/store/history_trim.h"

#include "common/base/scope.h"
#include "daemon/store/history_digest.h"
#include "daemon/store/history_disk.h"

#include <fcntl.h>
#include <inttypes.h>
#include <search.h>
#include <sys/param.h>
#include <sys/stat.h>

/* A user, a service, or with neither uid nor name the host itself. */
struct owner {
    int64_t uid;
    struct json_span name;
    uint64_t bytes;
    uint64_t excess;
    uint64_t cut_file; /* the last line to drop; 0 for none */
    size_t cut_offset;
    struct owner *next;
};

struct trim {
    int directory;
    void *tree;
    struct owner *owners;
    uint64_t excess; /* of all owners, that has no cut yet */
    struct record record;
    bool parsed;
};

static int by_owner(const void *first, const void *second)
{
    const struct owner *left = first;
    const struct owner *right = second;

    if (left->uid != right->uid)
        return left->uid < right->uid ? -1 : 1;
    if (left->name.length != right->name.length)
        return left->name.length < right->name.length ? -1 : 1;
    return memcmp(left->name.start, right->name.start, left->name.length);
}

/* Leaves the line in trim->record. NULL when out of memory. */
static struct owner *owner_of(struct trim *trim, struct json_span line)
{
    const struct record *record = &trim->record;
    struct owner key = {.uid = -1, .name = {"", 0}};

    trim->parsed = record_parse(line, &trim->record);
    if (trim->parsed && record->uid >= 0)
        key.uid = record->uid;
    else if (trim->parsed && record->user.start && (record->lease || record->event == RECORD_TRIMMED))
        key.name = record->user;
    struct owner **found = tfind(&key, &trim->tree, by_owner);
    if (found)
        return *found;

    struct owner *owner = malloc(sizeof(*owner) + key.name.length);
    if (!owner)
        return NULL;
    *owner = key;
    owner->name.start = memcpy(owner + 1, key.name.start, key.name.length);
    owner->next = trim->owners;
    if (!tsearch(owner, &trim->tree, by_owner)) {
        free(owner);
        return NULL;
    }
    trim->owners = owner;
    return owner;
}

static int count_bytes(struct trim *trim, uint64_t number)
{
    AUTO_HISTORY_FILE struct history_file file = {0};
    int r = history_file_open(trim->directory, history_file_name(number).text, &file);

    for (struct json_span line = {0}; history_next_line(&file, &line);) {
        struct owner *owner = owner_of(trim, line);
        if (!owner)
            return -ENOMEM;
        owner->bytes += line.length + 1;
    }
    return r;
}

/* Finds the most that each owner can keep, for all of them to fit. */
static void share_out(struct trim *trim, uint64_t room)
{
    uint64_t share = 0;

    for (uint64_t step = UINT64_C(1) << 62; step; step /= 2) {
        uint64_t kept = 0;
        for (const struct owner *owner = trim->owners; owner; owner = owner->next)
            kept += MIN(owner->bytes, share + step);
        share += kept <= room ? step : 0;
    }
    for (struct owner *owner = trim->owners; owner; owner = owner->next) {
        owner->excess = owner->bytes - MIN(owner->bytes, share);
        trim->excess += owner->excess;
    }
}

/* Returns 1 where the file has lines to drop. */
static int find_cuts(struct trim *trim, uint64_t number)
{
    AUTO_HISTORY_FILE struct history_file file = {0};
    int r = history_file_open(trim->directory, history_file_name(number).text, &file);

    for (struct json_span line = {0}; trim->excess && history_next_line(&file, &line);) {
        struct owner *owner = owner_of(trim, line);
        if (!owner)
            return -ENOMEM;
        uint64_t dropped = MIN(owner->excess, line.length + 1);
        if (!dropped)
            continue;
        owner->excess -= dropped;
        trim->excess -= dropped;
        owner->cut_file = number;
        owner->cut_offset = (size_t)(line.start - file.bytes);
        r = 1;
    }
    return r;
}

static void put_trimmed(FILE *out, const struct owner *owner, const struct record *last)
{
    struct moment moment;

    moment_set(&moment, last);
    history_put_start(out, "trimmed", &moment);
    if (owner->uid >= 0)
        fprintf(out, ",\"uid\":%" PRId64, owner->uid);
    if (owner->uid >= 0 || owner->name.length)
        history_put_string(out, "user", last->user);
    history_put_end(out);
}

static int rewrite(struct trim *trim, uint64_t number)
{
    AUTO_HISTORY_FILE struct history_file file = {0};
    struct history_name name = history_file_name(number);
    int r = history_file_open(trim->directory, name.text, &file);
    FILE *draft = NULL;

    if (r < 0)
        return r;
    for (struct json_span line = {0}; history_next_line(&file, &line);) {
        const struct owner *owner = owner_of(trim, line);
        size_t offset = (size_t)(line.start - file.bytes);
        bool kept = !owner || number > owner->cut_file || (number == owner->cut_file && offset > owner->cut_offset);
        if (!kept && !(trim->parsed && number == owner->cut_file && offset == owner->cut_offset))
            continue;
        if (!draft && !(draft = history_draft_open(trim->directory)))
            return -errno;
        if (kept)
            history_put_line(draft, line);
        else
            put_trimmed(draft, owner, &trim->record);
    }
    (void)unlinkat(trim->directory, history_digest_name(number).text, 0);
    if (draft)
        return history_draft_commit(trim->directory, draft, name.text);
    return unlinkat(trim->directory, name.text, 0) < 0 && errno != ENOENT ? -errno : 0;
}

/* Uses up the listing. */
static int trim_to(int directory, struct history_listing *listing, uint64_t room)
{
    struct trim trim = {.directory = directory};
    size_t changed = 0;
    int r = 0;

    for (size_t i = 0; r >= 0 && i < listing->count; i++)
        r = count_bytes(&trim, listing->numbers[i]);
    share_out(&trim, room);
    for (size_t i = 0; r >= 0 && trim.excess && i < listing->count; i++)
        if ((r = find_cuts(&trim, listing->numbers[i])) > 0)
            listing->numbers[changed++] = listing->numbers[i];
    /* Newest first, so that nothing goes before the record that says so is written. */
    while (r >= 0 && changed > 0)
        r = rewrite(&trim, listing->numbers[--changed]);
    tdestroy(trim.tree, free);
    return MIN(r, 0);
}

static int trim_if_full(int directory, uint64_t max_bytes)
{
    /* The rest is for the file that takes new records, and for one more that fills meanwhile. */
    uint64_t limit = max_bytes - 2 * history_file_bytes(max_bytes);
    struct history_listing listing;
    uint64_t total = 0;
    struct stat status;
    int r = history_list(directory, &listing);

    for (size_t i = 0; i < listing.count; i++)
        if (fstatat(directory, history_file_name(listing.numbers[i]).text, &status, 0) == 0)
            total += (uint64_t)status.st_size;
    /* Well below the limit, since each time all is read. */
    if (total > limit)
        r = trim_to(directory, &listing, limit - max_bytes / 8);
    free(listing.numbers);
    return r;
}

int history_tidy(const char *directory, uint64_t max_bytes)
{
    AUTO_CLOSE int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct history_listing listing = {0};
    int r = fd < 0 ? -errno : trim_if_full(fd, max_bytes);

    if (r == 0)
        r = history_list(fd, &listing);
    for (size_t i = 0; r == 0 && i < listing.count; i++)
        r = history_digest_make(fd, listing.numbers[i]);
    free(listing.numbers);
    return r;
}
