/* The daemon's log: the journal under systemd, else standard error. Logging never waits for the reader, and whatever
 * users wrote stays text. Child processes do not log. */
#pragma once

#include <stdbool.h>
#include <syslog.h>

struct event_base;

/* Between these two, what the reader does not take at once is kept for it. */
void log_start(struct event_base *events);
void log_stop(void);

/* Messages of priority LOG_DEBUG are dropped unless this is set. */
extern bool log_debugging;

/* `fields` are "NAME=value" strings, ended by NULL; or NULL for none. */
void log_fields(int priority, const char *const *fields, const char *format, ...) __attribute__((format(printf, 3, 4)));

#define log_message(priority, ...) log_fields(priority, NULL, __VA_ARGS__)
#define log_debug(...) (log_debugging ? log_message(LOG_DEBUG, __VA_ARGS__) : (void)0)
