#include "client/slurm/devices.h"

#include "client/ipc/error.h"
#include "client/output/output.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define DRM_DIRECTORY "/dev/dri/"
#define REMEDY "write it again with `gpuvalet slurm gres` and restart slurmd"

/* This node's GPUs in gres.conf: for each, its device file and its type, which may be "". */
struct devices {
    const char *path;
    struct strings files, types;
};

static const char *either(const char *first, const char *second)
{
    return first ? first : second;
}

static const char *resolved(const char *file)
{
    char path[PATH_MAX];

    return realpath(file, path) ? format("%s", path) : file;
}

/* One GPU with several files is known by its render node. */
static const char *chief_file(const struct strings *files)
{
    for (size_t i = 0; i < files->count; i++)
        if (strstr(resolved(files->items[i]), DRM_DIRECTORY "renderD"))
            return files->items[i];
    return files->items[0];
}

static int add_line(struct devices *devices, const char *line)
{
    const char *name = either(slurm_conf_value(line, "Name"), "");
    const char *together = slurm_conf_value(line, "MultipleFiles");
    const char *list = either(together, either(slurm_conf_value(line, "File"), slurm_conf_value(line, "Files")));
    struct strings files = {0};

    if (strcasecmp(name, "shard") == 0 || strcasecmp(name, "mps") == 0)
        return client_fail(-ENOTSUP,
                           "%s has Name=%s, which puts several jobs on one GPU with no clean between them; remove "
                           "that, and split the GPU with `gpuvalet partition`",
                           devices->path, name);
    if (strcasecmp(name, "gpu") != 0 || !list)
        return 0;

    int r = slurm_list_expand(list, &files);
    for (size_t i = 0; r == 0 && i < files.count && !(together && i > 0); i++) {
        strings_add(&devices->files, resolved(together ? chief_file(&files) : files.items[i]));
        strings_add(&devices->types, either(slurm_conf_value(line, "Type"), ""));
    }
    strings_free(&files);
    return r;
}

/* Slurm takes the lines for every node first, and then those that name this one. */
static int read_devices(struct devices *devices, const char *node)
{
    struct strings lines = {0};
    const char *detect = "off";
    int r = slurm_conf_read(devices->path, &lines);

    for (size_t i = 0; r >= 0 && i < lines.count; i++) {
        if (slurm_conf_begins(lines.items[i], "AutoDetect"))
            detect = either(slurm_conf_value(lines.items[i], "AutoDetect"), detect);
        else if (slurm_conf_begins(lines.items[i], "Name"))
            r = add_line(devices, lines.items[i]);
    }
    for (size_t i = 0; r >= 0 && i < lines.count; i++) {
        r = slurm_list_has(either(slurm_conf_value(lines.items[i], "NodeName"), ""), node);
        if (r > 0) {
            detect = either(slurm_conf_value(lines.items[i], "AutoDetect"), detect);
            r = add_line(devices, lines.items[i]);
        }
    }
    strings_free(&lines);
    if (r >= 0 && strcasecmp(detect, "off") != 0)
        return client_fail(-ENOTSUP, "%s has AutoDetect=%s, so it does not say how Slurm numbers the GPUs; " REMEDY,
                           devices->path, detect);
    return r < 0 ? r : 0;
}

static int read_node_gres(const char *slurm_conf, const char *node, const char **gres)
{
    struct strings lines = {0};
    const char *by_default = NULL;
    int r = slurm_conf_read(slurm_conf, &lines);

    for (size_t i = 0; r == 0 && i < lines.count; i++) {
        const char *nodes = either(slurm_conf_value(lines.items[i], "NodeName"), "");

        *gres = either(slurm_conf_value(lines.items[i], "Gres"), by_default);
        if (strcasecmp(nodes, "DEFAULT") == 0)
            by_default = *gres;
        else
            r = slurm_list_has(nodes, node);
    }
    strings_free(&lines);
    if (r == 0 || (r > 0 && !*gres))
        return client_fail(-ENOTSUP,
                           "%s has GPUs of several types, which Slurm numbers in the order of its Gres=, and %s has "
                           "none for it; add the one that `gpuvalet slurm gres` prints",
                           node, slurm_conf);
    return r < 0 ? r : 0;
}

