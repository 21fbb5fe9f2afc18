/* gpuvalet_receipt: a receipt whose fields are found by name. */
#include "client/ipc/receipt.h"
#include "client/lib/include/gpuvalet.h"
#include "common/base/escape.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct gpuvalet_receipt {
    struct reply reply;
    struct receipt_fields *gpus;
};

static int fill(struct gpuvalet_receipt *receipt)
{
    const Wire__Receipt *message = receipt->reply.message->receipt;
    struct arena *arena = &receipt->reply.arena;

    receipt->gpus = arena_alloc(arena, message->n_gpus * sizeof(*receipt->gpus));
    if (!receipt->gpus)
        return client_fail_memory();
    for (size_t i = 0; i < message->n_gpus; i++) {
        receipt->gpus[i] = receipt_fields(message->gpus[i]);
        for (size_t j = 0; j < RECEIPT_FIELD_COUNT; j++) {
            struct receipt_field *field = &receipt->gpus[i].all[j];
            if (!field->text)
                continue;
            char *escaped = text_escaped(field->text);
            field->text = escaped ? arena_copy_text(arena, escaped) : NULL;
            free(escaped);
            if (!field->text)
                return client_fail_memory();
        }
    }
    return 0;
}

int gpuvalet_receipt_get(uint64_t lease_id, struct gpuvalet_receipt **receipt)
{
    *receipt = calloc(1, sizeof(**receipt));
    if (!*receipt)
        return client_fail_memory();

    int r = receipt_ask(lease_id, &(*receipt)->reply);
    if (r == 0)
        r = fill(*receipt);
    if (r < 0) {
        gpuvalet_receipt_free(*receipt);
        *receipt = NULL;
    }
    return r;
}

uint64_t gpuvalet_receipt_lease_id(const struct gpuvalet_receipt *receipt)
{
    return receipt->reply.message->receipt->lease;
}

size_t gpuvalet_receipt_gpu_count(const struct gpuvalet_receipt *receipt)
{
    return receipt->reply.message->receipt->n_gpus;
}

static const struct receipt_field *find_field(const struct gpuvalet_receipt *receipt, size_t gpu, const char *name)
{
    for (size_t i = 0; gpu < gpuvalet_receipt_gpu_count(receipt) && i < RECEIPT_FIELD_COUNT; i++)
        if (strcmp(receipt->gpus[gpu].all[i].name, name) == 0)
            return &receipt->gpus[gpu].all[i];
    return NULL;
}

const char *gpuvalet_receipt_text(const struct gpuvalet_receipt *receipt, size_t gpu, const char *name)
{
    const struct receipt_field *field = find_field(receipt, gpu, name);

    return field ? field->text : NULL;
}

int gpuvalet_receipt_number(const struct gpuvalet_receipt *receipt, size_t gpu, const char *name, uint64_t *number)
{
    const struct receipt_field *field = find_field(receipt, gpu, name);

    *number = 0;
    if (!field || field->type == FIELD_TEXT)
        return client_fail(-EINVAL, "the receipt has no number '%s' for a GPU at index %zu; see libgpuvalet(3)", name,
                           gpu);
    if (!field->present)
        return client_fail(-ENODATA, "the receipt has no value for %s, as that never happened", name);
    *number = field->number;
    return 0;
}

char *gpuvalet_receipt_json(const struct gpuvalet_receipt *receipt)
{
    char *json = receipt_json(receipt->reply.message->receipt);

    if (!json)
        (void)client_fail_memory();
    return json;
}

void gpuvalet_receipt_free(struct gpuvalet_receipt *receipt)
{
    if (receipt)
        reply_free(&receipt->reply);
    free(receipt);
}
