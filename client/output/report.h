/* The JSON that commands print. Running out of memory exits, so nothing here fails. */
#pragma once

#include "client/ipc/words.h"

#include <json-c/json_object.h>
#include <stdbool.h>
#include <stdint.h>

/* {"version": 1}, to which a command adds its fields. */
json_object *report_new(void);

/* Prints it and frees it. Whatever a terminal would act on is escaped. */
void report_print(json_object *report, bool one_line);

/* Each adds a field to an object or, where `key` is NULL, an item to a list. */
json_object *report_object(json_object *parent, const char *key);
json_object *report_list(json_object *parent, const char *key);
void report_null(json_object *parent, const char *key);
void report_text(json_object *parent, const char *key, const char *text); /* NULL is null; bad UTF-8 becomes U+FFFD */
void report_flag(json_object *parent, const char *key, bool value);
void report_number(json_object *parent, const char *key, uint64_t value);
void report_number_if(json_object *parent, const char *key, bool present, uint64_t value); /* else null */
