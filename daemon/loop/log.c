#include "daemon/loop/log.h"

#include "common/base/escape.h"
#include "common/base/text.h"
#include "daemon/loop/backlog.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define JOURNAL_SOCKET "/run/systemd/journal/socket"

enum {
    MESSAGE_SIZE = 2048,
    FIELDS_MAX = 16
};

bool log_debugging;

static struct backlog backlog;
static unsigned long dropped;

/* Writes each byte of a control character or of bad UTF-8 as \xNN. */
static void escape(const char *text, char *escaped, size_t size)
{
    size_t used = 0;

    while (*text && used + sizeof("\\xNN") <= size) {
        uint32_t character;
        size_t length = text_decode(text, &character);

        if (character == TEXT_INVALID || text_is_control(character))
            used += (size_t)snprintf(escaped + used, size - used, "\\x%02x", (unsigned char)*text++);
        else
            while (length--)
                escaped[used++] = *text++;
    }
    escaped[used] = '\0';
}

/* The variable is inherited, so it counts only when it names our own standard error. */
static bool stderr_is_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat file;
    char own[48];

    if (!stream || fstat(STDERR_FILENO, &file) < 0)
        return false;
    TEXT_FORMAT(own, "%llu:%llu", (unsigned long long)file.st_dev, (unsigned long long)file.st_ino);
    return strcmp(stream, own) == 0;
}

void log_start(struct event_base *events)
{
    backlog_start(&backlog, events);
}

void log_stop(void)
{
    backlog_stop(&backlog);
}

/* In the journal's own protocol, a line for each field, as sd_journal_send waits for as long as journald likes. */
static bool send_entry(int priority, const char *const *fields, const char *message)
{
    static char entry[FIELDS_MAX * (MESSAGE_SIZE + 1) + 1];
    char field[MESSAGE_SIZE];

    backlog.socket = stderr_is_journal() ? JOURNAL_SOCKET : NULL;
    if (!backlog.socket) {
        TEXT_FORMAT(entry, "gpuvaletd: %s\n", message);
        return backlog_send(&backlog, entry);
    }
    TEXT_FORMAT(entry, "MESSAGE=%s\nPRIORITY=%d\nSYSLOG_IDENTIFIER=gpuvaletd\n", message, priority);
    for (int count = 3; fields && *fields && count < FIELDS_MAX; fields++, count++) {
        escape(*fields, field, sizeof(field));
        TEXT_APPEND(entry, "%s\n", field);
    }
    return backlog_send(&backlog, entry);
}

void log_fields(int priority, const char *const *fields, const char *format, ...)
{
    char message[MESSAGE_SIZE];
    char escaped[MESSAGE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    escape(message, escaped, sizeof(escaped));
    if (dropped) {
        TEXT_FORMAT(message, "%lu messages were lost here, as nothing read the log", dropped);
        dropped = send_entry(LOG_WARNING, NULL, message) ? 0 : dropped;
    }
    dropped += dropped || !send_entry(priority, fields, escaped);
}
