#include "client/cli/selftest/kernel.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#define POWER_LEVEL "power_dpm_force_performance_level"
#define KFD_GET_VERSION _IOR('K', 1, struct kfd_version)

struct kfd_version {
    uint32_t major, minor;
};

enum {
    DRM_MAJOR = 226,
    KFD_MINOR_WITH_EXPORT = 12,
};

/* Its first line as a scratch string, or NULL with errno. */
static const char *read_attribute(const struct selftest *test, const char *name)
{
    char text[256];
    int fd = open(format("/sys/bus/pci/devices/%s/%s", test->pci, name), O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return NULL;
    ssize_t size = read(fd, text, sizeof(text) - 1);
    int error = errno;
    close(fd);
    errno = error;
    if (size < 0)
        return NULL;
    text[size] = '\0';
    return format("%.*s", (int)strcspn(text, "\n"), text);
}

static const char *link_name(const char *path)
{
    char target[PATH_MAX];

    return realpath(path, target) ? format("%s", strrchr(target, '/') + 1) : "nothing";
}

struct outcome selftest_discovery(struct selftest *test)
{
    const char *driver = link_name(format("/sys/bus/pci/devices/%s/driver", test->pci));
    const char *parent = link_name(format("/sys/dev/char/%d:%u/device", DRM_MAJOR, test->render_minor));
    const Wire__Unit *device = test->device;
    struct stat node;

    if (strcmp(driver, "amdgpu") != 0)
        return FAILED("sysfs shows %s bound to %s, not amdgpu", test->pci, driver);
    if (stat(test->node, &node) < 0)
        return FAILED("%s: %s", test->node, strerror(errno));
    if (!S_ISCHR(node.st_mode) || node.st_rdev != makedev(DRM_MAJOR, test->render_minor))
        return FAILED("%s is not the device %d:%u", test->node, DRM_MAJOR, test->render_minor);
    /* A GPU's later partitions hang from platform devices. */
    if (device->partition == 0 && strcmp(parent, test->pci) != 0)
        return FAILED("gpuvaletd gives %s to %s, but sysfs to %s", test->node, test->pci, parent);
    return PASSED("%s at %s, %s", device->name ? device->name : "a GPU", test->pci, test->node);
}

static int open_error(const char *path)
{
    return open(path, O_RDWR | O_CLOEXEC) < 0 ? errno : 0;
}

static int export_error(const char *path)
{
    struct kfd_version version = {0};
    int fd = open(path, O_RDWR | O_CLOEXEC);

    if (fd < 0 || ioctl(fd, KFD_GET_VERSION, &version) < 0)
        return errno;
    return version.major == 1 && version.minor < KFD_MINOR_WITH_EXPORT ? EOPNOTSUPP : 0;
}

/* Returns 0 or an errno. A child makes the attempt, because a KFD context lasts as long as its process. */
static int try_in_child(int (*attempt)(const char *path), const char *path)
{
    int status = 0;
    pid_t child = fork();

    if (child == 0)
        _exit(attempt(path));
    if (child < 0 || waitpid(child, &status, 0) < 0)
        return errno;
    return WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
}

/* Why the gate would let this process in without a lease, or NULL. */
static const char *gate_excuse(const struct selftest *test)
{
    if (!test->status.message->status->enforcing)
        return "the gate is off (Enforce=no)";
    if (test->device->mode != WIRE__UNIT__MODE__MANAGED)
        return "this GPU's mode is open, which fences nobody out";
    if (test->inside_reservation)
        return "your reservation keeps the gate open";
    return geteuid() == 0 ? "root is exempt from the gate; run this as an ordinary user" : NULL;
}

struct outcome selftest_gate_opens(struct selftest *test)
{
    const char *const paths[] = {test->node, "/dev/kfd"};
    const char *excuse = gate_excuse(test);

    for (size_t i = 0; i < sizeof(paths) / sizeof(paths[0]); i++) {
        int error = try_in_child(open_error, paths[i]);
        if (error != 0)
            return FAILED("even with the lease, %s does not open: %s", paths[i], strerror(error));
    }
    test->kfd_cannot_export = try_in_child(export_error, "/dev/kfd") == EOPNOTSUPP;
    if (excuse)
        return SKIPPED("%s and /dev/kfd open, but %s", test->node, excuse);
    return PASSED("with the lease, %s and /dev/kfd open", test->node);
}

struct outcome selftest_gate_refuses(struct selftest *test)
{
    int r = selftest_refresh(test);

    if (r < 0)
        return CALL_FAILED(r);
    if (gate_excuse(test))
        return SKIPPED("%s", gate_excuse(test));
    int error = try_in_child(open_error, test->node);
    if (error == 0)
        return FAILED("%s opens without a lease; that is right only if Exempt= names you", test->node);
    if (error != EPERM)
        return FAILED("%s answers \"%s\", where ROCm needs the gate's \"%s\"", test->node, strerror(error),
                      strerror(EPERM));
    return PASSED("without a lease, the kernel refuses %s", test->node);
}

static const char *power_level(const struct selftest *test)
{
    const char *level = read_attribute(test, POWER_LEVEL);

    return level ? level : format("unreadable (%s)", strerror(errno));
}

struct outcome selftest_power(struct selftest *test)
{
    const char *before = read_attribute(test, POWER_LEVEL);

    if (!before)
        return SKIPPED("cannot read " POWER_LEVEL ": %s", strerror(errno));
    int r = library_result(gpuvalet_lease_set_power(test->lease, GPUVALET_POWER_STANDARD));
    if (r == -EBUSY || r == -EACCES || r == -ENOTSUP)
        return SKIPPED("%s", client_error());
    if (r < 0)
        return CALL_FAILED(r);
    const char *held = power_level(test);
    r = library_result(gpuvalet_lease_set_power(test->lease, GPUVALET_POWER_NONE));
    if (r < 0)
        return CALL_FAILED(r);
    const char *after = power_level(test);
    if (strcmp(held, "profile_standard") != 0 && strcmp(held, "perf_determinism") != 0)
        return FAILED("with the lock held, the driver's level was %s", held);
    if (strcmp(after, before) != 0)
        return FAILED("the driver's level was %s before the lock, and is %s after it", before, after);
    return PASSED("the driver's level went from %s to %s and back", before, held);
}

struct outcome selftest_isolation(struct selftest *test)
{
    int r = selftest_refresh(test);

    if (r < 0)
        return CALL_FAILED(r);
    const Wire__Unit *device = test->device;
    if (device->isolation == WIRE__UNIT__ISOLATION__UNSUPPORTED)
        return SKIPPED("the driver offers no enforce_isolation for this GPU");
    if (device->isolation_rule == WIRE__ISOLATION_RULE__ISOLATION_OFF)
        return SKIPPED("an admin has turned isolation off");
    if (device->isolation_rule == WIRE__ISOLATION_RULE__ISOLATION_AUTO &&
        device->cleaning != WIRE__UNIT__CLEANING__FIRMWARE)
        return SKIPPED("Isolation=auto leaves it off, as the driver cannot clean this GPU");
    const char *values = read_attribute(test, "enforce_isolation");
    if (!values)
        return FAILED("cannot read enforce_isolation: %s", strerror(errno));
    /* A digit and a space for each partition. */
    size_t at = 2 * (size_t)device->partition;
    if (at >= strlen(values) || values[at] == '0')
        return FAILED("enforce_isolation reads \"%s\" during a brokered lease of partition %u", values,
                      device->partition);
    return PASSED("enforce_isolation reads \"%s\"", values);
}
