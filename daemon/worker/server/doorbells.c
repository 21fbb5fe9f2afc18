#include "daemon/worker/server/doorbells.h"

#include "common/base/scope.h"
#include "daemon/worker/kfd/gem.h"
#include "proto/worker_start.h"

#include <sys/stat.h>

int doorbell_find_entry(struct client *client)
{
    for (int i = 0; i < DOORBELL_REGISTRY_ENTRIES; i++)
        if (client->doorbells[i] == 0 || !accounting_still_exists(&client->accounting, client->doorbells[i]))
            return i;
    return -ENOSPC;
}

int doorbell_export(struct client *client, const struct queue *queue, struct error *error)
{
    int index = doorbell_find_entry(client);
    AUTO_CLOSE int dmabuf = index < 0 ? index : gem_export(queue->gpu, queue->doorbell_handle);
    int r = dmabuf < 0 ? dmabuf : accounting_watch(&client->accounting, dmabuf);
    struct stat file;

    if (r < 0 || fstat(dmabuf, &file) < 0)
        return error_set(error, r < 0 ? r : -errno, "cannot export a doorbell page: %m");
    struct doorbell_entry entry = {.inode = file.st_ino, .gpu_id = queue->gpu->id};
    if (pwrite(DOORBELL_REGISTRY_FD, &entry, sizeof(entry), (off_t)index * (off_t)sizeof(entry)) != sizeof(entry))
        return error_set(error, -EIO, "cannot note a direct doorbell for the daemon; is /run full?");
    client->doorbells[index] = entry.inode;
    return fd_take(&dmabuf);
}
