#include "daemon/tasks/users/terminals.h"

#include "common/base/escape.h"
#include "common/base/scope.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void write_to_each(const char *root, const char *directory, const char *prefix,
                          const struct terminals_input *input, const char *line)
{
    char path[PATH_MAX];

    TEXT_FORMAT(path, "%s%s", root, directory);
    AUTO_CLOSEDIR DIR *nodes = opendir(path);
    for (const struct dirent *node; nodes && (node = readdir(nodes));) {
        struct stat file;

        if (strncmp(node->d_name, prefix, strlen(prefix)) != 0 ||
            !isdigit((unsigned char)node->d_name[strlen(prefix)]) ||
            fstatat(dirfd(nodes), node->d_name, &file, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISCHR(file.st_mode) ||
            file.st_uid != input->uid || (input->only[0] && strcmp(node->d_name, input->only) != 0))
            continue;

        AUTO_CLOSE int fd = openat(dirfd(nodes), node->d_name, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        if (fd >= 0 && write(fd, line, strlen(line)) < 0)
            continue; /* a full terminal goes without */
    }
}

static int work(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct terminals_input *input = in;
    char escaped[2 * sizeof(input->text)];
    char line[sizeof(escaped) + 16];

    (void)out;
    (void)error;
    text_escape(escaped, sizeof(escaped), input->text);
    TEXT_FORMAT(line, "\r\ngpuvalet: %s\r\n", escaped);
    write_to_each(host->options.root, "/dev/pts", "", input, line);
    if (input->uid != 0) /* every unused console is root's */
        write_to_each(host->options.root, "/dev", "tty", input, line);
    return 0;
}

const struct task_kind terminals_task = {
    .what = "writing to terminals", .input_size = sizeof(struct terminals_input), .work = work};
