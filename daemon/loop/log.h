/* The journal under systemd, else standard error. Whatever users wrote stays text. */
#pragma once

#include <stddef.h>
#include <syslog.h>

struct event_base;

/* Logging never waits. Between these two, what the reader does not take at once is kept for it. */
void log_start(struct event_base *events);
void log_stop(void);

/* `fields` are "NAME=value" strings, ended by NULL; or NULL for none. */
void log_fields(int priority, const char *const *fields, const char *format, ...) __attribute__((format(printf, 3, 4)));

#define log_message(priority, ...) log_fields(priority, NULL, __VA_ARGS__)

/* Writes control characters and bad UTF-8 as \xNN. */
void text_escape(const char *text, char *escaped, size_t size);
