#include "client/cli/history/print_json.h"

#include "client/cli/history/stored_receipt.h"
#include "client/ipc/receipt.h"
#include "client/output/output.h"
#include "client/output/report.h"
#include "common/base/escape.h"

#include <stdio.h>

static bool needs_comma;

/* Most pieces are a few bytes. A call into stdio for each would make a long history take a third longer. */
static char pending[4096];
static size_t pending_length;

static void flush(void)
{
    (void)fwrite_unlocked(pending, 1, pending_length, stdout);
    pending_length = 0;
}

static inline void put_bytes(const char *bytes, size_t length)
{
    if (length > sizeof(pending) - pending_length) {
        flush();
        (void)fwrite_unlocked(bytes, 1, length, stdout);
        return;
    }
    memcpy(pending + pending_length, bytes, length);
    pending_length += length;
}

static inline void put(const char *text)
{
    put_bytes(text, strlen(text));
}

/* NULL for an item of a list. */
static inline void put_key(const char *key)
{
    if (needs_comma)
        put(",");
    needs_comma = true;
    if (!key)
        return;
    put("\"");
    put(key);
    put("\":");
}

static void put_open(const char *key, const char *bracket)
{
    put_key(key);
    put(bracket);
    needs_comma = false;
}

static void put_close(const char *bracket)
{
    put(bracket);
    needs_comma = true;
}

static void put_word(const char *key, const char *word)
{
    put_key(key);
    put(word);
}

static void put_flag(const char *key, bool flag)
{
    put_word(key, flag ? "true" : "false");
}

static void put_number(const char *key, bool present, uint64_t number)
{
    char digits[24];
    char *first = digits + sizeof(digits);

    if (!present) {
        put_word(key, "null");
        return;
    }
    do
        *--first = (char)('0' + number % 10);
    while (number /= 10);
    put_key(key);
    put_bytes(first, (size_t)(digits + sizeof(digits) - first));
}

static void put_hours(const char *key, bool present, double hours)
{
    char text[32] = "null";

    if (present)
        (void)snprintf(text, sizeof(text), "%.6f", hours);
    put_word(key, text);
}

/* Whatever a terminal would act on is escaped, and bad UTF-8 becomes U+FFFD. */
static void put_text(const char *key, const char *text)
{
    if (!text) {
        put_word(key, "null");
        return;
    }
    put_word(key, "\"");
    for (;;) {
        const char *plain = text;

        while (*text >= ' ' && *text <= '~' && *text != '"' && *text != '\\')
            text++;
        put_bytes(plain, (size_t)(text - plain));
        if (!*text)
            break;

        uint32_t character;
        size_t length = text_decode(text, &character);
        if (character == TEXT_INVALID)
            put("\\ufffd");
        else if (length == 1 || text_is_control(character))
            put(format("\\u%04x", character));
        else
            put_bytes(text, length);
        text += length;
    }
    put("\"");
}

static void put_receipt(const Wire__GpuReceipt *receipt)
{
    struct receipt_fields fields = receipt_fields(receipt);

    put_open("receipt", "{");
    for (const struct receipt_field *field = fields.all; field < fields.all + RECEIPT_FIELD_COUNT; field++) {
        if (field->type == FIELD_TEXT)
            put_text(field->name, field->text);
        else if (field->type == FIELD_FLAG)
            put_flag(field->name, field->number);
        else
            put_number(field->name, field->present, field->number);
    }
    put_close("}");
}

static void put_gpu(const char *bracket, const struct past_gpu *gpu, uint64_t at)
{
    struct arena arena = ARENA(SIZE_MAX);
    const Wire__GpuReceipt *receipt = past_receipt(gpu, &arena);

    put_open(NULL, bracket);
    put_text("id", gpu->id);
    put_text("pci", gpu->pci);
    put_number("partition", gpu->partition >= 0, (uint64_t)gpu->partition);
    put_text("cleaned", gpu->cleaned);
    put_text("remark", gpu->remark);
    put_text("quarantine", gpu->quarantine);
    put_text("drain", gpu->drain);
    put_number("at", at != 0, at);
    if (receipt)
        put_receipt(receipt);
    else
        put_word("receipt", "null");
    put_close("}");
    arena_free(&arena);
}

static void put_beginning(void)
{
    needs_comma = false;
    put_open(NULL, "{");
    put_number("version", true, REPORT_VERSION);
    put_open("leases", "[");
}

void past_report_lease(const struct selection *selection, const struct past_lease *lease, const char *user)
{
    if (selection->lease_count == 0)
        put_beginning();
    put_open(NULL, "\n{");
    put_number("id", true, lease->id);
    put_text("boot", lease->boot);
    put_text("kind", lease->kind);
    put_text("user", user);
    put_number("uid", lease->uid >= 0, (uint64_t)lease->uid);
    put_text("namespace", lease->kube_namespace);
    put_text("pod", lease->pod_count ? lease->pods[0] : NULL);
    put_text("claim", lease->claim);
    put_open("pods", "[");
    for (size_t i = 0; i < lease->pod_count; i++)
        put_text(NULL, lease->pods[i]);
    put_close("]");
    put_text("note", lease->note);
    put_text("command", lease->command);
    put_number("inside", lease->inside != 0, lease->inside);
    put_text("state", past_state_word(lease->state));
    put_number("since_at", true, lease->since_at);
    put_number("ended_at", lease->state == PAST_ENDED, lease->until_at);
    put_number("held_ms", true, lease->held_ms);
    put_number("used_ms", lease->has_used_ms, lease->used_ms);
    put_number("exit_status", lease->has_exit_status, lease->exit_status);
    put_number("signal", lease->signal != 0, lease->signal);
    put_text("cause", lease->cause);
    put_text("reason", lease->reason);
    put_hours("gpu_hours", true, past_gpu_hours(lease, selection));
    put_hours("used_gpu_hours", lease->has_used_ms, past_used_gpu_hours(lease, selection));
    put_open("gpus", "[");
    for (size_t i = 0; i < lease->gpu_count; i++)
        put_gpu("{", &lease->gpus[i], lease->gpus[i].handled_at);
    put_close("]}");
    flush();
}

void past_report_rest(const struct selection *selection, const struct past *past)
{
    bool complete = !selection->upkeep_trimmed && !selection_reaches_too_far(selection, past);

    if (selection->lease_count == 0)
        put_beginning();
    put_close("\n]");
    put_open("users", "[");
    for (size_t i = 0; i < selection->user_count; i++) {
        const struct past_usage *usage = selection->users[i];

        put_open(NULL, "\n{");
        put_text("user", usage->user);
        put_number("uid", usage->uid >= 0, (uint64_t)usage->uid);
        put_number("leases", true, usage->leases);
        put_hours("gpu_hours", true, usage->gpu_hours);
        put_hours("used_gpu_hours", usage->measured, usage->used_gpu_hours);
        put_flag("used_at_least", usage->unmeasured || usage->trimmed_at);
        put_flag("at_least", usage->end_unknown || usage->trimmed_at);
        put_number("trimmed_at", usage->trimmed_at != 0, usage->trimmed_at);
        put_close("}");
        complete &= !usage->trimmed_at;
    }
    put_close("\n]");
    put_open("upkeep", "[");
    for (size_t i = 0; i < selection->upkeep_count; i++)
        put_gpu("\n{", selection->upkeep[i].gpu, selection->upkeep[i].at);
    put_close("\n]");
    put_number("first_record_at", past->first_at != 0, past->first_at);
    put_number("skipped_lines", true, past->skipped_lines);
    put_flag("complete", complete);
    put_flag("own_only", past->own_only);
    put_close("}\n");
    flush();
}
