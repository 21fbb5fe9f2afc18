#include "client/cli/lease/acquire.h"

#include "client/cli/lease/preload.h"
#include "client/ipc/gpu_names.h"
#include "client/output/output.h"

#include <assert.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

static enum gpuvalet_power power_level_named(const char *name)
{
    static const char *const words[] = {[GPUVALET_POWER_STANDARD] = "standard",
                                        [GPUVALET_POWER_MIN_SCLK] = "min_sclk",
                                        [GPUVALET_POWER_MIN_MCLK] = "min_mclk",
                                        [GPUVALET_POWER_PEAK] = "peak"};

    if (!name)
        return GPUVALET_POWER_STANDARD;
    /* The driver's own names begin with "profile_". */
    for (enum gpuvalet_power level = GPUVALET_POWER_STANDARD; level <= GPUVALET_POWER_PEAK; level++)
        if (strcasecmp(name, words[level]) == 0 || strcasecmp(name, format("profile_%s", words[level])) == 0)
            return level;
    usage_error("--stable-power takes standard, min_sclk, min_mclk or peak, not '%s'", name);
}

static int add_gpus(struct lease_options *options, const char *list)
{
    int r = gpu_names_add(&options->gpus, &options->gpu_count, list);

    if (r < 0)
        return r;
    return library_result(gpuvalet_request_set_gpus(options->request, join(options->gpus, options->gpu_count)));
}

static int apply_option(struct lease_options *options, int key)
{
    struct gpuvalet_request *request = options->request;

    options->has_terms |= key >= OPTION_WAIT && key <= OPTION_NOTE;
    switch (key) {
    case 'n':
        options->count = (uint32_t)option_number("-n", optarg, 1, UINT32_MAX);
        gpuvalet_request_set_count(request, options->count);
        return 0;
    case 'g':
        return add_gpus(options, optarg);
    case OPTION_MIN_VRAM:
        options->min_vram_bytes = option_size("--min-vram", optarg);
        gpuvalet_request_set_min_vram(request, options->min_vram_bytes);
        return 0;
    case OPTION_WAIT:
        gpuvalet_request_set_wait(request, option_duration("--wait", optarg));
        return 0;
    case OPTION_FOR:
        gpuvalet_request_set_duration(request, option_length("--for", optarg));
        return 0;
    case OPTION_STABLE_POWER:
        return library_result(gpuvalet_request_set_power(request, power_level_named(optarg)));
    case OPTION_SHARED:
        gpuvalet_request_set_shared(request, true);
        return 0;
    case OPTION_SHARED_MEMORY:
        options->shared_memory = true;
        gpuvalet_request_set_shared_memory(request, true);
        return 0;
    case OPTION_NOTE:
        return library_result(gpuvalet_request_set_note(request, optarg));
    case OPTION_ALIGN:
        options->align = true;
        options->align_threshold = optarg ? option_size("--align-2m", optarg) : ALIGN_THRESHOLD_DEFAULT;
        return 0;
    default:
        assert(key == OPTION_JSON);
        options->json = true;
        return 0;
    }
}

const struct lease_options *lease_options_read(const struct command *command, int argc, char **argv)
{
    static struct lease_options options;
    int r = library_result(gpuvalet_request_new(&options.request));

    for (int key; r == 0 && (key = command_next_option(command, argc, argv)) != -1;)
        r = apply_option(&options, key);
    if (r < 0)
        exit(report_failure(r));
    if (options.count > 0 && options.gpu_count > 0)
        usage_error("-n asks for any GPUs and -g for certain ones; give only one of them");
    return &options;
}

int acquire_lease(enum gpuvalet_kind kind, const struct lease_options *options, struct gpuvalet_lease **lease)
{
    const char *wanted = options->count > 1 ? format("%u GPUs", options->count) : "a GPU";

    if (options->gpu_count > 0)
        wanted = format("GPU %s", join(options->gpus, options->gpu_count));
    return acquire_with_progress(kind, options->request, wanted, lease);
}
