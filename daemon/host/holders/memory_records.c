#include "daemon/host/holders/memory_records.h"

#include "common/base/error.h"
#include "common/base/scope.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define TABLE_NAME ".table"
#define AUTO_UNMAP __attribute__((cleanup(unmap_table)))

struct record_name {
    char text[64];
};

static struct record_name name_of(const struct memory_record_label *label)
{
    struct record_name name;

    TEXT_FORMAT(name.text, "%" PRIu64 "-%" PRIu64 "-%" PRIu64, label->lease, label->tenant, label->row);
    return name;
}

static bool parse_name(const char *name, struct memory_record_label *label)
{
    uint64_t *const numbers[] = {&label->lease, &label->tenant, &label->row};
    char *end = (char *)name;

    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        *numbers[i] = strtoull(end + (*end == '-'), &end, 10);
    return label->row < USAGE_ROWS && strcmp(name, name_of(label).text) == 0;
}

static void unmap_table(struct usage_table **table)
{
    if (*table)
        munmap(*table, sizeof(**table));
}

/* Returns the table's descriptor. All of its pages are allocated, so a full /run cannot turn a store into a SIGBUS. */
static int map_table(int directory, struct usage_table **table)
{
    AUTO_CLOSE int fd = openat(directory, TABLE_NAME, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    struct stat file;

    if (fd < 0 || fstat(fd, &file) < 0 ||
        ((size_t)file.st_size < sizeof(**table) && fallocate(fd, 0, 0, sizeof(**table)) < 0))
        return -errno;
    void *bytes = mmap(NULL, sizeof(**table), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED)
        return -errno;
    *table = bytes;
    return fd_take(&fd);
}

/* The file has a hidden name until it is locked, or it would pass for the record of a worker that has gone. */
static int create_record(int directory, const struct memory_record_label *label)
{
    AUTO_CLOSE int record = openat(directory, ".new", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    if (record < 0 || flock(record, LOCK_EX | LOCK_NB) < 0 ||
        renameat(directory, ".new", directory, name_of(label).text) < 0)
        return -errno;
    return fd_take(&record);
}

int memory_record_new(const char *directory, struct memory_record_label *label, uint64_t owner, uint32_t gpu_id,
                      int *table)
{
    AUTO_UNMAP struct usage_table *usage = NULL;

    if (mkdir(directory, 0700) < 0 && errno != EEXIST)
        return -errno;
    AUTO_CLOSE int parent = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int fd = parent < 0 ? -errno : map_table(parent, &usage);
    if (!usage)
        return fd;
    for (label->row = 0; usage->rows[label->row].lease;)
        if (++label->row == USAGE_ROWS)
            return -EUSERS;
    struct usage_row *row = &usage->rows[label->row];
    row->owner = owner;
    row->gpu_id = gpu_id;
    row->lease = label->lease;
    if (usage->rows_used <= label->row)
        usage->rows_used = label->row + 1;
    int record = create_record(parent, label);
    if (record < 0)
        row->lease = 0;
    else
        *table = fd_take(&fd);
    return record;
}

static int read_record(int directory, const char *name, const struct memory_record_label *label,
                       struct memory_records *records)
{
    AUTO_CLOSE int fd = openat(directory, name, O_RDONLY | O_CLOEXEC);

    if (fd < 0 || flock(fd, LOCK_SH | LOCK_NB) < 0)
        return errno == ENOENT || errno == EWOULDBLOCK ? 0 : -errno;
    struct memory_record *grown = reallocarray(records->list, records->count + 1, sizeof(*grown));
    if (!grown)
        return -ENOMEM;
    records->list = grown;
    struct memory_record *record = &grown[records->count++];
    *record =
        (struct memory_record){.label = *label, .entries = calloc(MEMORY_RECORD_ENTRIES, sizeof(*record->entries))};
    ssize_t size = record->entries ? read(fd, record->entries, MEMORY_RECORD_ENTRIES * sizeof(*record->entries)) : -1;
    if (size < 0)
        return -errno;
    record->count = (size_t)size / sizeof(*record->entries);
    return 0;
}

int memory_records_read(const char *directory, struct memory_records *records)
{
    AUTO_CLOSEDIR DIR *files = opendir(directory);
    struct memory_record_label label;
    int r = 0;

    if (!files)
        return errno == ENOENT ? 0 : -errno;
    for (const struct dirent *entry; r == 0 && (entry = readdir(files));)
        if (parse_name(entry->d_name, &label))
            r = read_record(dirfd(files), entry->d_name, &label, records);
    return r;
}

/* The kernel's list is read after the records, or it would lack what a worker made in its last moments. */
int memory_records_drop_freed(struct memory_records *records)
{
    AUTO_INODES struct inodes existing = {0};
    int r = records->count ? dmabufs_list(&existing) : 0;

    for (size_t b = 0; r == 0 && b < records->count; b++) {
        struct memory_record *record = &records->list[b];
        size_t count = 0;
        for (size_t i = 0; i < record->count; i++)
            if (inodes_have(&existing, record->entries[i].inode))
                record->entries[count++] = record->entries[i];
        record->count = count;
    }
    return r;
}

static void lower_row(struct usage_row *row, const struct memory_record *record)
{
    for (uint32_t resource = 0; resource < RESOURCES; resource++) {
        uint64_t amount = 0;
        for (size_t i = 0; i < record->count; i++)
            amount += record->entries[i].resource == resource ? record->entries[i].size : 0;
        row->amounts[resource] = amount;
    }
}

int memory_records_settle(const char *directory, const struct memory_records *records)
{
    AUTO_UNMAP struct usage_table *usage = NULL;
    int left = 0;

    if (records->count == 0)
        return 0;
    AUTO_CLOSE int parent = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int fd = parent < 0 ? -errno : map_table(parent, &usage);
    if (!usage)
        return fd;
    for (const struct memory_record *record = records->list; record < records->list + records->count; record++) {
        struct usage_row *row = &usage->rows[record->label.row];
        bool is_its_own = row->lease == record->label.lease;
        if (is_its_own)
            lower_row(row, record);
        if (record->count > 0 || unlinkat(parent, name_of(&record->label).text, 0) < 0)
            left++;
        else if (is_its_own)
            row->lease = 0;
    }
    return left;
}

void memory_records_free(struct memory_records *records)
{
    for (size_t i = 0; i < records->count; i++)
        free(records->list[i].entries);
    free(records->list);
    *records = (struct memory_records){0};
}
