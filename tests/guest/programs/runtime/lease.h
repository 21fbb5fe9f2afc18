/* The lease on which a scenario runs, with an SDMA queue, and the steps that scenarios share. */
#pragma once

#include "tests/guest/programs/scenario.h"

#include <stdint.h>
#include <sys/resource.h>

enum {
    PAGE = 4096,
    MIB = 1 << 20,
    PATIENCE_MS = 60000,
    DESCRIPTORS = 1024,
    FEW_DESCRIPTORS = 64,
};

extern struct gpuvalet_request *request;
extern struct gpuvalet_lease *lease;
extern struct gpuvalet_queue *queue; /* with the smallest ring */
extern struct gpuvalet_buffer *latch;
extern volatile uint32_t *latch_word;

struct gpuvalet_buffer *new_buffer(enum gpuvalet_memory memory, uint64_t size);
void set_up(void);
void finish(void);

/* Until let_go(), with a packet that polls memory. */
uint64_t hold(void);

void let_go(void);
uint32_t first_word(struct gpuvalet_buffer *buffer);
void works(void);

/* As the worker says in a refusal. */
uint64_t in_use(enum gpuvalet_memory memory);

void limit_descriptors(rlim_t count);

/* From now on small buffers are pooled. */
void start_pooling(void);

/* Every call that can fail, and then every free, in the order that a garbage collector might choose. */
void all_calls_fail(struct gpuvalet_buffer *buffer, int error);
