/* Reading and replacing the history's files, for helpers: all of it may wait for the disk. New records go to one file,
 * which gets the next number when it is full. A numbered file may have a digest beside it. */
#pragma once

#include "proto/history_record.h"

#include <stdio.h>

#define HISTORY_NEWEST "history.jsonl"

struct history_name {
    char text[40];
};

struct history_name history_file_name(uint64_t number);
struct history_name history_digest_name(uint64_t number);

struct history_listing {
    size_t count;
    uint64_t *numbers; /* oldest first; the caller frees them */
};

int history_list(int directory, struct history_listing *listing);
uint64_t history_last_number(const struct history_listing *listing); /* 0 for none */

/* A file as it was when it was opened. One that does not exist is empty. */
struct history_file {
    const char *bytes;
    size_t size;
};

#define AUTO_HISTORY_FILE __attribute__((cleanup(history_file_close)))
int history_file_open(int directory, const char *name, struct history_file *file);
void history_file_close(struct history_file *file);

/* Moves `line`, which starts zeroed, on to the next one. A line has no line end. */
bool history_next_line(const struct history_file *file, struct json_span *line);

/* A file's new contents, which replace it at a stroke. Committing closes the draft, whatever the result. */
FILE *history_draft_open(int directory);
int history_draft_commit(int directory, FILE *draft, const char *name);

/* When a record was written. */
struct moment {
    uint64_t at, uptime_ms;
    char boot[64];
};

bool moment_is_of_boot(const struct moment *moment, struct json_span boot);
void moment_set(struct moment *moment, const struct record *record);

/* For writing. A record that is about no GPU begins with the second, and may get fields before it is ended. */
void history_put_line(FILE *out, struct json_span line);
void history_put_start(FILE *out, const char *event, const struct moment *moment);
void history_put_string(FILE *out, const char *key, struct json_span string);
void history_put_end(FILE *out);
void history_put_mark(FILE *out, const struct moment *moment);
