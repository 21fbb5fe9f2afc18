#include "tests/support/tree.h"

#include "common/base/file.h"
#include "common/base/scope.h"

#include <ftw.h>
#include <limits.h>
#include <spawn.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define FORMAT_PATH(path, format)                                                 \
    do {                                                                          \
        va_list arguments;                                                        \
        va_start(arguments, format);                                              \
        int used = snprintf(path, sizeof(path), "%s/", tree_root);                \
        vsnprintf((path) + used, sizeof(path) - (size_t)used, format, arguments); \
        va_end(arguments);                                                        \
    } while (0)

char tree_root[256];

int tree_setup(void **state)
{
    const char *temporary = getenv("TMPDIR");

    (void)state;
    text_format(tree_root, sizeof(tree_root), "%s/gpuvalet-tree-XXXXXX", temporary ? temporary : "/tmp");
    return mkdtemp(tree_root) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status;
    (void)type;
    (void)place;
    return remove(path);
}

int tree_teardown(void **state)
{
    (void)state;
    return nftw(tree_root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

void tree_unpack(const char *name)
{
    const char *directory = getenv("GPUVALET_RECORDINGS");
    char archive[PATH_MAX];
    pid_t child;
    int status;

    TEXT_FORMAT(archive, "%s/%s.tar.xz", directory ? directory : DEFAULT_RECORDINGS, name);
    if (access(archive, R_OK) != 0) {
        print_message("there is no recording %s; GPUVALET_RECORDINGS names its directory\n", archive);
        skip();
    }
    char *command[] = {"tar", "--no-same-owner", "--strip-components=1", "-xf", archive, "-C", tree_root, NULL};
    assert_int_equal(posix_spawnp(&child, command[0], NULL, NULL, command, environ), 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

void tree_write(const char *text, const char *path_format, ...)
{
    char path[PATH_MAX];
    char fresh[PATH_MAX];

    FORMAT_PATH(path, path_format);
    for (char *slash = strchr(path + strlen(tree_root), '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        assert_true(mkdir(path, 0755) == 0 || errno == EEXIST);
        *slash = '/';
    }
    /* As in sysfs, a reader never sees half of it. */
    TEXT_FORMAT(fresh, "%s.new", path);
    FILE *file = fopen(fresh, "we");
    assert_non_null(file);
    fprintf(file, "%s\n", text);
    assert_int_equal(fclose(file), 0);
    assert_int_equal(rename(fresh, path), 0);
}

void tree_remove(const char *path_format, ...)
{
    char path[PATH_MAX];

    FORMAT_PATH(path, path_format);
    assert_int_equal(nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
}

const char *tree_read(const char *path_format, ...)
{
    static char text[4096];
    char path[PATH_MAX];

    FORMAT_PATH(path, path_format);
    assert_true(file_read(text, sizeof(text), "%s", path) >= 0);
    return text;
}

void tree_add_device(const char *pci, const char *class_code, const char *device_id)
{
    tree_write("0x1002", TREE_PCI "/vendor", pci);
    tree_write(class_code, TREE_PCI "/class", pci);
    tree_write(device_id, TREE_PCI "/device", pci);
}

void tree_bind(const char *pci, const char *driver)
{
    char link[PATH_MAX];
    char target[64];

    TEXT_FORMAT(link, GPU_SYSFS "/driver", tree_root, pci);
    TEXT_FORMAT(target, "../../drivers/%s", driver);
    assert_int_equal(symlink(target, link), 0);
}

void tree_add_gpu(const char *pci, uint32_t gc_version, unsigned card)
{
    const char *const parts[] = {"major", "minor", "revision"};
    const uint32_t numbers[] = {gc_version / 10000, gc_version / 100 % 100, gc_version % 100};
    char number[16];

    tree_add_device(pci, "0x030000", "0x1234");
    tree_bind(pci, "amdgpu");
    tree_write("", TREE_PCI "/drm/card%u/uevent", pci, card);
    tree_write("", TREE_PCI "/drm/renderD%u/uevent", pci, 128 + card);
    for (size_t i = 0; gc_version && i < COUNT_OF(parts); i++) {
        TEXT_FORMAT(number, "%u", numbers[i]);
        tree_write(number, TREE_PCI "/ip_discovery/die/0/11/0/%s", pci, parts[i]);
    }
}

const struct machine *tree_machine(void)
{
    static struct machine machine;
    struct error error;

    if (machine_probe(tree_root, &machine, &error) != 0)
        fail_msg("%s", error.text);
    return &machine;
}

const struct gpu *tree_gpu(void)
{
    const struct machine *machine = tree_machine();

    assert_int_equal(machine->gpu_count, 1);
    return &machine->gpus[0];
}
