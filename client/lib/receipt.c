#include "client/lib/receipt.h"

#include "common/base/escape.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct gpuvalet_receipt {
    struct reply reply;
    struct receipt_fields *gpus;
};

static struct receipt_field text_field(const char *name, const char *text)
{
    return (struct receipt_field){name, FIELD_TEXT, text != NULL, 0, text};
}

static struct receipt_field number_field(const char *name, bool present, uint64_t number)
{
    return (struct receipt_field){name, FIELD_NUMBER, present, number, NULL};
}

static struct receipt_field flag_field(const char *name, bool flag)
{
    return (struct receipt_field){name, FIELD_FLAG, true, flag, NULL};
}

struct receipt_fields receipt_fields(const Wire__GpuReceipt *gpu)
{
    static const Wire__Wipe no_wipe = WIRE__WIPE__INIT;
    bool wiped = gpu->wipe;
    const Wire__Wipe *wipe = wiped ? gpu->wipe : &no_wipe;

    return (struct receipt_fields){{
        text_field("id", gpu->id),
        text_field("pci", gpu->pci),
        text_field("cleaning", gpu->cleaning),
        number_field("left_at", gpu->has_left_at, gpu->left_at),
        number_field("cleaned_at", gpu->has_cleaned_at, gpu->cleaned_at),
        number_field("verified_at", gpu->has_verified_at, gpu->verified_at),
        number_field("wiped_at", wiped, wipe->ended_at),
        number_field("vram_bytes", true, gpu->vram_bytes),
        number_field("vram_wiped_bytes", true, wipe->wiped_bytes),
        number_field("vram_reserved_bytes", wiped, wipe->reserved_bytes),
        number_field("vram_unwiped_bytes", wiped, wipe->unwiped_bytes),
        number_field("vram_stranded_bytes", wiped, wipe->stranded_bytes),
        flag_field("vram_own", gpu->vram_own),
        number_field("gds_wiped_bytes", wiped, wipe->gds_bytes),
        text_field("kernel", gpu->kernel),
        text_field("firmware", gpu->firmware),
        text_field("serial", gpu->serial),
        flag_field("complete", !gpu->shortfall),
        text_field("shortfall", gpu->shortfall),
    }};
}

uint64_t receipt_inherited_lease(void)
{
    const char *text = secure_getenv("GPUVALET_LEASE");

    return text && !text[strspn(text, "0123456789")] ? strtoull(text, NULL, 10) : 0;
}

int receipt_ask(uint64_t lease, struct reply *reply)
{
    Wire__ReceiptQuery query = WIRE__RECEIPT_QUERY__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;

    query.has_lease = query.has_inherited = true;
    query.lease = lease;
    query.inherited = receipt_inherited_lease();
    request.body_case = WIRE__REQUEST__BODY_RECEIPT;
    request.receipt = &query;
    int r = connection_ask(NULL, &request, deadline_after(ANSWER_TIMEOUT_MS), reply);
    if (r == 0 && !reply->message->receipt)
        return client_fail(-EPROTO, "gpuvaletd's answer holds no receipt");
    return r;
}

static int fill(struct gpuvalet_receipt *receipt)
{
    const Wire__Receipt *told = receipt->reply.message->receipt;
    struct arena *arena = &receipt->reply.arena;

    receipt->gpus = arena_alloc(arena, told->n_gpus * sizeof(*receipt->gpus));
    if (!receipt->gpus)
        return client_fail_memory();
    for (size_t i = 0; i < told->n_gpus; i++) {
        receipt->gpus[i] = receipt_fields(told->gpus[i]);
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

void gpuvalet_receipt_free(struct gpuvalet_receipt *receipt)
{
    if (receipt)
        reply_free(&receipt->reply);
    free(receipt);
}
