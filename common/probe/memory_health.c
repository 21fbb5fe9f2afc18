#include "common/probe/memory_health.h"

#include "common/base/directory.h"
#include "common/base/file.h"
#include "common/base/scope.h"
#include "common/base/text.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define RAS_SYSFS GPU_SYSFS "/ras"
#define PAGES_FILE "gpu_vram_bad_pages"

enum {
    PAGE_LINE_BYTES = sizeof("0xabcdabcd : 0x12345678 : R\n") - 1, /* amdgpu_ras_sysfs_badpages_read */
    PAGES_MAX = 1 << 20                                            /* the EEPROM has room for 11,000 records */
};

/* The memory controllers' counts. A driver that collects them through ACA has the second name in place of the first. */
static const char *errors_file(const char *root, const struct gpu *gpu)
{
    static const char *const names[] = {"umc_err_count", "aca_umc"};

    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (path_exists(RAS_SYSFS "/%s", root, gpu->pci, names[i]))
            return names[i];
    return NULL;
}

/* Where only other blocks have RAS, the list of pages is there, and nothing ever adds to it. */
void memory_health_fill(const char *root, struct gpu *gpu)
{
    char start[4 * PAGE_LINE_BYTES];

    gpu->counts_errors = errors_file(root, gpu) != NULL;
    gpu->lists_retired_pages = gpu->counts_errors
                                   ? path_exists(RAS_SYSFS "/" PAGES_FILE, root, gpu->pci)
                                   : file_read(start, sizeof(start), RAS_SYSFS "/" PAGES_FILE, root, gpu->pci) > 0;
}

static bool take_count(const char **text, const char *label, uint64_t *count)
{
    size_t length = strlen(label);
    char *end;

    if (strncmp(*text, label, length) != 0 || !isdigit((unsigned char)(*text)[length]))
        return false;
    *count = strtoull(*text + length, &end, 10);
    *text = end + (*end == '\n');
    return *count <= INT64_MAX && (!*end || *end == '\n');
}

/* Older drivers have no line for deferred errors. */
static bool parse_errors(const char *text, struct memory_health *health)
{
    uint64_t uncorrectable;
    uint64_t correctable;
    uint64_t deferred = 0;

    if (!take_count(&text, "ue: ", &uncorrectable) || !take_count(&text, "ce: ", &correctable) ||
        (strncmp(text, "de:", strlen("de:")) == 0 && !take_count(&text, "de: ", &deferred)))
        return false;
    health->uncorrectable = uncorrectable;
    health->correctable = correctable;
    health->deferred = deferred;
    return true;
}

/* During a reset, the read fails or gives "Query currently inaccessible". */
static void read_errors(const char *root, const struct gpu *gpu, struct memory_health *health)
{
    const char *name = errors_file(root, gpu);
    char text[128];
    ssize_t r = name ? file_read(text, sizeof(text), RAS_SYSFS "/%s", root, gpu->pci, name) : -ENOENT;

    if (r < 0)
        TEXT_FORMAT(health->failure, "ras/%s: %s", name ? name : "umc_err_count", strerror((int)-r));
    else if (!parse_errors(text, health))
        TEXT_FORMAT(health->failure, "ras/%s says \"%.*s\"", name, (int)strcspn(text, "\n"), text);
    else
        health->errors = COUNT_KNOWN;
}

/* Each page's line has two colons. The driver gives only whole lines, and none to a read with room for just one. */
static int64_t count_pages(int fd)
{
    char text[128 * PAGE_LINE_BYTES];
    int64_t colons = 0;
    ssize_t size;

    for (int64_t total = 0; (size = read(fd, text, sizeof(text))) > 0; total += size) {
        if (total > (int64_t)PAGES_MAX * PAGE_LINE_BYTES)
            return -EFBIG;
        for (ssize_t i = 0; i < size; i++)
            colons += text[i] == ':';
    }
    return size < 0 ? -errno : colons / 2;
}

/* The list is empty too when the driver has read no table from an EEPROM, and then the table's version is 0. */
static bool lacks_table(const char *root, const struct gpu *gpu)
{
    char text[64];

    file_read(text, sizeof(text), RAS_SYSFS "/version", root, gpu->pci);
    text[strcspn(text, "\n")] = '\0';
    return strcmp(text, "table version: 0x0") == 0;
}

static void read_pages(const char *root, const struct gpu *gpu, struct memory_health *health)
{
    AUTO_CLOSE int fd = file_open(O_RDONLY, RAS_SYSFS "/" PAGES_FILE, root, gpu->pci);
    int64_t count = fd < 0 ? fd : count_pages(fd);

    if (count < 0) {
        TEXT_FORMAT(health->failure, "ras/" PAGES_FILE ": %s", strerror((int)-count));
        return;
    }
    health->pages = count == 0 && lacks_table(root, gpu) ? COUNT_ABSENT : COUNT_KNOWN;
    health->retired_pages = (uint64_t)count;
}

/* sysfs gives a directory a new inode number each time that it is made. */
static uint64_t load_of(const char *root, const struct gpu *gpu)
{
    AUTO_CLOSE int directory = file_open(O_PATH, RAS_SYSFS, root, gpu->pci);
    struct stat inode;

    return directory >= 0 && fstat(directory, &inode) == 0 ? inode.st_ino : 0;
}

void memory_health_read(const char *root, const struct gpu *gpu, struct memory_health *health)
{
    uint64_t load = load_of(root, gpu);

    *health = memory_health_unreadable(gpu);
    /* Pages first: the driver counts an error before it retires pages for it. */
    if (gpu->lists_retired_pages)
        read_pages(root, gpu, health);
    if (gpu->counts_errors)
        read_errors(root, gpu, health);
    health->load = load;
    if (load && load == load_of(root, gpu))
        return;
    *health = memory_health_unreadable(gpu);
    TEXT_FORMAT(health->failure, "the driver has removed the GPU's ras directory");
}

static bool is_waking(const char *root, const struct gpu *gpu)
{
    char status[16];

    file_read(status, sizeof(status), GPU_SYSFS "/power/runtime_status", root, gpu->pci);
    return strcmp(status, "resuming") == 0;
}

void memory_health_read_if_awake(const char *root, const struct gpu *gpu, struct memory_health *health)
{
    *health = (struct memory_health){0};
    if (gpu_has_memory_health(gpu) && !gpu_is_asleep(root, gpu) && !is_waking(root, gpu))
        memory_health_read(root, gpu, health);
}
