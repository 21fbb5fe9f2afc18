#include "daemon/host/holders/doorbells.h"

#include "common/base/error.h"
#include "common/base/scope.h"
#include "daemon/host/holders/dmabufs.h"
#include "proto/doorbell_registry.h"

#include <fcntl.h>
#include <stdbool.h>
#include <sys/file.h>
#include <sys/stat.h>

/* Returns 1, 0 or an error. */
static int dmabuf_exists(uint64_t inode)
{
    AUTO_INODES struct inodes all = {0};
    int r = dmabufs_list(&all);

    return r < 0 ? r : inodes_have(&all, inode);
}

/* While its worker lives, a book's doorbells are part of a lease. */
static int count_in_book(int directory, const char *name, uint32_t gpu_id, uint64_t *inode)
{
    struct doorbell_entry entries[DOORBELL_REGISTRY_ENTRIES] = {0};
    AUTO_CLOSE int book = openat(directory, name, O_RDONLY | O_CLOEXEC);
    bool needed = false;
    int count = 0;

    if (book < 0 || flock(book, LOCK_SH | LOCK_NB) < 0 || read(book, entries, sizeof(entries)) < 0)
        return errno == ENOENT || errno == EWOULDBLOCK ? 0 : -errno;
    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        int exists = entries[i].inode ? dmabuf_exists(entries[i].inode) : 0;
        if (exists < 0)
            return exists;
        needed = needed || exists;
        if (exists && entries[i].gpu_id == gpu_id) {
            *inode = entries[i].inode;
            count++;
        }
    }
    if (!needed)
        (void)unlinkat(directory, name, 0);
    return count;
}

int doorbells_count_kept(const char *directory, uint32_t gpu_id, uint64_t *inode)
{
    AUTO_CLOSEDIR DIR *records = opendir(directory);
    int count = 0;

    if (!records)
        return errno == ENOENT ? 0 : -errno;
    for (const struct dirent *entry; (entry = readdir(records));) {
        int r = entry->d_name[0] == '.' ? 0 : count_in_book(dirfd(records), entry->d_name, gpu_id, inode);
        if (r < 0)
            return r;
        count += r;
    }
    return count;
}

/* Nothing searches for the holders of an unfenced GPU. An empty book costs no look at the kernel's list. */
static void drop_empty_books(DIR *records)
{
    struct stat file;
    uint64_t inode;

    for (const struct dirent *entry; (entry = readdir(records));)
        if (entry->d_name[0] != '.' && fstatat(dirfd(records), entry->d_name, &file, 0) == 0 && file.st_size == 0)
            (void)count_in_book(dirfd(records), entry->d_name, 0, &inode);
}

/* Hidden until it is locked, or a search would take it for one that is done with. */
int doorbells_new_registry(const char *directory)
{
    char name[24];
    struct stat file;

    if (mkdir(directory, 0700) < 0 && errno != EEXIST)
        return -errno;
    AUTO_CLOSEDIR DIR *records = opendir(directory);
    if (!records)
        return -errno;
    drop_empty_books(records);
    int parent = dirfd(records);
    AUTO_CLOSE int book = openat(parent, ".new", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (book < 0 || flock(book, LOCK_EX | LOCK_NB) < 0 || fstat(book, &file) < 0)
        return -errno;
    TEXT_FORMAT(name, "%ju", (uintmax_t)file.st_ino);
    return renameat(parent, ".new", parent, name) < 0 ? -errno : fd_take(&book);
}
