#include "client/cli/lease/acquire.h"

#include "client/cli/lease/preload.h"
#include "client/ipc/gpu_names.h"
#include "client/output/output.h"
#include "client/output/power_names.h"
#include "common/base/gfx_target.h"
#include "common/base/quantity.h"

#include <assert.h>
#include <ctype.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

static bool is_power_level(const char *word)
{
    return power_level_named(word) != GPUVALET_POWER_NONE;
}

static bool is_size(const char *word)
{
    uint64_t bytes;

    return size_parse(word, &bytes) == 0;
}

static bool is_number(const char *word)
{
    return *word && !word[strspn(word, "0123456789")];
}

/* `--for 2 hours`, `--min-vram 16 GB`. A number other than 0 is no quantity without its unit. */
static void take_unit(int argc, char **argv, int (*parse)(const char *, uint64_t *))
{
    uint64_t value;

    if (optind < argc && parse(optarg, &value) < 0 && parse(format("%s %s", optarg, argv[optind]), &value) == 0)
        optarg = (char *)format("%s %s", optarg, argv[optind++]);
}

static bool is_plain_word(const char *word)
{
    return isalpha((unsigned char)*word) && strcasecmp(word, "forever") != 0;
}

static int set_power(struct lease_options *options, const char *name)
{
    options->power = name ? power_level_named(name) : GPUVALET_POWER_STANDARD;
    if (options->power == GPUVALET_POWER_NONE)
        usage_error("--stable-power takes standard, min_sclk, min_mclk or peak, not '%s'", name);
    return library_result(gpuvalet_request_set_power(options->request, options->power));
}

static int set_target(struct lease_options *options, const char *name)
{
    static char target[GFX_TARGET_SIZE];
    struct error error;

    if (gfx_target_parse(name, target, &error) < 0)
        usage_error("%s", error.text);
    options->target = target;
    return library_result(gpuvalet_request_set_target(options->request, target));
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
        if (strpbrk(optarg, ",:"))
            usage_error("-n takes how many GPUs, not which; for certain ones, type -g %s", optarg);
        options->count = (uint32_t)option_number("-n", optarg, 1, UINT32_MAX);
        gpuvalet_request_set_count(request, options->count);
        return 0;
    case 'g':
        if (strcasecmp(optarg, "all") == 0)
            usage_error("there is no GPU 'all'; say how many, as in -n 4, or which, as in -g 0-3");
        options->gpus_look_like_count = option_was_long() && is_number(optarg) && options->gpu_count == 0;
        return add_gpus(options, optarg);
    case OPTION_MIN_VRAM:
        options->min_vram_bytes = option_size("--min-vram", optarg);
        gpuvalet_request_set_min_vram(request, options->min_vram_bytes);
        return 0;
    case OPTION_TARGET:
        return set_target(options, optarg);
    case OPTION_AT:
    case OPTION_UNTIL:
        return 0;
    case OPTION_WAIT:
        options->wait_ms = option_duration("--wait", optarg);
        options->has_wait = options->wait_ms != GPUVALET_FOREVER;
        gpuvalet_request_set_wait(request, options->wait_ms);
        return 0;
    case OPTION_FOR:
        options->duration_ms = option_length("--for", optarg);
        gpuvalet_request_set_duration(request, options->duration_ms);
        return 0;
    case OPTION_STABLE_POWER:
        return set_power(options, optarg);
    case OPTION_SHARED:
        options->shared = true;
        gpuvalet_request_set_shared(request, true);
        return 0;
    case OPTION_SHARED_MEMORY:
        options->shared_memory = true;
        gpuvalet_request_set_shared_memory(request, true);
        return 0;
    case OPTION_NOTE:
        options->note = optarg;
        return library_result(gpuvalet_request_set_note(request, optarg));
    case OPTION_DETACH:
        options->detach = true;
        return 0;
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

    for (int key; r == 0 && (key = command_next_option(command, argc, argv)) != -1;) {
        /* The last word is the command to run, whatever it is called. */
        int end = command->options_first ? argc - 1 : argc;

        if (key == OPTION_STABLE_POWER) /* with no command to follow, a wrong level is named as such */
            option_take_next_word(end, argv, command->options_first ? is_power_level : is_plain_word);
        if (key == OPTION_ALIGN)
            option_take_next_word(end, argv, is_size);
        if (key == OPTION_FOR || key == OPTION_WAIT || key == OPTION_MIN_VRAM)
            take_unit(end, argv, key == OPTION_MIN_VRAM ? size_parse : duration_parse);
        if (key == OPTION_AT || key == OPTION_UNTIL)
            *(key == OPTION_AT ? &options.at : &options.until) = option_time_words(argc, argv);
        r = apply_option(&options, key);
    }
    if (r < 0)
        exit(report_failure(r));
    if (options.count > 0 && options.gpu_count > 0)
        usage_error("-n asks for any GPUs and -g for certain ones; give only one of them");
    /* Slurm and Docker count with this option, and no count is 0. */
    if (options.gpus_look_like_count && strspn(options.gpus[0], "0") == 0)
        say("--gpus %s takes GPU number %s; -n %s gives any %s GPU%s", options.gpus[0], options.gpus[0],
            options.gpus[0], options.gpus[0], strcmp(options.gpus[0], "1") == 0 ? "" : "s");
    return &options;
}

int acquire_lease(enum gpuvalet_kind kind, const struct lease_options *options, struct gpuvalet_lease **lease)
{
    const char *wanted = options->count > 1 ? format("%u GPUs", options->count) : "a GPU";

    if (options->gpu_count > 0)
        wanted = format("GPU %s", join(options->gpus, options->gpu_count));
    return acquire_with_progress(kind, options->request, wanted, lease);
}
