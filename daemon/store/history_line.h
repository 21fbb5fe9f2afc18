#pragma once

#include "daemon/report/history_feed.h"

/* One line of JSON, as docs/history.md describes it. The caller frees it. NULL without memory. */
char *history_line(const struct history_entry *entry, const char *boot);
