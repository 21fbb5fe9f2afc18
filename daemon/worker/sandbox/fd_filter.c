#include "daemon/worker/sandbox/fd_filter.h"

#include "common/base/scope.h"
#include "daemon/worker/sandbox/syscall_filter.h"
#include "proto/frame.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/vfs.h>

int fd_filter_ask(int fd_filter)
{
    return frame_send(fd_filter, "", 0, false, NULL, 0);
}

static bool is_memory(int fd)
{
    struct statfs filesystem;

    return fcntl(fd, F_GET_SEALS) >= 0 || (fstatfs(fd, &filesystem) == 0 && filesystem.f_type == DMA_BUF_MAGIC);
}

/* Any descriptor but memory is replaced by an eventfd, and an unreadable frame by an empty one marked `more`. The
 * worker refuses both with its usual errors. */
static int pass_on(int client, int worker, struct frame_fds *given)
{
    char request[FRAME_REQUEST_MAX];
    struct frame_fds passed = {0};
    bool more = false;
    AUTO_CLOSE int stand_in = eventfd(0, EFD_CLOEXEC);

    if (stand_in < 0)
        return -errno;
    ssize_t size = frame_receive(client, request, sizeof(request), &more, given, 0);
    for (; size >= 0 && passed.count < given->count; passed.count++)
        passed.fd[passed.count] = is_memory(given->fd[passed.count]) ? given->fd[passed.count] : stand_in;
    return frame_send(worker, request, size < 0 ? 0 : (size_t)size, more || size < 0, &passed, 0);
}

void fd_filter_run(int client, int worker)
{
    struct frame_fds given;
    bool more;

    for (int r = 0; r == 0 && frame_receive(worker, NULL, 0, &more, &given, 0) == 0;) {
        r = pass_on(client, worker, &given);
        frame_fds_close(&given);
    }
}

/* The filter process outlives the worker, so that descriptors left unread in the client's socket are closed here
 * too. */
static _Noreturn void become_filter(int client, int worker)
{
    const int link = client + 1;
    struct error error;

    if (dup2(worker, link) < 0 || close_range((unsigned)link + 1, ~0U, 0) < 0 ||
        prctl(PR_SET_NAME, "gpuvalet-screen") < 0 ||
        syscall_filter_install(&(struct syscall_filter){.socket = client, .fd_filter = link}, &error) < 0)
        _exit(1);
    fd_filter_run(client, link);
    _exit(0);
}

int fd_filter_start(int client, struct error *error)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set(error, -errno, "cannot make a socket for filtering descriptors: %m");
    AUTO_CLOSE int ours = ends[0];
    AUTO_CLOSE int theirs = ends[1];
    pid_t pid = fork();
    if (pid == 0)
        become_filter(client, theirs);
    return pid < 0 ? error_set(error, -errno, "cannot start a process for filtering descriptors: %m") : fd_take(&ours);
}
