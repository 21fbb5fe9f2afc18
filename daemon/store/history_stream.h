/* What the daemon and its history writer say to each other, over a stream socket.
 *
 * The daemon sends lines of text: a decimal number, a space, and the rest. If the rest is a record, the number is
 * HistorySize=. If the rest is empty, the number is a ticket, which the writer sends back once all before it is
 * written. The writer also reports, unasked, a failed write and a file that has become full. */
#pragma once

#include <stdint.h>

#define HISTORY_WRITER_NAME "gpuvalet-history"

struct history_report {
    uint64_t ticket; /* or 0 */
    int32_t status;  /* a negative errno, or 0 */
    uint32_t rotated;
};
