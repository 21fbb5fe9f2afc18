#include "daemon/tasks/machine/cdi.h"

#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/policy/policy.h"

#include <errno.h>
#include <json-c/json.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CDI_DIRECTORY "/run/cdi"
#define CDI_VERSION "0.5.0" /* the first whose names may begin with a digit, and the last that Podman 4.3 reads */

struct spec {
    json_object *top;
    json_object *devices;
    const char *socket_path;
    bool incomplete; /* for want of memory */
};

struct cdi_device {
    json_object *nodes;
    json_object *named; /* its hook's environment; NULL for `any` */
};

/* Adds to an object or, without a key, to a list. */
static json_object *add(struct spec *spec, json_object *parent, const char *key, json_object *value)
{
    if (parent && value &&
        (key ? json_object_object_add(parent, key, value) : json_object_array_add(parent, value)) == 0)
        return value;
    json_object_put(value);
    spec->incomplete = true;
    return NULL;
}

static void add_text(struct spec *spec, json_object *parent, const char *key, const char *text)
{
    add(spec, parent, key, json_object_new_string(text));
}

static void add_node(struct spec *spec, json_object *nodes, const char *path)
{
    json_object *node = add(spec, nodes, NULL, json_object_new_object());

    add_text(spec, node, "path", path);
    add_text(spec, node, "permissions", "rw");
}

static void add_render_nodes(struct spec *spec, struct cdi_device device, const struct partition *partitions,
                             uint32_t count)
{
    char text[48];

    for (uint32_t i = 0; i < count; i++) {
        TEXT_FORMAT(text, "/dev/dri/renderD%u", partitions[i].render_minor);
        add_node(spec, device.nodes, text);
        TEXT_FORMAT(text, "GPUVALET_NAMED_%u=1", partitions[i].render_minor);
        if (device.named)
            add_text(spec, device.named, NULL, text);
    }
}

/* Returns its environment. */
static json_object *add_hook(struct spec *spec, json_object *edits, const char *stage)
{
    json_object *hook = add(spec, add(spec, edits, "hooks", json_object_new_array()), NULL, json_object_new_object());
    char variable[PATH_MAX];

    add_text(spec, hook, "hookName", stage);
    add_text(spec, hook, "path", GPUVALET_LIBEXECDIR "/gpuvalet-oci-hook");
    add_text(spec, add(spec, hook, "args", json_object_new_array()), NULL, "gpuvalet-oci-hook");
    json_object *environment = add(spec, hook, "env", json_object_new_array());
    TEXT_FORMAT(variable, "GPUVALET_SOCKET=%s", spec->socket_path);
    add_text(spec, environment, NULL, variable);
    return environment;
}

/* An engine merges the nodes of all the names that a container has, and `any` has every node. So each name has a
 * poststop hook of its own, which lists the nodes that it asks for outright. An image can set variables, but no hook.
 */
static struct cdi_device add_device(struct spec *spec, const char *name)
{
    json_object *device = add(spec, spec->devices, NULL, json_object_new_object());

    add_text(spec, device, "name", name);
    json_object *edits = add(spec, device, "containerEdits", json_object_new_object());
    json_object *nodes = add(spec, edits, "deviceNodes", json_object_new_array());
    json_object *named = add_hook(spec, edits, "poststop");
    if (strcmp(name, "any") != 0)
        return (struct cdi_device){nodes, named};
    add_text(spec, add(spec, edits, "env", json_object_new_array()), NULL, "GPUVALET_ANY_GPU=1");
    return (struct cdi_device){nodes, NULL};
}

static void add_gpu(struct spec *spec, uint32_t index, const struct gpu *gpu)
{
    char name[24];

    TEXT_FORMAT(name, "%u", index);
    add_render_nodes(spec, add_device(spec, name), gpu->partitions, gpu->partition_count);
    for (uint32_t i = 0; gpu->partitioned && i < gpu->partition_count; i++) {
        TEXT_FORMAT(name, "%u.%u", index, gpu->partitions[i].index);
        add_render_nodes(spec, add_device(spec, name), &gpu->partitions[i], 1);
    }
}

