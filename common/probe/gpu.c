#include "common/probe/gpu.h"

#include "common/base/file.h"
#include "common/base/scope.h"

#include <assert.h>
#include <limits.h>
#include <string.h>

const char *firmware_name(size_t index)
{
    static const char *const names[FIRMWARE_COUNT] = {"ME", "PFP", "MEC", "MES"};

    assert(index < FIRMWARE_COUNT);
    return names[index];
}

bool gpu_is_mi300_class(const struct gpu *gpu)
{
    return gpu->gc_version == 90403 || gpu->gc_version == 90404 || gpu->gc_version == 90500;
}

bool gpu_is_asleep(const char *root, const struct gpu *gpu)
{
    char status[16];

    file_read(status, sizeof(status), GPU_SYSFS "/power/runtime_status", root, gpu->pci);
    return strcmp(status, "suspended") == 0 || strcmp(status, "suspending") == 0;
}

bool gpu_can_sleep(const char *root, const struct gpu *gpu)
{
    char control[16];

    file_read(control, sizeof(control), GPU_SYSFS "/power/control", root, gpu->pci);
    return strcmp(control, "auto") == 0;
}

/* A chip has only some of these files. Of two for one sensor, the first that can be read counts. */
static void read_hwmon(const char *directory, struct sensor_reading sensors[SENSOR_COUNT])
{
    static const struct {
        const char *file;
        enum gpu_sensor sensor;
        uint32_t divisor;
    } files[] = {
        {"temp1_input", SENSOR_CELSIUS, 1000},       {"temp2_input", SENSOR_CELSIUS, 1000},
        {"power1_average", SENSOR_WATTS, 1000000},   {"power1_input", SENSOR_WATTS, 1000000},
        {"power1_cap", SENSOR_WATTS_CAP, 1000000},   {"freq1_input", SENSOR_SHADER_MHZ, 1000000},
        {"freq2_input", SENSOR_MEMORY_MHZ, 1000000}, {"fan1_input", SENSOR_FAN_RPM, 1},
    };

    for (size_t i = 0; i < COUNT_OF(files); i++) {
        uint64_t number;

        if (!sensors[files[i].sensor].known && file_read_number(&number, "%s/%s", directory, files[i].file) == 0 &&
            number / files[i].divisor <= UINT32_MAX)
            sensors[files[i].sensor] = (struct sensor_reading){true, (uint32_t)(number / files[i].divisor)};
    }
}

static void read_sensors(const char *root, const struct gpu *gpu, struct gpu_usage *usage)
{
    char path[PATH_MAX];

    TEXT_FORMAT(path, GPU_SYSFS "/hwmon", root, gpu->pci);
    AUTO_CLOSEDIR DIR *entries = opendir(path);
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        TEXT_FORMAT(path, GPU_SYSFS "/hwmon/%s", root, gpu->pci, entry->d_name);
        if (entry->d_name[0] != '.')
            read_hwmon(path, usage->sensors);
    }
}

void gpu_usage_read(const char *root, const struct gpu *gpu, bool busy_anyway, struct gpu_usage *usage)
{
    uint64_t number = 0;

    *usage = (struct gpu_usage){.vram_used_bytes = -1, .busy_percent = -1};
    if (!gpu->usable)
        return;
    if (file_read_number(&number, GPU_SYSFS "/mem_info_vram_used", root, gpu->pci) == 0 && number <= INT64_MAX)
        usage->vram_used_bytes = (int64_t)number;
    if (gpu->partitions[0].system_bytes) {
        bool known = file_read_number(&number, GPU_SYSFS "/mem_info_gtt_used", root, gpu->pci) == 0;
        usage->vram_used_bytes = known && number <= INT64_MAX ? (int64_t)number : -1;
    }
    usage->asleep = gpu_is_asleep(root, gpu);
    if (usage->asleep || (!busy_anyway && gpu_can_sleep(root, gpu)))
        return;
    if (file_read_number(&number, GPU_SYSFS "/gpu_busy_percent", root, gpu->pci) == 0 && number <= 100)
        usage->busy_percent = (int)number;
    file_read(usage->power_level, sizeof(usage->power_level), GPU_SYSFS "/power_dpm_force_performance_level", root,
              gpu->pci);
    read_sensors(root, gpu, usage);
}
