#include "daemon/store/history_files.h"

#include "common/base/scope.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define PREFIX "history."
#define DRAFT "history.draft"

static struct history_name numbered_name(uint64_t number, const char *suffix)
{
    struct history_name name;
    char digits[24] = "";
    char *first = digits + sizeof(digits) - 1;

    do
        *--first = (char)('0' + number % 10);
    while (number /= 10);
    stpcpy(stpcpy(stpcpy(name.text, PREFIX), first), suffix);
    return name;
}

struct history_name history_file_name(uint64_t number)
{
    return numbered_name(number, ".jsonl");
}

struct history_name history_digest_name(uint64_t number)
{
    return numbered_name(number, ".digest");
}

/* 0 for a name that is not a numbered file's. */
static uint64_t number_in(const char *name)
{
    uint64_t number = strncmp(name, PREFIX, strlen(PREFIX)) == 0 ? strtoull(name + strlen(PREFIX), NULL, 10) : 0;

    return number < INT64_MAX && strcmp(name, history_file_name(number).text) == 0 ? number : 0;
}

static int is_numbered(const struct dirent *entry)
{
    return number_in(entry->d_name) != 0;
}

int history_list(int directory, struct history_listing *listing)
{
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandirat(directory, ".", &entries, is_numbered, versionsort);

    *listing = (struct history_listing){0};
    if (count < 0)
        return -errno;
    listing->numbers = calloc((size_t)count + 1, sizeof(*listing->numbers));
    for (int i = 0; i < count; i++) {
        if (listing->numbers)
            listing->numbers[listing->count++] = number_in(entries[i]->d_name);
        free(entries[i]);
    }
    return listing->numbers ? 0 : -ENOMEM;
}

uint64_t history_last_number(const struct history_listing *listing)
{
    return listing->count ? listing->numbers[listing->count - 1] : 0;
}

int history_file_open(int directory, const char *name, struct history_file *file)
{
    AUTO_CLOSE int fd = openat(directory, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    struct stat status;

    *file = (struct history_file){0};
    if (fd < 0)
        return errno == ENOENT ? 0 : -errno;
    if (fstat(fd, &status) < 0)
        return -errno;
    if (status.st_size == 0)
        return 0;
    void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED)
        return -errno;
    *file = (struct history_file){bytes, (size_t)status.st_size};
    return 0;
}

void history_file_close(struct history_file *file)
{
    if (file->bytes)
        munmap((void *)file->bytes, file->size);
    *file = (struct history_file){0};
}

bool history_next_line(const struct history_file *file, struct json_span *line)
{
    size_t offset = line->start ? (size_t)(line->start - file->bytes) + line->length + 1 : 0;

    if (offset >= file->size)
        return false;
    line->start = file->bytes + offset;
    const char *end = memchr(line->start, '\n', file->size - offset);
    line->length = end ? (size_t)(end - line->start) : file->size - offset;
    return true;
}

FILE *history_draft_open(int directory)
{
    /* A new file, as the helper of a daemon that was killed may still be writing to the last. */
    (void)unlinkat(directory, DRAFT, 0);
    AUTO_CLOSE int fd = openat(directory, DRAFT, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    FILE *draft = fd < 0 ? NULL : fdopen(fd, "w");

    if (draft)
        fd_take(&fd);
    return draft;
}

int history_draft_commit(int directory, FILE *draft, const char *name)
{
    int r = fflush(draft) != 0 || fdatasync(fileno(draft)) < 0 ? -errno : ferror(draft) ? -EIO : 0;

    if (fclose(draft) != 0 && r == 0)
        r = -errno;
    if (r == 0 && renameat(directory, DRAFT, directory, name) < 0)
        r = -errno;
    if (r < 0)
        (void)unlinkat(directory, DRAFT, 0);
    return r;
}

/* What is too long for a boot id counts as none. */
static size_t kept_length(struct json_span boot)
{
    return boot.length < sizeof((struct moment){0}.boot) ? boot.length : 0;
}

bool moment_is_of_boot(const struct moment *moment, struct json_span boot)
{
    return json_is((struct json_span){boot.start, kept_length(boot)}, moment->boot);
}

void moment_set(struct moment *moment, const struct record *record)
{
    moment->at = record->at;
    moment->uptime_ms = record->uptime_ms;
    *(char *)mempcpy(moment->boot, record->boot.start, kept_length(record->boot)) = '\0';
}

void history_put_line(FILE *out, struct json_span line)
{
    (void)fwrite_unlocked(line.start, 1, line.length, out);
    putc_unlocked('\n', out);
}

void history_put_start(FILE *out, const char *event, const struct moment *moment)
{
    fprintf(out, "{\"version\":%d,\"event\":\"%s\",\"at\":%" PRIu64 ",\"boot\":\"%s\"", HISTORY_FORMAT_VERSION, event,
            moment->at, moment->boot);
    if (moment->uptime_ms)
        fprintf(out, ",\"uptime_ms\":%" PRIu64, moment->uptime_ms);
}

void history_put_string(FILE *out, const char *key, struct json_span string)
{
    if (string.start)
        fprintf(out, ",\"%s\":\"%.*s\"", key, (int)string.length, string.start);
}

void history_put_end(FILE *out)
{
    fputs_unlocked(",\"gpus\":[]}\n", out);
}

void history_put_mark(FILE *out, const struct moment *moment)
{
    history_put_start(out, "mark", moment);
    history_put_end(out);
}
