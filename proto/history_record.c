#include "proto/history_record.h"

const char *record_event_name(enum record_event event)
{
    static const char *const names[] = {
        [RECORD_GRANT] = "grant",     [RECORD_END] = "end",
        [RECORD_CLEAN] = "clean",     [RECORD_QUARANTINE] = "quarantine",
        [RECORD_TRIMMED] = "trimmed", [RECORD_MARK] = "mark",
        [RECORD_DIGEST] = "digest",   [RECORD_WITHHELD] = "withheld",
        [RECORD_DONE] = "done",       [RECORD_EXIT] = "exit",
        [RECORD_JOIN] = "join",       [RECORD_DRAIN] = "drain",
    };

    return names[event];
}

static enum record_event event_named(struct json_span name)
{
    for (enum record_event event = RECORD_GRANT; event <= RECORD_DONE; event++)
        if (json_is(name, record_event_name(event)))
            return event;
    return RECORD_UNKNOWN;
}

static bool take_gpu(struct json_scanner *scanner, struct record_gpu *gpu)
{
    struct json_span key;
    uint64_t number;

    *gpu = (struct record_gpu){.partition = -1};
    for (bool entered = json_enter_object(scanner); entered && json_next_member(scanner, &key);) {
        if (json_is(key, "pci"))
            gpu->pci = json_string(scanner);
        else if (json_is(key, "id"))
            gpu->id = json_string(scanner);
        else if (json_is(key, "receipt"))
            gpu->receipt = json_skip(scanner);
        else if (json_is(key, "partition"))
            gpu->partition = json_number(scanner, &number) && number < RECORD_GPUS_MAX ? (int)number : -1;
        else if (json_is(key, "partitions"))
            json_number(scanner, &gpu->partitions);
        else
            json_skip(scanner);
    }
    return gpu->id.start && gpu->pci.start;
}

static bool take_gpus(struct json_scanner *scanner, struct record *record)
{
    if (!json_enter_array(scanner))
        return false;
    for (record->gpu_count = 0; json_next_item(scanner); record->gpu_count++)
        if (record->gpu_count == RECORD_GPUS_MAX || !take_gpu(scanner, &record->gpus[record->gpu_count]))
            return false;
    return true;
}

static uint64_t *number_named(struct record *record, struct json_span key)
{
    return json_is(key, "at")              ? &record->at
           : json_is(key, "uptime_ms")     ? &record->uptime_ms
           : json_is(key, "lease")         ? &record->lease
           : json_is(key, "inside")        ? &record->inside
           : json_is(key, "signal")        ? &record->signal
           : json_is(key, "bytes")         ? &record->bytes
           : json_is(key, "skipped_lines") ? &record->skipped_lines
                                           : NULL;
}

static struct json_span *string_named(struct record *record, struct json_span key)
{
    return json_is(key, "boot")        ? &record->boot
           : json_is(key, "user")      ? &record->user
           : json_is(key, "kind")      ? &record->kind
           : json_is(key, "note")      ? &record->note
           : json_is(key, "command")   ? &record->command
           : json_is(key, "result")    ? &record->result
           : json_is(key, "reason")    ? &record->reason
           : json_is(key, "namespace") ? &record->kube_namespace
           : json_is(key, "pod")       ? &record->pod
           : json_is(key, "claim")     ? &record->claim
                                       : NULL;
}

static void take_field(struct json_scanner *scanner, struct json_span key, struct record *record)
{
    uint64_t *number = number_named(record, key);
    struct json_span *string = number ? NULL : string_named(record, key);
    uint64_t uid;

    if (number)
        json_number(scanner, number);
    else if (string)
        *string = json_string(scanner);
    else if (json_is(key, "uid"))
        record->uid = json_number(scanner, &uid) && uid <= UINT32_MAX ? (int64_t)uid : -1;
    else if (json_is(key, "held_ms"))
        record->has_held_ms = json_number(scanner, &record->held_ms);
    else if (json_is(key, "used_ms"))
        record->has_used_ms = json_number(scanner, &record->used_ms);
    else if (json_is(key, "exit_status"))
        record->has_exit_status = json_number(scanner, &record->exit_status);
    else
        json_skip(scanner);
}

bool record_parse(struct json_span line, struct record *record)
{
    struct json_scanner scanner = json_scan(line);
    struct json_span event = {0};
    struct json_span key;
    uint64_t version = 0;
    bool has_since = false;
    bool has_gpus = false;

    memset(record, 0, offsetof(struct record, gpus));
    record->uid = -1;
    for (bool entered = json_enter_object(&scanner); entered && json_next_member(&scanner, &key);) {
        if (json_is(key, "version"))
            json_number(&scanner, &version);
        else if (json_is(key, "event"))
            event = json_string(&scanner);
        else if (json_is(key, "since_at"))
            has_since = json_number(&scanner, &record->since_at);
        else if (!json_is(key, "gpus"))
            take_field(&scanner, key, record);
        else if (!(has_gpus = take_gpus(&scanner, record)))
            return false;
    }
    if (!json_finished(&scanner) || version != HISTORY_FORMAT_VERSION || !event.start || !record->boot.start ||
        !record->at || !has_gpus)
        return false;
    record->event = event_named(event);
    if (record->event == RECORD_JOIN && !record->pod.start)
        return false;
    if (record->event == RECORD_GRANT || record->event == RECORD_END || record->event == RECORD_JOIN)
        return record->lease && has_since;
    return record->event != RECORD_CLEAN || record->result.start;
}
