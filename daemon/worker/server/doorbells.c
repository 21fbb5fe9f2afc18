/* Gives a client a direct doorbell, after noting it where the daemon will look. */
#include "daemon/worker/server/client.h"

#include "common/base/scope.h"
#include "daemon/worker/kfd/gem.h"

#include <sys/stat.h>

int session_find_doorbell_entry(struct session *session)
{
    for (int i = 0; i < DOORBELL_REGISTRY_ENTRIES; i++)
        if (session->doorbells[i] == 0 || !ledger_still_exists(&session->ledger, session->doorbells[i]))
            return i;
    return -ENOSPC;
}

int session_export_doorbell(struct session *session, const struct queue *queue, struct error *error)
{
    int index = session_find_doorbell_entry(session);
    AUTO_CLOSE int dmabuf = index < 0 ? index : gem_export(queue->gpu, queue->doorbell_handle);
    int r = dmabuf < 0 ? dmabuf : ledger_watch(&session->ledger, dmabuf);
    struct stat file;

    if (r < 0 || fstat(dmabuf, &file) < 0)
        return error_set(error, r < 0 ? r : -errno, "cannot export a doorbell page: %m");
    struct doorbell_entry entry = {.inode = file.st_ino, .gpu_id = queue->gpu->id};
    if (pwrite(DOORBELL_REGISTRY_FD, &entry, sizeof(entry), (off_t)index * (off_t)sizeof(entry)) != sizeof(entry))
        return error_set(error, -EIO, "cannot note a direct doorbell for the daemon; is /run full?");
    session->doorbells[index] = entry.inode;
    return fd_take(&dmabuf);
}
