#include "client/ipc/receipt.h"

#include "client/ipc/words.h"
#include "common/base/escape.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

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

static void put_field(FILE *out, const struct receipt_field *field)
{
    (void)fprintf(out, "      \"%s\": ", field->name);
    if (!field->present)
        (void)fputs("null", out);
    else if (field->type == FIELD_TEXT)
        text_put_json(out, field->text);
    else if (field->type == FIELD_FLAG)
        (void)fputs(field->number ? "true" : "false", out);
    else
        (void)fprintf(out, "%" PRIu64, field->number);
}

/* By hand, as the library does without a JSON library. */
char *receipt_json(const Wire__Receipt *receipt)
{
    char *json = NULL;
    size_t size;
    FILE *out = open_memstream(&json, &size);

    if (!out)
        return NULL;
    (void)fprintf(out, "{\n  \"version\": %d,\n  \"lease\": %" PRIu64 ",\n  \"gpus\": [", REPORT_VERSION,
                  receipt->lease);
    for (size_t i = 0; i < receipt->n_gpus; i++) {
        struct receipt_fields fields = receipt_fields(receipt->gpus[i]);

        (void)fputs(i ? ",\n    {" : "\n    {", out);
        for (size_t j = 0; j < RECEIPT_FIELD_COUNT; j++) {
            (void)fputs(j ? ",\n" : "\n", out);
            put_field(out, &fields.all[j]);
        }
        (void)fputs("\n    }", out);
    }
    (void)fputs("\n  ]\n}\n", out);

    bool failed = ferror(out);
    if (fclose(out) == 0 && !failed)
        return json;
    free(json);
    return NULL;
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
