#include "client/cli/history/print_text.h"

#include "client/output/output.h"
#include "common/base/quantity.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>

enum {
    USER_COLUMNS = 10,
    GPUS_COLUMNS = 6,
    DETAIL_INDENT = 6,
};

static const char *outcome(const struct past_gpu *gpu)
{
    return gpu->cleaned ? gpu->cleaned : gpu->quarantine ? "quarantined" : "-";
}

static void print_row(uint64_t lease, const char *user, const char *gpus, const char *from, const char *length,
                      const char *used, const char *ended, const char *cleaned)
{
    printf("%-5" PRIu64 " %s %s %-16s %-7s %-7s %s %s\n", lease, pad(user, USER_COLUMNS), pad(gpus, GPUS_COLUMNS), from,
           length, used, pad(ended, 11), clip(cleaned, 14));
}

/* The label is safe text. */
static void print_detail(const char *label, const char *text)
{
    static size_t columns; /* asking takes a system call */

    if (!text)
        return;
    if (!columns)
        columns = output_columns();

    /* Most details are short and plain, and wrapping each would slow down a long history. */
    size_t plain = 0;
    while (text[plain] >= ' ' && text[plain] <= '~')
        plain++;
    if (!text[plain] && DETAIL_INDENT + strlen(label) + strlen(": ") + plain <= columns)
        printf("%*s%s: %s\n", DETAIL_INDENT, "", label, text);
    else
        print_wrapped(stdout, format("%s: %s", label, text), 0, DETAIL_INDENT, columns);
}

static void print_outcomes(const struct past_lease *lease)
{
    const char *each = "";

    for (size_t i = 0; i < lease->gpu_count; i++)
        each = format("%s%s%s %s", each, i ? ", " : "", lease->gpus[i].id, outcome(&lease->gpus[i]));
    print_detail("cleaned", each);
}

static const char *exit_text(const struct past_lease *lease)
{
    const char *signal = lease->signal && lease->signal < NSIG ? sigabbrev_np((int)lease->signal) : NULL;

    if (!lease->has_exit_status)
        return lease->command && lease->state != PAST_RUNNING ? "unknown" : NULL;
    return format("%" PRIu64 "%s", lease->exit_status, signal ? format(" (SIG%s)", signal) : "");
}

void past_print_lease(const struct selection *selection, const struct past_lease *lease, const char *user)
{
    const char *gpus = lease->gpus[0].id;
    const char *owner = lease->kube_namespace ? lease->kube_namespace : user;
    bool alike = true;

    if (selection->lease_count == 0)
        printf("%s\n",
               paint(COLOUR_BOLD, "LEASE USER       GPUS   FROM             HELD    USED    ENDED       CLEANED"));
    for (size_t i = 1; i < lease->gpu_count; i++) {
        gpus = format("%s,%s", gpus, lease->gpus[i].id);
        alike &= strcmp(outcome(&lease->gpus[i]), outcome(&lease->gpus[0])) == 0;
    }
    bool fits = strlen(gpus) <= GPUS_COLUMNS;
    struct quantity_text length = duration_format(lease->held_ms);
    print_row(lease->id, owner, fits ? gpus : format("%zu GPUs", lease->gpu_count), clock_time(lease->since_at),
              past_end_is_unknown(lease) ? format("%s+", length.text) : length.text,
              lease->has_used_ms ? duration_format(lease->used_ms).text : "-",
              lease->cause ? lease->cause : past_state_word(lease->state), alike ? outcome(&lease->gpus[0]) : "mixed");
    print_detail("claim", lease->claim);
    for (size_t i = 0; i < lease->pod_count; i++)
        print_detail("pod", format("%s/%s", owner, lease->pods[i]));
    print_detail("user", !lease->kube_namespace && text_columns(safe(user)) > USER_COLUMNS ? user : NULL);
    print_detail("GPUs", fits ? NULL : gpus);
    if (!alike)
        print_outcomes(lease);
    print_detail("in reservation", lease->inside ? format("%" PRIu64, lease->inside) : NULL);
    print_detail("command", lease->command);
    print_detail("exit status", exit_text(lease));
    print_detail("note", lease->note);
    print_detail("reason", lease->cause && strcmp(lease->cause, "exited") != 0 ? lease->reason : NULL);
    for (size_t i = 0; i < lease->gpu_count; i++) {
        const struct past_gpu *gpu = &lease->gpus[i];

        if (gpu->quarantine)
            print_detail(format("GPU %s was quarantined", safe(gpu->id)), gpu->quarantine);
        if (gpu->drain)
            print_detail(format("GPU %s was drained", safe(gpu->id)), gpu->drain);
        /* "none" and "off" speak for themselves. */
        if (gpu->remark && strcmp(outcome(gpu), "none") != 0 && strcmp(outcome(gpu), "off") != 0)
            print_detail(format("when GPU %s was cleaned", safe(gpu->id)), gpu->remark);
    }
}

static void print_usage(const struct selection *selection)
{
    bool any_unknown = false;
    bool any_trimmed = false;
    bool any_unmeasured = false;

    printf("\n%s\n", paint(COLOUR_BOLD, format("%-32s %6s %10s %11s", "USER", "LEASES", "GPU-HOURS", "USED")));
    for (size_t i = 0; i < selection->user_count; i++) {
        const struct past_usage *usage = selection->users[i];
        bool used_more = usage->measured && (usage->unmeasured || usage->trimmed_at);

        printf("%s %6zu %10.2f%c %10s%s\n", pad(usage->user, 32), usage->leases, usage->gpu_hours,
               usage->end_unknown || usage->trimmed_at ? '+' : ' ',
               usage->measured ? format("%.2f", usage->used_gpu_hours) : "-", used_more ? "+" : "");
        any_unmeasured |= usage->measured && usage->unmeasured;
        any_unknown |= usage->end_unknown;
        any_trimmed |= usage->trimmed_at != 0;
    }
    if (any_unknown || any_trimmed)
        printf("\n+ at least: %s%s%s\n", any_unknown ? "a lease's end is not on record" : "",
               any_unknown && any_trimmed ? ", or " : "", any_trimmed ? "older leases are no longer kept" : "");
    if (any_unmeasured)
        printf("%s+ used at least: some leases were too short to measure, or could not be\n",
               any_unknown || any_trimmed ? "" : "\n");
}

void past_print_rest(const struct selection *selection, const struct past *past)
{
    if (selection->lease_count == 0)
        printf("No leases %son record%s.\n", past->own_only ? "of yours " : "",
               selection->from_at || selection->until_at ? " for that time" : "");
    for (size_t i = 0; i < selection->upkeep_count; i++) {
        const struct past_upkeep *upkeep = &selection->upkeep[i];

        print_wrapped(stdout,
                      format("GPU %s was %s at %s: %s", upkeep->gpu->id, upkeep->gpu->drain ? "drained" : "quarantined",
                             clock_time(upkeep->at), upkeep->gpu->drain ? upkeep->gpu->drain : upkeep->gpu->quarantine),
                      0, 0, output_columns());
        scratch_free();
    }
    if (selection->lease_count > 0)
        print_usage(selection);
    if (selection->lease_count > 0 && past->own_only && !selection->user)
        printf("\nThese are your own leases. An admin sees everybody's.\n");
}
