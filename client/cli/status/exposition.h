/* Metrics, in Prometheus's text format or as JSON. */
#pragma once

#include "client/output/report.h"

#include <stddef.h>

enum {
    LABELS_MAX = 8
};

/* The values may be anybody's text. */
struct labels {
    size_t count;
    struct label {
        const char *name;
        const char *value;
    } list[LABELS_MAX];
};

struct labels labels_with(struct labels labels, const char *name, const char *value);

struct exposition {
    json_object *report; /* NULL for text */
    json_object *families;
    json_object *samples;
    const char *family;
};

struct exposition exposition_start(bool json);
void exposition_finish(struct exposition *exposition);

/* Begins gpuvalet_NAME. The samples that follow are its own. */
void exposition_family(struct exposition *exposition, const char *name, const char *type, const char *help);

/* `suffix` is "", or a histogram's "_bucket", "_sum" or "_count". */
void exposition_number(struct exposition *exposition, const char *suffix, struct labels labels, uint64_t value);
void exposition_seconds(struct exposition *exposition, const char *suffix, struct labels labels, uint64_t milliseconds);

/* "0.25", "10". */
const char *seconds_text(uint64_t milliseconds);
