#include "client/cli/options/target.h"

#include "client/ipc/gpu_names.h"
#include "client/output/output.h"

#include <ctype.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

static struct target target;

static void add_gpus(const char *names)
{
    int r = gpu_names_add(&target.gpus, &target.gpu_count, names);

    if (r < 0)
        exit(report_failure(r));
}

int target_next_option(const struct command *command, int argc, char **argv)
{
    for (;;) {
        int key = command_next_option(command, argc, argv);

        if (key == 'g')
            add_gpus(optarg);
        else if (key != OPTION_LEASE)
            return key;
        else if (target.lease)
            usage_error("--lease names one lease; run the command once for each");
        else
            target.lease = option_number("--lease", optarg, 1, UINT64_MAX);
    }
}

const struct target *target_finish(int count, char **names)
{
    for (int i = 0; i < count; i++)
        add_gpus(names[i]);
    if (target.lease && target.gpu_count > 0)
        usage_error("name either GPUs or a --lease, not both");
    return &target;
}

bool name_is_address(const char *name, const char *pci)
{
    return strcasecmp(name, pci) == 0 || strcasecmp(format("0000:%s", name), pci) == 0;
}

struct device_id {
    long gpu;
    long partition; /* -1 where none is named */
};

static bool parse_id(const char *name, struct device_id *id)
{
    char *end;

    if (strncasecmp(name, "AMD:", strlen("AMD:")) == 0)
        name += strlen("AMD:");
    else if (strcasecmp(name, "AMD") == 0)
        name = "0";
    *id = (struct device_id){strtol(name, &end, 10), -1};
    if (end[0] == '.' && isdigit((unsigned char)end[1]))
        id->partition = strtol(end + 1, &end, 10);
    return isdigit((unsigned char)name[0]) && !*end;
}

static bool is_before(struct device_id a, struct device_id b)
{
    return a.gpu != b.gpu ? a.gpu < b.gpu : a.partition >= 0 && b.partition >= 0 && a.partition < b.partition;
}

bool name_covers_device(const char *name, const Wire__Unit *device)
{
    int length = (int)strcspn(name, "-");
    struct device_id own = {strtol(device->id, NULL, 10), device->partition};
    struct device_id first;
    struct device_id last;

    return name_is_address(name, device->pci) || (parse_id(format("%.*s", length, name), &first) &&
                                                  parse_id(name[length] ? name + length + 1 : name, &last) &&
                                                  !is_before(own, first) && !is_before(last, own));
}
