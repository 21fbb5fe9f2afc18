/* What the GPUs did, as lines of `NUMBER EVENT key=value ...`. gpu_log.py lists the events. */
#ifndef EMULATOR_LOG_H
#define EMULATOR_LOG_H

#include "tests/emulator/gpu.h"

struct evbuffer;

/* The format gives the event's name and its own keys. Each function adds the keys that say where it happened. */
__attribute__((format(printf, 1, 2))) void log_plain(const char *format, ...);
__attribute__((format(printf, 2, 3))) void log_gpu(const struct gpu *gpu, const char *format, ...);
__attribute__((format(printf, 3, 4))) void log_partition(const struct gpu *gpu, unsigned xcc, const char *format, ...);
__attribute__((format(printf, 2, 3))) void log_queue(const struct queue *queue, const char *format, ...);

/* Lines go to standard error, and from now on there too. */
void log_send_to(struct evbuffer *output);

/* Keeps the last line's number at that physical address of the guest, so that its own events can be put in order with
 * the GPUs'. 0 ends that. */
void log_count_at(uint64_t address);

#endif
