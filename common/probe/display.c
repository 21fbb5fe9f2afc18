#include "common/probe/display.h"

#include "common/base/directory.h"
#include "common/base/file.h"
#include "common/base/scope.h"
#include "common/probe/gpu.h"

#include <string.h>

/* `status` is the kernel's last finding: reading it probes nothing. */
bool display_is_driven(const char *root, const char *pci, int card_minor)
{
    AUTO_CLOSEDIR DIR *card = NULL;
    unsigned disconnected = 0;
    unsigned unknown = 0;
    uint64_t boot_vga = 0;

    if (card_minor >= 0 && directory_open(&card, GPU_SYSFS "/drm/card%d", root, pci, card_minor) != 0)
        return false;
    for (const struct dirent *entry; card && (entry = readdir(card));) {
        char status[16];
        char enabled[16];
        if (strncmp(entry->d_name, "card", 4) != 0 || strstr(entry->d_name, "-Writeback-"))
            continue;
        /* Every virtual function has one. It is always connected, and the kernel's console is enough to enable it. */
        if (strstr(entry->d_name, "-Virtual-")) {
            disconnected++;
            continue;
        }
        file_read(status, sizeof(status), GPU_SYSFS "/drm/card%d/%s/status", root, pci, card_minor, entry->d_name);
        file_read(enabled, sizeof(enabled), GPU_SYSFS "/drm/card%d/%s/enabled", root, pci, card_minor, entry->d_name);
        if (strcmp(status, "connected") == 0 || strcmp(enabled, "enabled") == 0)
            return true;
        if (strcmp(status, "disconnected") == 0)
            disconnected++;
        else
            unknown++;
    }
    if (disconnected > 0 && unknown == 0)
        return false;
    return file_read_number(&boot_vga, GPU_SYSFS "/boot_vga", root, pci) == 0 && boot_vga;
}
