#include "daemon/host/holders/dmabufs.h"

#include "common/base/error.h"
#include "common/base/scope.h"
#include "daemon/host/process/process.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define DMABUF_NAME "/dmabuf:"

int inodes_add(struct inodes *inodes, uint64_t inode)
{
    if (inodes->count == inodes->capacity) {
        size_t capacity = inodes->capacity ? 2 * inodes->capacity : 64;
        uint64_t *grown = reallocarray(inodes->list, capacity, sizeof(*grown));
        if (!grown)
            return -ENOMEM;
        inodes->list = grown;
        inodes->capacity = capacity;
    }
    inodes->list[inodes->count++] = inode;
    inodes->sorted = false;
    return 0;
}

static int compare(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

bool inodes_have(struct inodes *inodes, uint64_t inode)
{
    if (inodes->count == 0)
        return false;
    if (!inodes->sorted)
        qsort(inodes->list, inodes->count, sizeof(inode), compare);
    inodes->sorted = true;
    return bsearch(&inode, inodes->list, inodes->count, sizeof(inode), compare) != NULL;
}

void inodes_free(struct inodes *inodes)
{
    free(inodes->list);
    *inodes = (struct inodes){0};
}

/* dma_buf_debug_show: four numbers of at least eight digits, the exporter, the inode, and a name. The name is anyone's
 * to choose and may hold newlines, but is too short to pass for those numbers. Returns 0 for any other line. */
static uint64_t inode_of_row(const char *row)
{
    for (int i = 0; i < 4; i++) {
        size_t digits = strspn(row, "0123456789abcdef");
        if (digits < 8 || row[digits] != '\t')
            return 0;
        row += digits + 1;
    }
    row = strchr(row, '\t');
    return row ? strtoull(row, NULL, 10) : 0;
}

int dmabufs_list(struct inodes *all)
{
    AUTO_FCLOSE FILE *list = fopen("/sys/kernel/debug/dma_buf/bufinfo", "re");
    AUTO_FREE char *line = NULL;
    size_t size = 0;

    if (!list)
        return -errno;
    while (getline(&line, &size, list) > 0)
        if (inode_of_row(line) && inodes_add(all, inode_of_row(line)) < 0)
            return -ENOMEM;
    return feof(list) ? 0 : -EIO;
}

/* A line has the addresses, the permissions, the offset, the device, the inode and the name. */
static uint64_t inode_of_mapping(const char *line)
{
    char *name;

    for (int i = 0; line && i < 4; i++)
        line = strchr(line + 1, ' ');
    if (!line)
        return 0;
    uint64_t inode = strtoull(line, &name, 10);
    return strncmp(name + strspn(name, " "), DMABUF_NAME, strlen(DMABUF_NAME)) == 0 ? inode : 0;
}

static bool has_mapping(pid_t pid, struct inodes *sought)
{
    char path[64];
    AUTO_FREE char *line = NULL;
    size_t size = 0;

    TEXT_FORMAT(path, "/proc/%d/maps", process_live_thread(pid));
    AUTO_FCLOSE FILE *maps = fopen(path, "re");
    while (maps && getline(&line, &size, maps) > 0)
        if (inodes_have(sought, inode_of_mapping(line)))
            return true;
    return false;
}

static int has_descriptor(pid_t pid, pid_t thread, void *sought)
{
    char path[64];

    TEXT_FORMAT(path, "/proc/%d/task/%d/fd", pid, thread);
    AUTO_CLOSEDIR DIR *fds = opendir(path);
    for (const struct dirent *entry; fds && (entry = readdir(fds));) {
        char name[sizeof(DMABUF_NAME)] = "";
        struct statx file;
        if (readlinkat(dirfd(fds), entry->d_name, name, sizeof(name) - 1) > 0 && strcmp(name, DMABUF_NAME) == 0 &&
            statx(dirfd(fds), entry->d_name, AT_STATX_DONT_SYNC, STATX_INO, &file) == 0 &&
            inodes_have(sought, file.stx_ino))
            return true;
    }
    return false;
}

/* /proc lists processes in the order of their pids. */
pid_t dmabufs_next_keeper(struct inodes *sought, pid_t after)
{
    AUTO_CLOSEDIR DIR *processes = opendir("/proc");

    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > after && (has_descriptor(pid, pid, sought) ||
                            process_for_each_other_table(pid, has_descriptor, sought) || has_mapping(pid, sought)))
            return pid;
    }
    return 0;
}
