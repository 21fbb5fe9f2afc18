/* The part of the history that one caller has asked for, and may see. */
#pragma once

#include "daemon/store/history_files.h"

struct history_question {
    int64_t uid;      /* whose leases; -1 for all of the history */
    uint64_t from_at; /* earlier records may be left out */
    uint64_t lease;   /* only this one, of the present boot; or 0 */
    struct moment now;
};

/* Blocks, on the disk and on the reader. The last line says that it is the last, and what went wrong. */
void history_answer(const char *directory, const struct history_question *question, FILE *out);
