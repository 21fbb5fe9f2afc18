#include "common/probe/names.h"

#include "common/base/file.h"
#include "common/base/scope.h"

#include <fcntl.h>
#include <string.h>

enum {
    ANY_REVISION = 0x100,
    LINE_SIZE = 256,
};

/* For parts that are newer than the lists on a stable distribution. The first match wins. */
static const struct {
    uint32_t device;
    uint32_t revision;
    const char *name;
} known[] = {
    {0x738c, ANY_REVISION, "AMD Instinct MI100"},
    {0x7408, ANY_REVISION, "AMD Instinct MI250X"},
    {0x740c, ANY_REVISION, "AMD Instinct MI250X / MI250"},
    {0x740f, ANY_REVISION, "AMD Instinct MI210"},
    {0x74a0, ANY_REVISION, "AMD Instinct MI300A"},
    {0x74a1, ANY_REVISION, "AMD Instinct MI300X"},
    {0x74a2, ANY_REVISION, "AMD Instinct MI308X"},
    {0x74a5, ANY_REVISION, "AMD Instinct MI325X"},
    {0x74b5, ANY_REVISION, "AMD Instinct MI300X VF"},
    {0x75a0, ANY_REVISION, "AMD Instinct MI350X"},
    {0x75a3, ANY_REVISION, "AMD Instinct MI355X"},
    {0x7448, ANY_REVISION, "AMD Radeon PRO W7900"},
    {0x744c, 0xc8, "AMD Radeon RX 7900 XTX"},
    {0x744c, 0xcc, "AMD Radeon RX 7900 XT"},
    {0x744c, ANY_REVISION, "AMD Radeon RX 7900 series"},
    {0x7550, ANY_REVISION, "AMD Radeon RX 9070 series"},
    {0x15bf, ANY_REVISION, "AMD Radeon 700M series"},
};

static FILE *list_open(const char *root, const char *path)
{
    AUTO_CLOSE int fd = file_open(O_RDONLY, "%s%s", root, path);
    FILE *list = fd < 0 ? NULL : fdopen(fd, "r");

    if (list)
        fd_take(&fd);
    return list;
}

/* Lines such as "740F,\t02,\tAMD Instinct MI210". */
static bool name_from_libdrm(const char *root, uint32_t revision, struct gpu *gpu)
{
    AUTO_FCLOSE FILE *list = list_open(root, "/usr/share/libdrm/amdgpu.ids");
    char line[LINE_SIZE];
    char key[24];

    TEXT_FORMAT(key, "%04X,\t%02X,\t", gpu->device_id, revision);
    while (list && fgets(line, sizeof(line), list)) {
        if (strncasecmp(line, key, strlen(key)) == 0) {
            TEXT_FORMAT(gpu->name, "%s", line + strlen(key));
            return true;
        }
    }
    return false;
}

static bool name_from_table(uint32_t revision, struct gpu *gpu)
{
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (known[i].device == gpu->device_id && (known[i].revision == ANY_REVISION || known[i].revision == revision)) {
            TEXT_FORMAT(gpu->name, "%s", known[i].name);
            return true;
        }
    }
    return false;
}

/* Under the vendor's line, such as "\t6818  Pitcairn XT [Radeon HD 7870 GHz Edition]". */
static bool name_from_pci_ids(const char *root, const char *path, struct gpu *gpu)
{
    AUTO_FCLOSE FILE *list = list_open(root, path);
    char line[LINE_SIZE];
    char key[16];
    bool under_amd = false;

    TEXT_FORMAT(key, "\t%04x  ", gpu->device_id);
    while (list && fgets(line, sizeof(line), list)) {
        if (!strchr("\t#\n", line[0]))
            under_amd = strncmp(line, "1002 ", 5) == 0;
        if (!under_amd || strncmp(line, key, strlen(key)) != 0)
            continue;
        const char *bracket = strchr(line, '[');
        const char *name = bracket ? bracket + 1 : line + strlen(key);
        TEXT_FORMAT(gpu->name, "AMD %.*s", (int)strcspn(name, "]"), name);
        return true;
    }
    return false;
}

/* product_name comes from an EEPROM, which may hold anything. */
static bool keep_printable_start(char *name)
{
    size_t length = 0;

    while (name[length] >= ' ' && name[length] <= '~')
        length++;
    while (length > 0 && name[length - 1] == ' ')
        length--;
    name[length] = '\0';
    return length > 0;
}

void name_fill(const char *root, struct gpu *gpu)
{
    uint64_t revision = ANY_REVISION;

    file_read(gpu->name, sizeof(gpu->name), GPU_SYSFS "/product_name", root, gpu->pci);
    if (keep_printable_start(gpu->name))
        return;
    file_read_number(&revision, GPU_SYSFS "/revision", root, gpu->pci);
    bool found = name_from_libdrm(root, (uint32_t)revision, gpu) || name_from_table((uint32_t)revision, gpu) ||
                 name_from_pci_ids(root, "/usr/share/misc/pci.ids", gpu) ||
                 name_from_pci_ids(root, "/usr/share/hwdata/pci.ids", gpu);
    if (!found || !keep_printable_start(gpu->name))
        TEXT_FORMAT(gpu->name, "AMD GPU 1002:%04x", gpu->device_id);
}
