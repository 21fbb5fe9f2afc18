#pragma once

#include <stdint.h>

/* Brings the numbered files within their part of `max_bytes`, and gives each a digest. It blocks, and is safe to repeat
 * and to kill. Only one may run at a time. */
int history_tidy(const char *directory, uint64_t max_bytes);
