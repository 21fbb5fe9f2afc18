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

/* While its worker lives and holds the lock, a registry's doorbells are part of a lease. */
static int count_in_registry(int directory, const char *name, uint32_t gpu_id, uint64_t *inode)
{
    struct doorbell_entry entries[DOORBELL_REGISTRY_ENTRIES] = {0};
    AUTO_CLOSE int registry = openat(directory, name, O_RDONLY | O_CLOEXEC);
    bool needed = false;
    int count = 0;

    if (registry < 0 || flock(registry, LOCK_SH | LOCK_NB) < 0 || read(registry, entries, sizeof(entries)) < 0)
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
    AUTO_CLOSEDIR DIR *registries = opendir(directory);
    int count = 0;

    if (!registries)
        return errno == ENOENT ? 0 : -errno;
    for (const struct dirent *entry; (entry = readdir(registries));) {
        int r = entry->d_name[0] == '.' ? 0 : count_in_registry(dirfd(registries), entry->d_name, gpu_id, inode);
        if (r < 0)
            return r;
        count += r;
    }
    return count;
}

/* Nothing searches for an unfenced GPU's holders, so registries would pile up. Checking an empty registry needs no
 * read of the kernel's list. */
static void drop_empty_registries(DIR *registries)
{
    struct stat file;
    uint64_t inode;

    for (const struct dirent *entry; (entry = readdir(registries));)
        if (entry->d_name[0] != '.' && fstatat(dirfd(registries), entry->d_name, &file, 0) == 0 && file.st_size == 0)
            (void)count_in_registry(dirfd(registries), entry->d_name, 0, &inode);
}

/* The file has a hidden name until it is locked, or a search would delete it as finished. */
int doorbells_new_registry(const char *directory)
{
    char name[24];
    struct stat file;

    if (mkdir(directory, 0700) < 0 && errno != EEXIST)
        return -errno;
    AUTO_CLOSEDIR DIR *registries = opendir(directory);
    if (!registries)
        return -errno;
    drop_empty_registries(registries);
    int parent = dirfd(registries);
    AUTO_CLOSE int registry = openat(parent, ".new", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (registry < 0 || flock(registry, LOCK_EX | LOCK_NB) < 0 || fstat(registry, &file) < 0)
        return -errno;
    TEXT_FORMAT(name, "%ju", (uintmax_t)file.st_ino);
    return renameat(parent, ".new", parent, name) < 0 ? -errno : fd_take(&registry);
}
