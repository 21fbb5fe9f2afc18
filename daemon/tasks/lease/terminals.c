/* Writes a line to a user's terminals, as wall does. */
#include "daemon/state/lease.h"

#include "common/base/scope.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/loop/log.h"

#include <ctype.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

enum {
    TIMEOUT_MS = 10000
};

struct broadcast {
    uid_t uid;
    char line[4 * REASON_SIZE];
};

static void write_to_each(const char *root, const char *directory, const char *prefix,
                          const struct broadcast *broadcast)
{
    char path[4096];

    TEXT_FORMAT(path, "%s%s", root, directory);
    AUTO_CLOSEDIR DIR *nodes = opendir(path);
    for (const struct dirent *node; nodes && (node = readdir(nodes));) {
        struct stat file;
        if (strncmp(node->d_name, prefix, strlen(prefix)) != 0 ||
            !isdigit((unsigned char)node->d_name[strlen(prefix)]) ||
            fstatat(dirfd(nodes), node->d_name, &file, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISCHR(file.st_mode) ||
            file.st_uid != broadcast->uid)
            continue;
        AUTO_CLOSE int fd = openat(dirfd(nodes), node->d_name, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        if (fd >= 0 && write(fd, broadcast->line, strlen(broadcast->line)) < 0)
            continue; /* a full terminal goes without */
    }
}

static int broadcast_work(const struct server *server, void *data, struct error *error)
{
    const struct broadcast *broadcast = data;

    (void)error;
    write_to_each(server->options.root, "/dev/pts", "", broadcast);
    if (broadcast->uid != 0) /* every unused console is root's */
        write_to_each(server->options.root, "/dev", "tty", broadcast);
    return 0;
}

static void broadcast_done(struct server *server, void *data, const char *failure)
{
    (void)server;
    (void)data;
    if (failure)
        log_message(LOG_WARNING, "%s", failure);
}

void terminals_write(struct server *server, uid_t uid, const char *text)
{
    static const struct task_kind kind = {"writing to terminals", sizeof(struct broadcast), broadcast_work,
                                          broadcast_done, NULL};
    struct broadcast broadcast = {.uid = uid};
    char escaped[3 * REASON_SIZE];

    text_escape(text, escaped, sizeof(escaped));
    TEXT_FORMAT(broadcast.line, "\r\ngpuvalet: %s\r\n", escaped);
    task_start(server, &kind, &broadcast, sizeof(broadcast), TIMEOUT_MS);
}
