#include "daemon/store/history_answer.h"

#include "common/base/scope.h"
#include "daemon/store/history_digest.h"

#include <fcntl.h>
#include <inttypes.h>

/* A GPU that the caller had, and that has not been cleaned since. */
struct used_gpu {
    char pci[24];
    int partition;
    uint64_t lease;
};

struct answer {
    const struct history_question *question;
    FILE *out;
    uint64_t skipped_lines;
    struct moment last;
    size_t used_count;
    struct used_gpu used[RECORD_GPUS_MAX];
    struct record record;
};

static struct used_gpu *find_used(struct answer *answer, const struct record_gpu *gpu)
{
    for (struct used_gpu *used = answer->used; used < answer->used + answer->used_count; used++)
        if (used->partition == gpu->partition && json_is(gpu->pci, used->pci))
            return used;
    return NULL;
}

static void note_used(struct answer *answer, const struct record_gpu *gpu, uint64_t lease)
{
    struct used_gpu *used = find_used(answer, gpu);

    if (!used && answer->used_count < COUNT_OF(answer->used) && gpu->pci.length < sizeof(used->pci)) {
        used = &answer->used[answer->used_count++];
        *(char *)mempcpy(used->pci, gpu->pci.start, gpu->pci.length) = '\0';
        used->partition = gpu->partition;
    }
    if (used)
        used->lease = lease;
}

static void put_outcome(const struct answer *answer, const struct record_gpu *gpu, uint64_t lease)
{
    const struct record *record = &answer->record;
    FILE *out = answer->out;

    history_put_start(out, record_event_name(record->event), &answer->last);
    fprintf(out, ",\"lease\":%" PRIu64, lease);
    history_put_string(out, "result", record->result);
    history_put_string(out, "reason", record->reason);
    fprintf(out, ",\"gpus\":[{\"pci\":\"%.*s\"", (int)gpu->pci.length, gpu->pci.start);
    history_put_string(out, "id", gpu->id);
    if (gpu->partition >= 0)
        fprintf(out, ",\"partition\":%d,\"partitions\":%" PRIu64, gpu->partition, gpu->partitions);
    fputs_unlocked("}]}\n", out);
}

/* The record names the last lease to begin, which on a shared GPU can be a stranger's. */
static void pass_outcome(struct answer *answer, struct json_span line)
{
    const struct record *record = &answer->record;

    for (size_t i = 0; record->lease && i < record->gpu_count; i++) {
        struct used_gpu *used = find_used(answer, &record->gpus[i]);
        if (!used)
            continue;
        if (record->gpu_count == 1 && record->uid == answer->question->uid)
            history_put_line(answer->out, line);
        else
            put_outcome(answer, &record->gpus[i], used->lease);
        if (record->event == RECORD_CLEAN)
            *used = answer->used[--answer->used_count];
    }
}

static bool is_callers(const struct answer *answer)
{
    return answer->question->uid < 0 || answer->record.uid == answer->question->uid;
}

static void pass_if_own(struct answer *answer, struct json_span line)
{
    const struct record *record = &answer->record;
    bool of_lease = record->event == RECORD_GRANT || record->event == RECORD_END || record->event == RECORD_EXIT;
    bool first = !answer->last.at;

    /* A lease that a reboot cut off counts until the last record of its boot, whoever's that is. */
    if (!first && !moment_is_of_boot(&answer->last, record->boot)) {
        history_put_mark(answer->out, &answer->last);
        answer->used_count = 0;
    }
    moment_set(&answer->last, record);
    if (first)
        history_put_mark(answer->out, &answer->last);
    if (record_is_outcome(record))
        pass_outcome(answer, line);
    if (!is_callers(answer) || (!of_lease && record->event != RECORD_TRIMMED))
        return;
    history_put_line(answer->out, line);
    for (size_t i = 0; !record->inside && i < record->gpu_count; i++)
        note_used(answer, &record->gpus[i], record->lease);
}

static void pass_if_named(const struct answer *answer, struct json_span line)
{
    const struct history_question *question = answer->question;
    const struct record *record = &answer->record;

    if ((record->event != RECORD_GRANT && record->event != RECORD_END) || record->lease != question->lease ||
        !moment_is_of_boot(&question->now, record->boot))
        return;
    if (is_callers(answer)) {
        history_put_line(answer->out, line);
        return;
    }
    history_put_start(answer->out, "withheld", &question->now);
    history_put_end(answer->out);
}

static void pass_file(struct answer *answer, const struct history_file *file)
{
    const struct history_question *question = answer->question;

    for (struct json_span line = {0}; !ferror_unlocked(answer->out) && history_next_line(file, &line);) {
        if (question->uid < 0 && !question->lease)
            history_put_line(answer->out, line);
        else if (!record_parse(line, &answer->record))
            answer->skipped_lines++;
        else if (question->lease)
            pass_if_named(answer, line);
        else if (answer->record.event != RECORD_DIGEST)
            pass_if_own(answer, line);
    }
}

/* Were the newest file to get its number between the two steps, it would be missed or read twice. */
static int list_with_newest(int directory, struct history_listing *listing, struct history_file *newest)
{
    int r = history_list(directory, listing);

    for (uint64_t before = UINT64_MAX; r == 0 && before != history_last_number(listing);) {
        before = history_last_number(listing);
        history_file_close(newest);
        r = history_file_open(directory, HISTORY_NEWEST, newest);
        if (r < 0)
            break;
        free(listing->numbers);
        r = history_list(directory, listing);
    }
    return r;
}

static int pass_files(struct answer *answer, const char *path)
{
    AUTO_CLOSE int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_HISTORY_FILE struct history_file newest = {0};
    struct history_listing listing = {0};
    int r = directory < 0 ? -errno : list_with_newest(directory, &listing, &newest);

    for (size_t i = 0; r == 0 && i < listing.count; i++) {
        AUTO_HISTORY_FILE struct history_file file = {0};
        r = history_open_from(directory, listing.numbers[i], answer->question->from_at, &file);
        pass_file(answer, &file);
    }
    free(listing.numbers);
    if (r == 0)
        pass_file(answer, &newest);
    return r;
}

void history_answer(const char *directory, const struct history_question *question, FILE *out)
{
    struct answer answer = {.question = question, .out = out};
    int r = pass_files(&answer, directory);

    if (answer.last.at)
        history_put_mark(out, &answer.last);
    history_put_start(out, "done", &question->now);
    fprintf(out, ",\"skipped_lines\":%" PRIu64, answer.skipped_lines);
    if (r < 0)
        fprintf(out, ",\"reason\":\"%s\"", strerrordesc_np(-r));
    history_put_end(out);
}
