/* Asks the daemon for a receipt, and flattens it into the fields that the library and the JSON output both show. */
#pragma once

#include "client/ipc/connection.h"

enum {
    RECEIPT_FIELD_COUNT = 19
};

struct receipt_field {
    const char *name;
    enum {
        FIELD_TEXT,
        FIELD_NUMBER,
        FIELD_FLAG
    } type;
    bool present;
    uint64_t number;
    const char *text;
};

struct receipt_fields {
    struct receipt_field all[RECEIPT_FIELD_COUNT];
};

struct receipt_fields receipt_fields(const Wire__GpuReceipt *gpu);

/* The JSON, with a newline at its end. The caller frees it. NULL when out of memory. */
char *receipt_json(const Wire__Receipt *receipt);

/* GPUVALET_LEASE, or 0 where that is no number. */
uint64_t receipt_inherited_lease(void);

/* For a lease that has not ended; 0 means the caller's. On success the reply has a receipt. */
int receipt_ask(uint64_t lease, struct reply *reply);
