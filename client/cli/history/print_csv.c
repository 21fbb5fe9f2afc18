#include "client/cli/history/print_csv.h"

#include "client/output/output.h"
#include "common/base/scope.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

/* Scripts rely on the order, so a new column goes at the end. */
static const char header[] = "id,boot,kind,user,uid,gpus,inside,state,since,ended,held_ms,used_ms,gpu_hours,"
                             "used_gpu_hours,cause,exit_status,signal,command,note,reason,namespace,claim,pods\r\n";

static bool is_printable_ascii(const char *text)
{
    while (*text >= ' ' && *text <= '~')
        text++;
    return !*text;
}

/* A spreadsheet runs a cell that begins with one of these, even in quotes, and takes one that begins with ' as text. */
static bool looks_like_formula(const char *text)
{
    text += strspn(text, " \"");
    return *text && strchr("=+-@", *text);
}

/* A spreadsheet that splits at semicolons takes no notice of our quotes, so a cell may begin after each semicolon. Tabs
 * are spelled out. */
static void put_text(const char *text)
{
    putchar_unlocked(',');
    if (!text)
        return;
    text = is_printable_ascii(text) ? text : safe(text);
    fputs_unlocked(looks_like_formula(text) ? "\"'" : "\"", stdout);
    for (; *text; text++) {
        if (*text == '"')
            putchar_unlocked('"');
        putchar_unlocked(*text);
        if (*text == ';' && looks_like_formula(text + 1))
            putchar_unlocked('\'');
    }
    putchar_unlocked('"');
}

static void put_number(bool present, uint64_t number)
{
    putchar_unlocked(',');
    if (present)
        printf("%" PRIu64, number);
}

static void put_hours(bool present, double hours)
{
    putchar_unlocked(',');
    if (present)
        printf("%.6f", hours);
}

/* In UTC, so that rows sort and subtract across a change of the clocks. */
static void put_time(bool present, uint64_t at_ms)
{
    time_t seconds = (time_t)(at_ms / 1000);
    char text[48];
    struct tm parts;

    putchar_unlocked(',');
    if (present && gmtime_r(&seconds, &parts) && strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%SZ", &parts))
        fputs_unlocked(text, stdout);
}

static void put_pods(const struct past_lease *lease)
{
    AUTO_FREE char *names = NULL;
    size_t size;
    FILE *list = lease->pod_count ? must(open_memstream(&names, &size)) : NULL;

    for (size_t i = 0; i < lease->pod_count; i++)
        (void)fprintf(list, i ? " %s" : "%s", lease->pods[i]);
    if (list)
        must(fclose(list) == 0 ? names : NULL);
    put_text(names);
}

void past_csv_lease(const struct selection *selection, const struct past_lease *lease, const char *user)
{
    const char *gpus = lease->gpus[0].id;

    if (selection->lease_count == 0)
        fputs_unlocked(header, stdout);
    for (size_t i = 1; i < lease->gpu_count; i++)
        gpus = format("%s %s", gpus, lease->gpus[i].id); /* "0,1" is a number in much of the world */
    printf("%" PRIu64, lease->id);
    put_text(lease->boot);
    put_text(lease->kind);
    put_text(user);
    put_number(lease->uid >= 0, (uint64_t)lease->uid);
    put_text(gpus);
    put_number(lease->inside != 0, lease->inside);
    put_text(past_state_word(lease->state));
    put_time(true, lease->since_at);
    put_time(lease->state == PAST_ENDED, lease->until_at);
    put_number(true, lease->held_ms);
    put_number(lease->has_used_ms, lease->used_ms);
    put_hours(true, past_gpu_hours(lease, selection));
    put_hours(lease->has_used_ms, past_used_gpu_hours(lease, selection));
    put_text(lease->cause);
    put_number(lease->has_exit_status, lease->exit_status);
    put_number(lease->signal != 0, lease->signal);
    put_text(lease->command);
    put_text(lease->note);
    put_text(lease->reason);
    put_text(lease->kube_namespace);
    put_text(lease->claim);
    put_pods(lease);
    fputs_unlocked("\r\n", stdout);
}

void past_csv_rest(const struct selection *selection, const struct past *past)
{
    (void)past;
    if (selection->lease_count == 0)
        fputs_unlocked(header, stdout);
}
