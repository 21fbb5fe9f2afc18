#include "common/probe/machine.h"

#include "common/base/directory.h"
#include "common/base/file.h"
#include "common/base/scope.h"
#include "common/probe/chip.h"
#include "common/probe/cleaner_support.h"
#include "common/probe/display.h"
#include "common/probe/kfd_view.h"
#include "common/probe/memory_health.h"
#include "common/probe/names.h"
#include "common/probe/node_slots.h"
#include "common/probe/partitions.h"
#include "common/probe/pci.h"
#include "common/probe/shader_support.h"
#include "common/probe/shared_memory.h"
#include "common/probe/topology.h"

#include <stddef.h>
#include <string.h>

enum {
    VENDOR_AMD = 0x1002,
    BASE_CLASS_DISPLAY = 0x03,
    BASE_CLASS_ACCELERATOR = 0x12,
    SCAN_ATTEMPTS = 20,
};

struct scan {
    bool outside_gate;
    struct kfd_view view;
    struct node_slots slots[GPU_MAX];
};

static uint64_t base_class(const char *root, const char *pci)
{
    uint64_t class_code = 0;

    file_read_number(&class_code, GPU_SYSFS "/class", root, pci);
    return class_code >> 16;
}

bool machine_has_gpu_at(const char *root, const char *pci)
{
    uint64_t vendor = 0;

    if (file_read_number(&vendor, GPU_SYSFS "/vendor", root, pci) != 0 || vendor != VENDOR_AMD)
        return false;
    uint64_t base = base_class(root, pci);
    return base == BASE_CLASS_DISPLAY || base == BASE_CLASS_ACCELERATOR;
}

static int list_gpus(const char *root, struct machine *machine, struct error *error)
{
    AUTO_CLOSEDIR DIR *devices = NULL;
    char pci[PCI_ADDRESS_SIZE];
    int r = directory_open(&devices, "%s/sys/bus/pci/devices", root);

    if (r == -ENOENT && path_exists("%s/sys", root))
        return 0;
    if (r)
        return error_set(error, r, "cannot list %s/sys/bus/pci/devices: %m; sysfs must be at %s/sys", root, root);
    for (const struct dirent *entry; (entry = readdir(devices));) {
        if (pci_address_parse(entry->d_name, pci) != 0 || !machine_has_gpu_at(root, pci))
            continue;
        if (machine->gpu_count == GPU_MAX)
            return error_set(error, -E2BIG, "this host has more than %d AMD GPUs, the most that gpuvalet handles",
                             GPU_MAX);
        memcpy(machine->gpus[machine->gpu_count++].pci, pci, strlen(pci) + 1);
    }
    _Static_assert(offsetof(struct gpu, pci) == 0, "GPUs sort as their addresses");
    qsort(machine->gpus, machine->gpu_count, sizeof(machine->gpus[0]), pci_address_compare);
    return 0;
}

static void read_kfd_device(const char *root, struct machine *machine)
{
    char text[32];

    file_read(text, sizeof(text), "%s/sys/class/kfd/kfd/dev", root);
    char *colon = strchr(text, ':');
    if (!colon)
        return;
    *colon = '\0';
    if (!name_number(text, "", &machine->kfd_major) || !name_number(colon + 1, "", &machine->kfd_minor))
        machine->kfd_major = 0;
}

