#include "daemon/tasks/disk/history_writer.h"

#include "daemon/host/process/spawn.h"
#include "daemon/store/history_disk.h"
#include "daemon/store/history_stream.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

static struct history_report take_line(struct history_disk *disk, const char *line, size_t length)
{
    char *rest;
    uint64_t number = strtoull(line, &rest, 10);
    uint64_t full_files = disk->last_number;

    if (*rest++ != ' ' || line[length - 1] != '\n') /* the daemon died in the middle of it */
        return (struct history_report){0};
    if (*rest == '\n')
        return (struct history_report){.ticket = number};

    int status = history_disk_append(disk, rest, (size_t)(line + length - rest), number);
    return (struct history_report){.status = status, .rotated = disk->last_number != full_files};
}

_Noreturn void history_writer_main(int argc, char **argv)
{
    FILE *in = argc == 2 ? fdopen(SPAWN_FIRST_FD, "r") : NULL;
    struct history_disk disk;
    char *line = NULL;
    size_t capacity = 0;

    /* It ends when the daemon closes the socket, after the last line. It dies with a daemon that is killed, so that it
     * cannot race with the next daemon's writer. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, HISTORY_WRITER_NAME);
    (void)signal(SIGTERM, SIG_IGN);
    if (!in || history_disk_open(&disk, argv[1]) < 0)
        _exit(1);
    for (ssize_t length; (length = getline(&line, &capacity, in)) > 0;) {
        struct history_report report = take_line(&disk, line, (size_t)length);

        if (report.ticket || report.status || report.rotated)
            (void)send(SPAWN_FIRST_FD, &report, sizeof(report), MSG_NOSIGNAL);
    }
    _exit(0);
}
