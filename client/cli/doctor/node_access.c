#include "client/cli/doctor/node_access.h"

#include "client/output/output.h"

#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Of several mounts on /dev, the last is the visible one. */
static bool dev_is_devtmpfs(void)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    bool found = false;

    for (const struct mntent *entry; table && (entry = getmntent(table));)
        if (strcmp(entry->mnt_dir, "/dev") == 0)
            found = strcmp(entry->mnt_type, "devtmpfs") == 0;
    if (table)
        endmntent(table);
    return found;
}

struct obstacle node_obstacle(const char *path, bool leased)
{
    struct statvfs filesystem;
    struct stat node;

    if (stat(path, &node) < 0 || !S_ISCHR(node.st_mode)) {
        if (dev_is_devtmpfs())
            return (struct obstacle){format("%s is missing or hidden", path),
                                     "look for InaccessiblePaths= in this service, or for a script that removes it",
                                     false};
        return (struct obstacle){format("%s is not in this process's /dev, which is a sandbox's own", path),
                                 "turn off the service's PrivateDevices=, or give the container the GPU", true};
    }
    if (statvfs(path, &filesystem) == 0 && (filesystem.f_flag & ST_NODEV))
        return (struct obstacle){format("%s is on a file system that is mounted nodev", path),
                                 "have the sandbox bind it as a device, as bwrap's --dev-bind does", true};
    /* Device filters are asked even about F_OK, which the gate passes and a list of allowed devices does not. */
    if (faccessat(AT_FDCWD, path, leased ? R_OK | W_OK : F_OK, AT_EACCESS) == 0)
        return (struct obstacle){0};
    if (errno == EPERM)
        return (struct obstacle){
            format("a device filter on this process's cgroup, other than gpuvalet's, denies %s", path),
            "add DeviceAllow=char-drm and DeviceAllow=/dev/kfd to a service that has DevicePolicy= or DeviceAllow=, or "
            "ask the container engine or the scheduler for the GPU",
            true};
    if ((node.st_mode & DEFFILEMODE) != DEFFILEMODE)
        return (struct obstacle){format("%s has mode %04o, which keeps this user out", path, node.st_mode & ALLPERMS),
                                 "join its group, or see `gpuvalet doctor`", false};
    return (struct obstacle){format("a security module, such as SELinux or AppArmor, denies %s", path),
                             "the kernel's audit log names the rule", true};
}