/* Names the word of the kernel's command line that keeps amdgpu from every GPU, if there is one. */
static void blame_command_line(const char *root, struct gpu *gpu)
{
    char line[4096] = "";

    file_read(line, sizeof(line), "%s/proc/cmdline", root);
    for (char *rest, *word = strtok_r(line, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        if (strcmp(word, "nomodeset") == 0 || (strstr(word, "blacklist=") && strstr(word, "amdgpu"))) {
            TEXT_APPEND(gpu->remark, ", and the kernel was booted with %s", word);
            return;
        }
    }
}

static void check_driver(const char *root, struct node_pair own, struct gpu *gpu)
{
    link_name(gpu->driver, sizeof(gpu->driver), GPU_SYSFS "/driver", root, gpu->pci);
    if (!gpu->driver[0])
        TEXT_FORMAT(gpu->remark, "no driver is bound to it");
    else if (strcmp(gpu->driver, "amdgpu") != 0)
        TEXT_FORMAT(gpu->remark, "it is bound to the %s driver, not to amdgpu", gpu->driver);
    else if (own.render < 0)
        TEXT_FORMAT(gpu->remark, "amdgpu has made no render node for it");
    else
        gpu->usable = true;
    if (!gpu->driver[0])
        blame_command_line(root, gpu);
    if (!gpu->usable)
        TEXT_FORMAT(gpu->cleaner_remark, "%s", gpu->remark);
}

static void describe_gpu(const char *root, const struct kfd_view *view, struct node_slots *slots, struct gpu *gpu)
{
    struct node_pair own = node_pair_of_gpu(root, gpu->pci);
    const struct kfd_entry *entry = kfd_view_find(view, own.render);
    uint64_t number = 0;

    *slots = (struct node_slots){.count = 1, .pairs = {own}};
    if (file_read_number(&number, GPU_SYSFS "/device", root, gpu->pci) == 0)
        gpu->device_id = (uint32_t)number;
    gpu->numa_node = file_read_number(&number, GPU_SYSFS "/numa_node", root, gpu->pci) == 0 ? (int)number : -1;
    name_fill(root, gpu);
    file_read(gpu->serial, sizeof(gpu->serial), GPU_SYSFS "/serial_number", root, gpu->pci);
    if (!gpu->serial[0] || strcmp(gpu->serial, "0") == 0) /* as on a board without its EEPROM */
        file_read(gpu->serial, sizeof(gpu->serial), GPU_SYSFS "/unique_id", root, gpu->pci);
    check_driver(root, own, gpu);
    chip_fill(root, entry, gpu);
    shared_memory_fill(root, entry, gpu);
    gpu->saves_waves =
        file_read_number(&number, "%s/sys/module/amdgpu/parameters/cwsr_enable", root) < 0 || number != 0;
    if (own.card >= 0 || own.render >= 0)
        gpu->drives_display = display_is_driven(root, gpu->pci, own.card);
    if (gpu->usable)
        cleaner_support_fill(root, entry, gpu);
    if (gpu->usable)
        shader_support_fill(entry, gpu);
    if (gpu->usable)
        memory_health_fill(root, gpu);
}

static void list_nodes(const struct node_slots *slots, struct gpu *gpu)
{
    for (uint32_t i = 0; i < slots->count; i++) {
        if (slots->pairs[i].card >= 0)
            gpu->nodes[gpu->node_count++] = (struct drm_node){(uint32_t)slots->pairs[i].card, false};
        if (slots->pairs[i].render >= 0)
            gpu->nodes[gpu->node_count++] = (struct drm_node){(uint32_t)slots->pairs[i].render, true};
    }
}

static int scan_once(const char *root, struct scan *scan, struct machine *machine, struct error *error)
{
    memset(machine, 0, sizeof(*machine));
    int r = list_gpus(root, machine, error);
    if (!r)
        r = kfd_view_read(root, scan->outside_gate, &scan->view, error);
    if (r)
        return r;
    read_kfd_device(root, machine);
    for (uint32_t i = 0; i < machine->gpu_count; i++)
        describe_gpu(root, &scan->view, &scan->slots[i], &machine->gpus[i]);
    r = node_slots_add_spares(root, machine->gpus, machine->gpu_count, &scan->view, scan->slots, error);
    for (uint32_t i = 0; !r && i < machine->gpu_count; i++) {
        list_nodes(&scan->slots[i], &machine->gpus[i]);
        if (machine->gpus[i].usable)
            partitions_fill(root, &scan->view, &scan->slots[i], &machine->gpus[i]);
    }
    return r;
}

static uint64_t generation_or_none(const char *root)
{
    uint64_t generation = UINT64_MAX;

    topology_generation(root, &generation);
    return generation;
}

static int scan_until_steady(const char *root, struct scan *scan, struct machine *machine, struct error *error)
{
    for (int attempt = 0; attempt < SCAN_ATTEMPTS; attempt++) {
        uint64_t generation = generation_or_none(root);
        int r = scan_once(root, scan, machine, error);
        if (generation == generation_or_none(root))
            return r;
    }
    return error_set(error, -EAGAIN,
                     "KFD's topology kept changing while it was read; try again once the GPUs have settled");
}

static int probe(const char *root, bool outside_gate, struct machine *machine, struct error *error)
{
    AUTO_FREE struct scan *scan = calloc(1, sizeof(*scan));

    if (!scan)
        return error_set(error, -ENOMEM, "cannot look for GPUs: %m");
    scan->outside_gate = outside_gate;
    return scan_until_steady(root, scan, machine, error);
}

int machine_probe(const char *root, struct machine *machine, struct error *error)
{
    return probe(root, false, machine, error);
}

int machine_probe_outside_gate(const char *root, struct machine *machine, struct error *error)
{
    return probe(root, true, machine, error);
}

/* Only the whole machine tells which spare nodes are this GPU's. */
static int pick_gpu(const char *root, const char *pci, struct machine *machine, struct gpu *gpu, struct error *error)
{
    char address[PCI_ADDRESS_SIZE];

    if (pci_address_parse(pci, address) != 0)
        return error_set(error, -ENODEV, "%s is not a PCI address such as 0000:26:00.0", pci);
    int r = machine_probe(root, machine, error);
    if (r)
        return r;
    for (uint32_t i = 0; i < machine->gpu_count; i++) {
        if (strcmp(machine->gpus[i].pci, address) == 0) {
            *gpu = machine->gpus[i];
            return 0;
        }
    }
    return error_set(error, -ENODEV, "there is no AMD GPU at %s", address);
}

int gpu_probe(const char *root, const char *pci, struct gpu *gpu, struct error *error)
{
    struct machine *machine = calloc(1, sizeof(*machine));
    int r = machine ? pick_gpu(root, pci, machine, gpu, error) : error_set(error, -ENOMEM, "cannot look for GPUs: %m");

    free(machine);
    return r;
}

/* Addresses can change with a boot, and not every GPU has a serial number of its own. */
const struct gpu *machine_find_gpu_again(const struct machine *machine, const char *pci, const char *serial)
{
    const struct gpu *best = NULL;
    int best_likeness = 0;

    for (const struct gpu *gpu = machine->gpus; gpu < machine->gpus + machine->gpu_count; gpu++) {
        bool same_serial = serial[0] && strcmp(serial, gpu->serial) == 0;
        /* It is another one, or shows no serial number until the driver has it. */
        if (serial[0] && !same_serial && (gpu->serial[0] || !gpu->usable))
            continue;
        int likeness = 2 * same_serial + (strcmp(pci, gpu->pci) == 0);
        if (likeness > best_likeness) {
            best = gpu;
            best_likeness = likeness;
        }
    }
    return best;
}
