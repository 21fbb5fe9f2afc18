#include "client/cli/history/receipt_print.h"

#include "client/ipc/receipt.h"
#include "client/output/describe.h"
#include "client/output/output.h"
#include "common/base/scope.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

enum {
    LABEL_COLUMNS = 22
};

static void print_line(const char *label, const char *text)
{
    printf("%s", pad(format("  %s", label), LABEL_COLUMNS));
    print_wrapped(stdout, text, LABEL_COLUMNS, LABEL_COLUMNS, output_columns());
}

/* To the second and with the date, since a receipt is kept. */
static const char *moment(bool known, uint64_t at_ms)
{
    time_t at = (time_t)(at_ms / 1000);
    struct tm then;
    char text[48];

    if (!known || !localtime_r(&at, &then) || !strftime(text, sizeof(text), "%F %T %z", &then))
        return "not on record";
    return format("%s", text);
}

static const char *describe_cleaner(const char *cleaning)
{
    static const char *const words[][2] = {{"firmware", "the driver's cleaner shader"},
                                           {"scrub", "gpuvalet's scrub shader"},
                                           {"none", "no cleaner ran"},
                                           {"off", "it has Clean=off"}};

    for (size_t i = 0; i < sizeof(words) / sizeof(words[0]); i++)
        if (strcmp(cleaning, words[i][0]) == 0)
            return format("%s (%s)", cleaning, words[i][1]);
    return cleaning;
}

static void print_vram(const Wire__GpuReceipt *gpu)
{
    const Wire__Wipe *wipe = gpu->wipe;

    print_line("VRAM written",
               format("%" PRIu64 " of %s", wipe ? wipe->wiped_bytes : 0, describe_bytes(gpu->vram_bytes)));
    if (wipe) {
        print_line("Driver's reserve", describe_bytes(wipe->reserved_bytes));
        if (wipe->unwiped_bytes)
            print_line("Not written", describe_bytes(wipe->unwiped_bytes));
        if (wipe->stranded_bytes)
            print_line("Of that, stranded", format("%s with no owner", describe_bytes(wipe->stranded_bytes)));
        if (wipe->gds_bytes)
            print_line("GDS written", describe_bytes(wipe->gds_bytes));
        print_line("Wiped", moment(true, wipe->ended_at));
    }
    if (gpu->vram_own)
        print_line("Used since", "only by this lease's tenant");
}

void receipt_print_text(const Wire__Receipt *receipt)
{
    printf("Receipt for lease %" PRIu64 "\n", receipt->lease);
    for (size_t i = 0; i < receipt->n_gpus; i++) {
        const Wire__GpuReceipt *gpu = receipt->gpus[i];

        printf("\n%s: %s\n", paint(COLOUR_BOLD, format("GPU %s (%s)", gpu->id, gpu->pci)),
               gpu->shortfall ? paint(COLOUR_RED, "incomplete") : paint(COLOUR_GREEN, "complete"));
        if (gpu->shortfall)
            print_line("Shortfall", gpu->shortfall);
        print_line("Last holder left", moment(gpu->has_left_at, gpu->left_at));
        print_line("Cleaner", describe_cleaner(gpu->cleaning));
        print_line("Cleaned", moment(gpu->has_cleaned_at, gpu->cleaned_at));
        print_vram(gpu);
        print_line("Canary last passed", moment(gpu->has_verified_at, gpu->verified_at));
        print_line("Kernel", gpu->kernel);
        print_line("Firmware", gpu->firmware);
        print_line("Serial number", gpu->serial ? gpu->serial : "the driver gives none");
    }
}

void receipt_print_json(const Wire__Receipt *receipt)
{
    AUTO_FREE char *json = must(receipt_json(receipt));

    (void)fputs(json, stdout);
}