static bool has_mode(const struct config *config, const struct findings *findings, uint32_t index, enum gpu_mode mode)
{
    const struct gpu *gpu = &findings->machine.gpus[index];
    struct gpu_settings settings;

    config_gpu_settings(config, gpu->pci, findings->gpus[index].display || gpu->integrated, &settings);
    return gpu->usable && settings.mode == mode;
}

static bool add_pool(struct spec *spec, const char *name, const struct config *config, const struct findings *findings,
                     enum gpu_mode mode)
{
    struct cdi_device device = {0};

    for (uint32_t i = 0; i < findings->machine.gpu_count; i++) {
        if (!has_mode(config, findings, i, mode))
            continue;
        device = device.nodes ? device : add_device(spec, name);
        add_render_nodes(spec, device, findings->machine.gpus[i].partitions, findings->machine.gpus[i].partition_count);
    }
    return device.nodes != NULL;
}

static void describe(struct spec *spec, const struct config *config, const struct findings *findings)
{
    static const char *const pools[] = {"all", "any"};

    add_text(spec, spec->top, "cdiVersion", CDI_VERSION);
    add_text(spec, spec->top, "kind", "gpuvalet/gpu");
    spec->devices = add(spec, spec->top, "devices", json_object_new_array());
    for (uint32_t i = 0; i < findings->machine.gpu_count; i++)
        if (has_mode(config, findings, i, MODE_MANAGED) || has_mode(config, findings, i, MODE_OPEN))
            add_gpu(spec, i, &findings->machine.gpus[i]);
    for (size_t i = 0; i < COUNT_OF(pools); i++)
        if (!add_pool(spec, pools[i], config, findings, MODE_MANAGED))
            add_pool(spec, pools[i], config, findings, MODE_OPEN);

    json_object *edits = add(spec, spec->top, "containerEdits", json_object_new_object());
    add_hook(spec, edits, "createRuntime");
    if (findings->machine.kfd_major)
        add_node(spec, add(spec, edits, "deviceNodes", json_object_new_array()), "/dev/kfd");
}

/* A daemon with a state directory of its own is an experiment, which no engine should find by itself. */
static void spec_path(const struct options *options, char *path, size_t size)
{
    if (strcmp(options->state_directory, RUNTIME_DEFAULT_DIRECTORY) == 0)
        text_format(path, size, CDI_DIRECTORY "/gpuvalet.json");
    else
        text_format(path, size, "%s/cdi.json", options->state_directory);
}

static int replace(const char *path, json_object *top)
{
    int style = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
    const char *text = json_object_to_json_string_ext(top, style);

    if (!text)
        return -ENOMEM;
    if (strncmp(path, CDI_DIRECTORY "/", strlen(CDI_DIRECTORY "/")) == 0 && mkdir(CDI_DIRECTORY, 0755) == 0)
        (void)chmod(CDI_DIRECTORY, 0755);
    return file_replace(path, text, 0644); /* engines read only what ends in .json or .yaml, and so no draft */
}

void cdi_withdraw(const struct options *options)
{
    char path[PATH_MAX];

    spec_path(options, path, sizeof(path));
    (void)unlink(path);
}

int cdi_publish(const struct options *options, const struct config *config, const struct findings *findings,
                struct error *error)
{
    struct spec spec = {.top = json_object_new_object(), .socket_path = options->socket_path};
    char path[PATH_MAX];

    spec_path(options, path, sizeof(path));
    describe(&spec, config, findings);
    bool empty = spec.incomplete || json_object_array_length(spec.devices) == 0; /* which no engine accepts */
    int r = spec.incomplete ? -ENOMEM : empty ? 0 : replace(path, spec.top);
    json_object_put(spec.top);
    if (r < 0 || empty)
        cdi_withdraw(options);
    if (r < 0)
        error_set(error, r, "cannot write %s: %m. Containers cannot ask for gpuvalet/gpu until `gpuvalet reload` can",
                  path);
    return r;
}
