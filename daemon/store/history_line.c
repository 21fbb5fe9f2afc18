#include "daemon/store/history_line.h"

#include "common/base/escape.h"
#include "proto/history_record.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

static void put_key(FILE *out, const char *key)
{
    fputs_unlocked(",\"", out);
    fputs_unlocked(key, out);
    fputs_unlocked("\":", out);
}

static void put_text(FILE *out, const char *key, const char *text)
{
    if (!text || !*text)
        return;
    put_key(out, key);
    text_put_json(out, text);
}

static void put_number(FILE *out, const char *key, bool present, uint64_t number)
{
    if (present)
        fprintf(out, ",\"%s\":%" PRIu64, key, number);
}

/* Under the schema's names, so that a new single field of these types needs no code here. */
static void put_message(FILE *out, const ProtobufCMessage *message)
{
    const ProtobufCMessageDescriptor *schema = message->descriptor;
    const char *separator = "";

    putc_unlocked('{', out);
    for (const ProtobufCFieldDescriptor *field = schema->fields; field < schema->fields + schema->n_fields; field++) {
        const void *value = (const char *)message + field->offset;
        const void *has = (const char *)message + field->quantifier_offset;
        bool is_pointer = field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_MESSAGE;

        if (is_pointer ? !*(const void *const *)value : field->quantifier_offset && !*(const protobuf_c_boolean *)has)
            continue;
        fprintf(out, "%s\"%s\":", separator, field->name);
        separator = ",";
        if (field->type == PROTOBUF_C_TYPE_STRING)
            text_put_json(out, *(const char *const *)value);
        else if (field->type == PROTOBUF_C_TYPE_MESSAGE)
            put_message(out, *(const ProtobufCMessage *const *)value);
        else if (field->type == PROTOBUF_C_TYPE_UINT64)
            fprintf(out, "%" PRIu64, *(const uint64_t *)value);
        else if (field->type == PROTOBUF_C_TYPE_BOOL)
            fputs_unlocked(*(const protobuf_c_boolean *)value ? "true" : "false", out);
        else
            fputs_unlocked("null", out);
    }
    putc_unlocked('}', out);
}

static void put_gpus(FILE *out, const struct history_entry *entry)
{
    fputs_unlocked(",\"gpus\":[", out);
    for (size_t i = 0; i < entry->gpu_count; i++) {
        const struct history_gpu *gpu = &entry->gpus[i];

        fputs_unlocked(i ? ",{\"pci\":" : "{\"pci\":", out);
        text_put_json(out, gpu->pci);
        put_text(out, "id", gpu->id);
        put_number(out, "partition", gpu->partition >= 0, (uint64_t)gpu->partition);
        put_number(out, "partitions", gpu->partitions > 1, gpu->partitions);
        if (gpu->receipt) {
            put_key(out, "receipt");
            put_message(out, gpu->receipt);
        }
        putc_unlocked('}', out);
    }
    putc_unlocked(']', out);
}

static void put_exit(FILE *out, int status)
{
    int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;

    put_number(out, "exit_status", true, (uint64_t)(signal ? 128 + signal : WEXITSTATUS(status)));
    put_number(out, "signal", signal != 0, (uint64_t)signal);
}

char *history_line(const struct history_entry *entry, const char *boot)
{
    static const char *const events[] = {[HISTORY_GRANT] = "grant",
                                         [HISTORY_END] = "end",
                                         [HISTORY_JOIN] = "join",
                                         [HISTORY_CLEAN] = "clean",
                                         [HISTORY_QUARANTINE] = "quarantine",
                                         [HISTORY_EXIT] = "exit",
                                         [HISTORY_DRAIN] = "drain"};
    bool of_lease = entry->event == HISTORY_GRANT || entry->event == HISTORY_JOIN || entry->event == HISTORY_END;
    char *line = NULL;
    size_t length;
    FILE *out = open_memstream(&line, &length);

    if (!out)
        return NULL;
    fprintf(out, "{\"version\":%d", HISTORY_FORMAT_VERSION);
    put_text(out, "event", events[entry->event]);
    put_number(out, "at", true, entry->time_ms);
    put_text(out, "boot", boot);
    put_number(out, "uptime_ms", entry->uptime_ms != 0, entry->uptime_ms);
    put_number(out, "lease", entry->lease != 0, entry->lease);
    put_number(out, "since_at", of_lease, entry->since_ms);
    put_number(out, "held_ms", entry->event == HISTORY_END, entry->held_ms);
    put_number(out, "used_ms", entry->has_used_ms, entry->used_ms);
    put_number(out, "inside", entry->inside != 0, entry->inside);
    put_number(out, "uid", entry->lease && entry->uid >= 0, (uint64_t)entry->uid);
    put_text(out, "user", entry->user);
    put_text(out, "namespace", entry->kube_namespace);
    put_text(out, "pod", entry->pod);
    put_text(out, "claim", entry->claim);
    put_text(out, "kind", entry->kind);
    put_text(out, "note", entry->note);
    put_text(out, "command", entry->command);
    if (entry->exited)
        put_exit(out, entry->exit_status);
    put_text(out, "result", entry->result);
    put_text(out, "reason", entry->reason);
    put_gpus(out, entry);
    fputs_unlocked("}\n", out);

    bool failed = ferror(out);
    if (fclose(out) == 0 && !failed)
        return line;
    free(line);
    return NULL;
}
