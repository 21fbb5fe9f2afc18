#include "client/cli/selftest/selftest.h"

#include "client/cli/selftest/kernel.h"
#include "client/cli/selftest/leases.h"
#include "client/cli/selftest/work.h"

#include "client/output/describe.h"
#include "client/output/status_json.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    NAME_COLUMNS = 16,
    VERDICT_COLUMNS = 9,
    VERDICT_COUNT = VERDICT_SKIPPED + 1,
};

/* The names appear in the JSON, so they must not change. */
static const struct step {
    const char *name;
    struct outcome (*run)(struct selftest *test);
    const char *needs; /* an earlier step that must have passed */
} steps[] = {
    {"daemon", selftest_daemon, NULL},
    {"native-lease", selftest_native_lease, "daemon"},
    {"discovery", selftest_discovery, "native-lease"},
    {"gate-opens", selftest_gate_opens, "native-lease"},
    {"power", selftest_power, "native-lease"},
    {"native-end", selftest_hand_over, "native-lease"},
    {"gate-refuses", selftest_gate_refuses, "native-lease"},
    {"brokered-lease", selftest_brokered_lease, "native-lease"},
    {"isolation", selftest_isolation, "brokered-lease"},
    {"memory", selftest_memory, "brokered-lease"},
    {"fill", selftest_fill, "memory"},
    {"copy", selftest_copy, "memory"},
    {"hand-over", selftest_hand_over_with_canary, "brokered-lease"},
    {"clean", selftest_clean, "hand-over"},
    {"canary-control", selftest_canary_control, "brokered-lease"},
    {"canary", selftest_canary, "brokered-lease"},
};

#define STEP_COUNT (sizeof(steps) / sizeof(steps[0]))

static const char *const verdict_words[VERDICT_COUNT] = {"passed", "failed", "skipped"};
static const enum colour verdict_colours[VERDICT_COUNT] = {COLOUR_GREEN, COLOUR_RED, COLOUR_YELLOW};

static struct outcome take_step(struct selftest *test, size_t index, const struct outcome *earlier)
{
    const char *needs = steps[index].needs;

    for (size_t i = 0; needs && i < index; i++)
        if (strcmp(steps[i].name, needs) == 0 && earlier[i].verdict != VERDICT_PASSED)
            return SKIPPED("it needs the step %s", needs);
    return steps[index].run(test);
}

/* The name goes out before the step runs, so that one that hangs shows. */
static void print_name(const struct step *step)
{
    printf("%s", pad(step->name, NAME_COLUMNS));
    fflush(stdout);
}

static void print_outcome(const struct outcome *outcome)
{
    const size_t indent = NAME_COLUMNS + VERDICT_COLUMNS;

    printf("%s", paint(verdict_colours[outcome->verdict], pad(verdict_words[outcome->verdict], VERDICT_COLUMNS)));
    print_wrapped(stdout, outcome->detail, indent, indent, output_columns());
}

static void print_wipe(const Wire__Wipe *wipe)
{
    putchar('\n');
    print_wrapped(stdout,
                  format("The hand-over wiped %" PRIu64 " of %s of VRAM in %" PRIu64 " ms, at %.2f GiB/s. The driver's "
                         "reserve is %s.",
                         wipe->wiped_bytes, describe_bytes(wipe->vram_bytes), wipe->took_ms,
                         (double)wipe_rate(wipe) / (1 << 30), describe_bytes(wipe->reserved_bytes)),
                  0, 0, output_columns());
}

static void print_json(const struct selftest *test, const struct outcome *outcomes, const unsigned *counts)
{
    json_object *report = report_new();

    report_text(report, "gpu", test->id);
    for (size_t i = 0; i < VERDICT_COUNT; i++)
        report_number(report, verdict_words[i], counts[i]);
    json_object *list = report_list(report, "steps");
    for (size_t i = 0; i < STEP_COUNT; i++) {
        json_object *step = report_object(list, NULL);

        report_text(step, "name", steps[i].name);
        report_text(step, "result", verdict_words[outcomes[i].verdict]);
        report_text(step, "detail", outcomes[i].detail);
    }
    report_wipe(report, test->wipe);
    report_print(report, false);
}

static int take_steps(struct selftest *test, bool json)
{
    struct outcome outcomes[STEP_COUNT];
    unsigned counts[VERDICT_COUNT] = {0};
    int status = EX_OK;

    for (size_t i = 0; i < STEP_COUNT; i++) {
        if (!json)
            print_name(&steps[i]);
        outcomes[i] = take_step(test, i, outcomes);
        if (!json)
            print_outcome(&outcomes[i]);
        counts[outcomes[i].verdict]++;
        /* Where it could not even start, the usual statuses say why. */
        if (outcomes[i].verdict == VERDICT_FAILED && status == EX_OK)
            status = !test->id && outcomes[i].error ? exit_status_of(outcomes[i].error) : EXIT_FAILURE;
    }
    if (!json && test->wipe)
        print_wipe(test->wipe);
    if (json)
        print_json(test, outcomes, counts);
    else
        printf("\n%u passed, %u failed, %u could not be checked here\n", counts[VERDICT_PASSED], counts[VERDICT_FAILED],
               counts[VERDICT_SKIPPED]);
    return status;
}

static int run(int argc, char **argv)
{
    struct selftest test = {.status = REPLY_INIT};
    bool json = false;

    for (int key; (key = command_next_option(&selftest_command, argc, argv)) != -1;) {
        if (key == 'g' && (test.wanted || strchr(optarg, ',')))
            usage_error("selftest takes one GPU at a time");
        if (key == 'g')
            test.wanted = optarg;
        json = json || key == OPTION_JSON;
    }
    int status = take_steps(&test, json);
    gpuvalet_lease_free(test.lease);
    reply_free(&test.status);
    return status;
}

const struct command selftest_command = {
    .name = "selftest",
    .summary = "try every step on one GPU, and say what works",
    .description =
        "Leases a GPU twice, natively and through a worker, and checks the gate, the power lock, isolation, "
        "a fill and a copy, the hand-over and, with a canary, the cleaning. It fails if any step does. Run it as an "
        "ordinary user, since the gate lets root through. It counts as a use of the GPU.",
    .options =
        (const struct command_option[]){
            {"gpu", 'g', "GPU", "test this GPU, not the first free one"},
            JSON_OPTION,
            {0},
        },
    .run = run,
};
