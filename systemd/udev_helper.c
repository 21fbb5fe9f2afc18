/* gpuvalet-udev: 72-gpuvalet.rules runs it with an event in its environment, and acts on the properties that it prints.
 */
#include "common/base/directory.h"
#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/config/config.h"
#include "daemon/config/load.h"
#include "daemon/host/udev/node_records.h"

#include <glob.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <sysexits.h>

#define RUNTIME RUNTIME_DEFAULT_DIRECTORY

static const char *property(const char *name)
{
    const char *value = getenv(name);

    return value ? value : "";
}

/* Whether udev has never handled this device before. Its database holds the time of a device's first event. */
static bool is_first_event(void)
{
    char entry[4096] = "\n";
    char this_event[64];
    char id[64];

    if (strcmp(property("ACTION"), "add") != 0)
        return false;
    if (*property("MAJOR"))
        TEXT_FORMAT(id, "c%s:%s", property("MAJOR"), property("MINOR"));
    else
        TEXT_FORMAT(id, "+pci:%s", property("PCI_SLOT_NAME"));
    TEXT_FORMAT(this_event, "\nI:%s\n", property("USEC_INITIALIZED"));
    return file_read(entry + 1, sizeof(entry) - 1, "/run/udev/data/%s", id) == -ENOENT || strstr(entry, this_event);
}

static bool service_is_enabled(void)
{
    struct stat unit;
    glob_t links;

    if (stat("/etc/systemd/system/gpuvalet.service", &unit) == 0 && S_ISCHR(unit.st_mode))
        return false; /* masked */
    bool found = glob("/{etc,run}/systemd/system/*.{wants,requires}/gpuvalet.service", GLOB_BRACE, NULL, &links) == 0;
    globfree(&links);
    return found;
}

static bool has_node(const struct gpu *gpu, const struct node *node)
{
    uint32_t minor;

    if (!name_number(node->name, "renderD", &minor) && !name_number(node->name, "card", &minor))
        return false;
    for (uint32_t i = 0; i < gpu->node_count; i++)
        if (gpu->nodes[i].minor == minor)
            return true;
    return false;
}

static int find_gpu(const struct node *node, struct gpu *gpu)
{
    static struct machine machine;
    char parent[64];
    char pci[PCI_ADDRESS_SIZE];
    struct error error;

    link_name(parent, sizeof(parent), "%s/device", node->sysfs);
    if (pci_address_parse(parent, pci) == 0)
        return gpu_probe("", pci, gpu, &error);
    /* A partition's node hangs from a platform device, which names no card. */
    int result = machine_probe("", &machine, &error);
    for (uint32_t i = 0; result == 0 && i < machine.gpu_count; i++) {
        if (has_node(&machine.gpus[i], node)) {
            *gpu = machine.gpus[i];
            return 0;
        }
    }
    return -ENODEV;
}

/* For a node that has no record from the daemon yet. */
static enum node_state state_ahead_of_daemon(const struct node *node, bool armed)
{
    static struct config config;
    struct gpu gpu;
    struct gpu_settings settings;
    struct error error;

    if (find_gpu(node, &gpu) < 0)
        gpu = (struct gpu){0};
    if (config_load(CONFIG_DEFAULT_PATH, false, &config, &error) < 0) {
        (void)fprintf(stderr, "gpuvalet-udev: %s\n", error.text);
        return gpu.drives_display ? NODE_STOCK : NODE_CLOSED;
    }
    config_gpu_settings(&config, gpu.pci, gpu.drives_display || gpu.integrated, &settings);
    if (!config.enforce || settings.mode == MODE_IGNORE)
        return NODE_STOCK;
    if (settings.mode == MODE_MANAGED)
        return NODE_CLOSED;
    return armed && strncmp(node->name, "renderD", strlen("renderD")) == 0 ? NODE_SHARED : NODE_STOCK;
}

static enum node_state choose_state(const struct node *node)
{
    bool armed = node_flag_is_set(RUNTIME, NODE_FLAG_ARMED, NULL);
    struct node_record wanted;

    if (node_flag_is_set(RUNTIME, NODE_FLAG_WITHDRAWN, NULL))
        return NODE_STOCK;
    if (node_record_read(RUNTIME, NODE_WANTED, node, &wanted))
        return wanted.state;
    /* /dev/kfd is never closed: it serves open GPUs too, and reaches no GPU without that GPU's render node. */
    if (strcmp(node->name, "kfd") == 0 || (!armed && !service_is_enabled()))
        return NODE_STOCK;
    return state_ahead_of_daemon(node, armed);
}

static int on_node(const char *name)
{
    struct node node;
    struct node_record before = {.state = NODE_STOCK, .untouched = is_first_event()};

    if (node_find(name, &node) < 0)
        return EX_OK;
    node_record_read(RUNTIME, NODE_APPLIED, &node, &before);
    struct node_record now = {.state = choose_state(&node)};
    now.untouched = before.untouched && node_state_is_guarded(now.state);

    int result = node_record_write(RUNTIME, NODE_APPLIED, &node, now);
    if (result < 0)
        (void)fprintf(stderr, "gpuvalet-udev: cannot write in " RUNTIME "/nodes: %s\n", strerror(-result));
    /* udev's chmod only masks the entry that logind made for whoever is at the seat. */
    if (node_state_is_guarded(now.state))
        removexattr(node.path, "system.posix_acl_access");
    printf("GPUVALET_NODE=%s\n", node_state_name(now.state));
    if (now.state == NODE_CLOSED && before.state != NODE_CLOSED && !is_first_event())
        printf("GPUVALET_LEAVES_SEAT=1\n");
    return EX_OK;
}

/* A card's nodes appear before its connectors and partitions do, so the first choice may have been wrong. */
static void reconsider_nodes(const char *pci)
{
    struct gpu gpu;
    struct error error;

    if (gpu_probe("", pci, &gpu, &error) < 0)
        return;
    for (uint32_t i = 0; i < gpu.node_count; i++) {
        struct node node;
        struct node_record applied;

        if (node_find_drm(gpu.nodes[i].minor, gpu.nodes[i].render, &node) == 0 &&
            node_record_read(RUNTIME, NODE_APPLIED, &node, &applied) && applied.state != choose_state(&node))
            file_write("add", "%s/uevent", node.sysfs);
    }
}

/* A card can be called unused only if it was watched from its arrival, and had no other driver and no earlier life. */
static int on_card(const char *pci)
{
    const char *action = property("ACTION");
    const char *driver = property("DRIVER");
    bool leaves = strcmp(action, "unbind") == 0 || strcmp(action, "remove") == 0;

    if (leaves ? node_flag_is_set(RUNTIME, NODE_FLAG_WATCHED, pci) : *driver && strcmp(driver, "amdgpu") != 0)
        node_flag_set(RUNTIME, NODE_FLAG_USED, pci);
    else if (is_first_event())
        node_flag_set(RUNTIME, NODE_FLAG_WATCHED, pci);
    else if (strcmp(action, "bind") == 0)
        reconsider_nodes(pci);
    return EX_OK;
}

int main(int argc, char **argv)
{
    char pci[PCI_ADDRESS_SIZE];

    if (argc == 3 && strcmp(argv[1], "node") == 0 && !strchr(argv[2], '/'))
        return on_node(argv[2]);
    if (argc == 3 && strcmp(argv[1], "card") == 0 && pci_address_parse(argv[2], pci) == 0)
        return on_card(pci);
    (void)fputs("usage: gpuvalet-udev node NAME | card PCIADDRESS\nOnly udev runs this; see gpuvaletd(8).\n", stderr);
    return EX_USAGE;
}
