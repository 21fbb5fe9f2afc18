#include "client/slurm/gres.h"

#include "client/ipc/feed.h"
#include "client/output/describe.h"
#include "client/slurm/devices.h"
#include "common/base/file.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    CPU_MAX = 8192,
    SOCKET_MAX = 64
};

/* The CPU sockets in Slurm's order, which is by their lowest CPU. Slurm numbers cores socket by socket. */
struct sockets {
    size_t count;
    long package[SOCKET_MAX];
    unsigned cores[SOCKET_MAX];
};

/* The number that the file begins with, or -1. */
static long first_number(const char *path)
{
    char text[32];

    return file_read(text, sizeof(text), "%s", path) > 0 && isdigit((unsigned char)text[0]) ? strtol(text, NULL, 10)
                                                                                            : -1;
}

static long cpu_fact(const char *root, long cpu, const char *name)
{
    return first_number(format("%s/sys/devices/system/cpu/cpu%ld/topology/%s", root, cpu, name));
}

static size_t socket_index(const struct sockets *sockets, long package)
{
    size_t index = 0;

    while (index < sockets->count && sockets->package[index] != package)
        index++;
    return index;
}

static void read_sockets(const char *root, struct sockets *sockets)
{
    for (long cpu = 0; cpu < CPU_MAX; cpu++) {
        if (cpu_fact(root, cpu, "thread_siblings_list") != cpu)
            continue;
        long package = cpu_fact(root, cpu, "physical_package_id");
        size_t index = socket_index(sockets, package);
        if (package < 0 || index == SOCKET_MAX)
            continue;
        sockets->count += index == sockets->count;
        sockets->package[index] = package;
        sockets->cores[index]++;
    }
}

/* Slurm schedules by socket, so a GPU gets all of its NUMA node's socket. */
static const char *cores_near(const char *root, const struct sockets *sockets, const Wire__Unit *device)
{
    unsigned first = 0;

    if (sockets->count < 2 || !device->has_numa_node)
        return "";
    long cpu = first_number(format("%s/sys/devices/system/node/node%u/cpulist", root, device->numa_node));
    size_t index = socket_index(sockets, cpu_fact(root, cpu, "physical_package_id"));
    if (index == sockets->count)
        return "";
    for (size_t i = 0; i < index; i++)
        first += sockets->cores[i];
    return format(" Cores=%u-%u", first, first + sockets->cores[index] - 1);
}

/* "instinct_mi300x", and "instinct_mi300x_1of8" for a partition. Slurm would take a leading digit for a count. */
static const char *type_of(const Wire__Status *status, const Wire__Unit *device)
{
    const char *type = "";
    size_t partitions = 0;

    for (const char *at = describe_name(device); *at; at++)
        if (isalnum((unsigned char)*at))
            type = format("%s%s%c", type, *type && !isalnum((unsigned char)at[-1]) ? "_" : "", tolower(*at));
    if (!isalpha((unsigned char)*type))
        type = format("amd%s%s", *type ? "_" : "", type);
    for (size_t i = 0; i < status->n_gpus; i++)
        partitions += strcmp(status->gpus[i]->pci, device->pci) == 0;
    return partitions > 1 ? format("%s_1of%zu", type, partitions) : type;
}

struct gres {
    const Wire__Unit *device;
    const char *type;
};

/* Slurm prefers GPUs with more links between them. */
static int links_between(const Wire__Unit *one, const Wire__Unit *other)
{
    if (one == other)
        return -1;
    if (strcmp(one->pci, other->pci) == 0)
        return 2;
    return one->xgmi_hive != 0 && one->xgmi_hive == other->xgmi_hive;
}

static const char *links_of(const struct gres *list, size_t count, const Wire__Unit *device)
{
    const char *links = " Links=";

    for (size_t i = 0; i < count; i++)
        links = format("%s%s%d", links, i > 0 ? "," : "", links_between(device, list[i].device));
    return count > 1 ? links : "";
}

/* Slurm numbers GPUs type by type, and Links= goes by those numbers. */
static size_t list_by_type(const Wire__Status *status, struct gres *list)
{
    size_t count = 0;

    for (size_t i = 0; i < status->n_gpus; i++) {
        const Wire__Unit *device = status->gpus[i];

        if (!device->scheduler || !device->has_render_minor || device->mode == WIRE__UNIT__MODE__IGNORE)
            continue;
        struct gres gres = {device, type_of(status, device)};
        size_t index = count;
        while (index > 0 && strcmp(list[index - 1].type, gres.type) != 0)
            index--;
        index = index > 0 ? index : count;
        memmove(&list[index + 1], &list[index], (count++ - index) * sizeof(*list));
        list[index] = gres;
    }
    return count;
}

static const char *totals_of(const struct gres *list, size_t count)
{
    const char *totals = "";

    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && strcmp(list[end].type, list[first].type) == 0)
            end++;
        totals = format("%s%sgpu:%s:%zu", totals, first > 0 ? "," : "", list[first].type, end - first);
    }
    return totals;
}

static void print_list(const struct gres *list, size_t count, const char *prefix, const char *root)
{
    struct sockets sockets = {0};

    read_sockets(root, &sockets);
    printf("# From `gpuvalet slurm gres`. The node's line in slurm.conf needs\n#   Gres=%s\n", totals_of(list, count));
    printf("%sAutoDetect=off\n", prefix);
    /* The gate hides other jobs' GPUs, so Slurm's numbers in ROCR_VISIBLE_DEVICES could only hide the job's own. */
    for (size_t i = 0; i < count; i++)
        printf("%sName=gpu Type=%s File=%s Flags=no_gpu_env%s%s # GPU %s, %s\n", prefix, list[i].type,
               slurm_device_of(list[i].device), cores_near(root, &sockets, list[i].device),
               links_of(list, count, list[i].device), safe(list[i].device->id), safe(list[i].device->pci));
}

int slurm_print_gres(const char *node, const char *root)
{
    struct feed feed;
    int r = feed_open(&feed, false, false);

    if (r == 0) {
        struct gres *list = must(calloc(feed.status->n_gpus + 1, sizeof(*list)));
        size_t count = list_by_type(feed.status, list);

        if (count > 0)
            print_list(list, count, node ? format("NodeName=%s ", node) : "", root);
        else
            r = client_fail(-ENOTSUP, "the scheduler has no usable GPU: put Scheduler=yes under [Daemon] or [GPU ...] "
                                      "in gpuvalet.conf, run `gpuvalet reload`, and see `gpuvalet status`");
        free(list);
    }
    feed_close(&feed);
    return r;
}
