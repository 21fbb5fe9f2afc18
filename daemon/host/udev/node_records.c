#include "daemon/host/udev/node_records.h"

#include "common/base/directory.h"
#include "common/base/error.h"
#include "common/base/file.h"
#include "common/base/scope.h"

#include <assert.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

static const char *const state_names[] = {
    [NODE_STOCK] = "stock",
    [NODE_CLOSED] = "closed",
    [NODE_GATED] = "gated",
    [NODE_SHARED] = "shared",
};
static const char *const kind_names[] = {[NODE_WANTED] = "wanted", [NODE_APPLIED] = "applied"};

struct path {
    char text[PATH_MAX];
};

int node_find(const char *name, struct node *node)
{
    bool is_kfd = strcmp(name, "kfd") == 0;
    struct stat status;

    TEXT_FORMAT(node->name, "%s", name);
    TEXT_FORMAT(node->sysfs, "/sys/class/%s/%s", is_kfd ? "kfd" : "drm", name);
    TEXT_FORMAT(node->path, "/dev/%s%s", is_kfd ? "" : "dri/", name);
    if (stat(node->sysfs, &status) < 0)
        return -ENODEV;
    /* sysfs counts its inode numbers up, and reuses none until they wrap. */
    node->identity = status.st_ino;
    return 0;
}

int node_find_drm(uint32_t minor, bool render, struct node *node)
{
    char name[sizeof(node->name)];

    TEXT_FORMAT(name, "%s%u", render ? "renderD" : "card", minor);
    return node_find(name, node);
}

const char *node_state_name(enum node_state state)
{
    assert((size_t)state < COUNT_OF(state_names));
    return state_names[state];
}

bool node_state_is_guarded(enum node_state state)
{
    return state == NODE_CLOSED || state == NODE_GATED;
}

static struct path entry_path(const char *directory, const char *kind, const char *name)
{
    struct path path;

    TEXT_FORMAT(path.text, "%s/nodes/%s%s%s", directory, kind, name ? "." : "", name ? name : "");
    return path;
}

/* udev's helper can run before the daemon has made any directory. */
static int make_directories(const char *directory)
{
    if (mkdir(directory, 0755) < 0 && errno != EEXIST)
        return -errno;
    return mkdir(entry_path(directory, "", NULL).text, 0755) < 0 && errno != EEXIST ? -errno : 0;
}

static void format_record(char *text, size_t size, const struct node *node, struct node_record record)
{
    text_format(text, size, "%" PRIu64 " %s%s", node->identity, state_names[record.state],
                record.untouched ? " untouched" : "");
}

bool node_record_read(const char *directory, enum node_record_kind kind, const struct node *node,
                      struct node_record *record)
{
    char found[64];
    char expected[64];

    if (file_read(found, sizeof(found), "%s", entry_path(directory, kind_names[kind], node->name).text) < 0)
        return false;
    for (unsigned i = 0; i < 2 * COUNT_OF(state_names); i++) {
        struct node_record candidate = {.state = i / 2, .untouched = i % 2};

        format_record(expected, sizeof(expected), node, candidate);
        if (strcmp(found, expected) == 0) {
            *record = candidate;
            return true;
        }
    }
    return false;
}

int node_record_write(const char *directory, enum node_record_kind kind, const struct node *node,
                      struct node_record record)
{
    struct path final = entry_path(directory, kind_names[kind], node->name);
    struct path draft;
    struct node_record before;
    char text[64];

    /* An unchanged record is not written, so a restart needs no free space. */
    if (node_record_read(directory, kind, node, &before) && before.state == record.state &&
        before.untouched == record.untouched)
        return 0;
    int result = make_directories(directory);
    if (result < 0)
        return result;
    TEXT_FORMAT(draft.text, "%s/nodes/draft.%s.%s", directory, kind_names[kind], node->name);
    AUTO_CLOSE int fd = file_open(O_WRONLY | O_CREAT | O_TRUNC, "%s", draft.text);
    if (fd < 0)
        return fd;
    format_record(text, sizeof(text), node, record);
    if (dprintf(fd, "%s\n", text) < 0 || rename(draft.text, final.text) < 0)
        return -errno;
    return 0;
}

void node_record_remove(const char *directory, enum node_record_kind kind, const char *name)
{
    unlink(entry_path(directory, kind_names[kind], name).text);
}

void node_records_visit(const char *directory, enum node_record_kind kind,
                        void (*visit)(const char *name, void *context), void *context)
{
    AUTO_CLOSEDIR DIR *entries = NULL;
    size_t length = strlen(kind_names[kind]);

    if (directory_open(&entries, "%s/nodes", directory) < 0)
        return;
    for (const struct dirent *entry; (entry = readdir(entries));)
        if (strncmp(entry->d_name, kind_names[kind], length) == 0 && entry->d_name[length] == '.')
            visit(entry->d_name + length + 1, context);
}

int node_flag_set(const char *directory, const char *flag, const char *pci)
{
    int result = make_directories(directory);

    if (result < 0)
        return result;
    AUTO_CLOSE int fd = file_open(O_WRONLY | O_CREAT | O_EXCL, "%s", entry_path(directory, flag, pci).text);
    return fd < 0 ? fd : 0;
}

int node_flag_clear(const char *directory, const char *flag, const char *pci)
{
    return unlink(entry_path(directory, flag, pci).text) < 0 && errno != ENOENT ? -errno : 0;
}

bool node_flag_is_set(const char *directory, const char *flag, const char *pci)
{
    return path_exists("%s", entry_path(directory, flag, pci).text);
}