/* Takes the devices that one item of Gres= counts: gpu, gpu:2, gpu:TYPE or gpu:TYPE:2. */
static void take_item(struct devices *devices, const char *item, struct strings *ordered)
{
    const char *type = item + strcspn(item, ":");
    const char *last = strrchr(item, ':');
    bool counted = last && isdigit((unsigned char)last[1]);
    unsigned long count = counted ? strtoul(last + 1, NULL, 10) : 1;

    if (strcmp(format("%.*s", (int)(type - item), item), "gpu") != 0)
        return;
    type = !last || (counted && last == type) ? NULL : format("%.*s", (int)strcspn(type + 1, ":"), type + 1);
    for (size_t i = 0; count > 0 && i < devices->files.count; i++) {
        if (devices->types.items[i] && (!type || strcasecmp(devices->types.items[i], type) == 0)) {
            strings_add(ordered, devices->files.items[i]);
            devices->types.items[i] = NULL;
            count--;
        }
    }
}

static int order_devices(struct devices *devices, const char *slurm_conf, const char *node, struct strings *ordered)
{
    const char *gres = format("gpu:%zu", devices->files.count);

    for (size_t i = 1; i < devices->types.count; i++) {
        if (strcasecmp(devices->types.items[i], devices->types.items[0]) != 0) {
            int r = read_node_gres(slurm_conf, node, &gres);
            if (r < 0)
                return r;
            break;
        }
    }
    for (const char *at = gres; *at; at += *at == ',') {
        take_item(devices, format("%.*s", (int)strcspn(at, ",("), at), ordered);
        at += strcspn(at, ",");
    }
    return 0;
}

const char *slurm_device_of(const Wire__Unit *device)
{
    return device->has_render_minor ? format(DRM_DIRECTORY "renderD%u", device->render_minor) : "";
}

/* After a GPU is split, its render node is its first partition's, so a stale gres.conf would give a job one partition.
 */
static int check_siblings(const struct devices *devices, const Wire__Status *status, const Wire__Unit *device)
{
    for (size_t i = 0; i < status->n_gpus; i++) {
        if (strcmp(status->gpus[i]->pci, device->pci) == 0 &&
            !strings_have(&devices->files, slurm_device_of(status->gpus[i])))
            return client_fail(-ENOTSUP, "%s lacks GPU %s, so it is older than that GPU's partitions; " REMEDY,
                               devices->path, status->gpus[i]->id);
    }
    return 0;
}

static int add_device(const struct devices *devices, const char *file, const Wire__Status *status, struct strings *ids)
{
    if (strncmp(file, DRM_DIRECTORY, strlen(DRM_DIRECTORY)) != 0)
        return 0;
    for (size_t i = 0; i < status->n_gpus; i++) {
        if (strcmp(slurm_device_of(status->gpus[i]), file) == 0) {
            strings_add(ids, format("%s", status->gpus[i]->id));
            return check_siblings(devices, status, status->gpus[i]);
        }
    }
    return client_fail(
        -ENOTSUP, "%s names %s, which is not the render node of any AMD GPU now; see `gpuvalet status`, or " REMEDY,
        devices->path, file);
}

int slurm_devices_resolve(const char *slurm_conf, const char *node, const char *numbers, const Wire__Status *status,
                          struct strings *ids)
{
    struct devices devices = {.path = path_beside(slurm_conf, "gres.conf")};
    struct strings ordered = {0};
    int r = read_devices(&devices, node);

    if (r == 0)
        r = order_devices(&devices, slurm_conf, node, &ordered);
    for (const char *at = numbers; r == 0 && *at; at += *at == ',') {
        char *end;
        unsigned long number = strtoul(at, &end, 10);

        if (!isdigit((unsigned char)*at) || (*end && *end != ','))
            r = client_fail(-EINVAL, "SLURM_JOB_GPUS must be numbers such as 0,2, not '%s'", numbers);
        else if (number >= ordered.count)
            r = client_fail(-ENOTSUP, "the job has Slurm's GPU %lu, and %s gives %s only %zu with a File=; " REMEDY,
                            number, devices.path, node, ordered.count);
        else
            r = add_device(&devices, ordered.items[number], status, ids);
        at = end;
    }
    strings_free(&ordered);
    strings_free(&devices.files);
    strings_free(&devices.types);
    return r;
}
