#include "tests/emulator/registers.h"

#include <err.h>
#include <inttypes.h>
#include <search.h>

#include "tests/emulator/log.h"

#define SUSPICIOUS_READS 1000

struct cell {
    uint64_t number;
    uint32_t value, after_reset;
    bool constant;
    read_handler *read;
    write_handler *write;
    unsigned instance;
};

uint64_t block_base(const struct gpu *gpu, unsigned id, unsigned instance, unsigned segment)
{
    for (const struct block *block = gpu->chip->blocks; block < gpu->chip->blocks + gpu->chip->block_count; block++)
        if (block->id == id) {
            unsigned per_die = block->per_die ?: 1;

            return block->bases[segment] + instance / per_die * DIE_STRIDE + instance % per_die * block->step;
        }
    errx(1, "%s has no block %u", gpu->chip->name, id);
}

static int compare(const void *one, const void *other)
{
    uint64_t a = ((const struct cell *)one)->number, b = ((const struct cell *)other)->number;

    return (a > b) - (a < b);
}

static struct cell *cell_of(struct gpu *gpu, uint64_t number)
{
    struct cell **found = tfind(&(struct cell){.number = number}, &gpu->registers, compare), *cell;

    if (found)
        return *found;
    cell = zeroed(sizeof(*cell));
    cell->number = number;
    if (!tsearch(cell, &gpu->registers, compare))
        err(1, "tsearch");
    return cell;
}

void on_read(struct gpu *gpu, uint64_t number, read_handler *handler, unsigned instance)
{
    struct cell *cell = cell_of(gpu, number);

    cell->read = handler;
    cell->instance = instance;
}

void on_write(struct gpu *gpu, uint64_t number, write_handler *handler, unsigned instance)
{
    struct cell *cell = cell_of(gpu, number);

    cell->write = handler;
    cell->instance = instance;
}

void register_default(struct gpu *gpu, uint64_t number, uint32_t value)
{
    cell_of(gpu, number)->after_reset = value;
}

void register_constant(struct gpu *gpu, uint64_t number, uint32_t value)
{
    register_default(gpu, number, value);
    cell_of(gpu, number)->constant = true;
}

uint32_t *register_at(struct gpu *gpu, uint64_t number)
{
    return &cell_of(gpu, number)->value;
}

uint64_t register_pair(struct gpu *gpu, uint64_t low, uint64_t high)
{
    return join(*register_at(gpu, low), *register_at(gpu, high));
}

uint32_t register_read(struct gpu *gpu, uint64_t number)
{
    static const struct cell *last;
    static unsigned repeats;
    struct cell *cell = cell_of(gpu, number);

    if (cell->read)
        return cell->read(gpu, cell->instance);
    /* When a new driver hangs, this names the register that needs a meaning. */
    repeats = cell == last ? repeats + 1 : 0;
    last = cell;
    if (repeats == SUSPICIOUS_READS)
        log_gpu(gpu, "polled register=%#" PRIx64 " value=%#x", number, cell->value);
    return cell->value;
}

void register_write(struct gpu *gpu, uint64_t number, uint32_t value)
{
    struct cell *cell = cell_of(gpu, number);

    if (!cell->constant)
        cell->value = value;
    if (cell->write)
        cell->write(gpu, cell->instance, value);
}

static void reset_cell(const void *node, VISIT, int)
{
    struct cell *cell = *(struct cell *const *)node;

    cell->value = cell->after_reset;
}

void registers_reset(struct gpu *gpu)
{
    twalk(gpu->registers, reset_cell);
}
