#include "client/container/render_nodes.h"

#include "client/output/output.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define OPT_OUT "GPUVALET_NO_LEASE=1"
#define WANTS_ONE "GPUVALET_ANY_GPU=1"
#define NAMED "GPUVALET_NAMED_"

enum {
    DRM_CHAR_MAJOR = 226,
    FIRST_RENDER_MINOR = 128,
    ANY = -1
};

/* How one minor appears in a configuration. */
struct mention {
    unsigned listings; /* in linux.devices */
    bool mounted;      /* by itself, or with its directory */
};

enum verdict {
    DENIED,
    UNFILTERED, /* no rule speaks of it, as without root */
    ALLOWED_WITH_EVERYTHING,
    ALLOWED_WITH_ITS_MAJOR,
    ALLOWED_BY_NUMBER
};

static bool list_has(json_object *list, const char *text)
{
    for (size_t i = 0; i < list_length(list); i++)
        if (strcmp(list_text(list, i), text) == 0)
            return true;
    return false;
}

static bool is_render_node(int64_t major, int64_t minor)
{
    return major == DRM_CHAR_MAJOR && minor >= FIRST_RENDER_MINOR && minor < DRM_MINORS;
}

static void note_listings(json_object *devices, struct mention *mentions)
{
    for (size_t i = 0; i < list_length(devices); i++) {
        json_object *device = json_object_array_get_idx(devices, i);
        const char *type = member_text(device, "type");
        int64_t minor = member_number(device, "minor", ANY);

        if (type && (strcmp(type, "c") == 0 || strcmp(type, "u") == 0) &&
            is_render_node(member_number(device, "major", ANY), minor))
            mentions[minor].listings++;
    }
}

static void note_file(const struct stat *file, struct mention *mentions)
{
    if (S_ISCHR(file->st_mode) && is_render_node(major(file->st_rdev), minor(file->st_rdev)))
        mentions[minor(file->st_rdev)].mounted = true;
}

static void note_directory(const char *path, struct mention *mentions)
{
    DIR *directory = opendir(path);
    struct stat file;

    if (!directory)
        return;
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (entry->d_type == DT_CHR && fstatat(dirfd(directory), entry->d_name, &file, 0) == 0)
            note_file(&file, mentions);
    closedir(directory);
}

static bool is_bind(json_object *mount)
{
    json_object *options = member(mount, "options", json_type_array);
    const char *type = member_text(mount, "type");

    return (type && strcmp(type, "bind") == 0) || list_has(options, "bind") || list_has(options, "rbind");
}

/* Only directories of /dev's own file system are read: a volume may have millions of files. */
static void note_mounts(json_object *mounts, const char *bundle, struct mention *mentions)
{
    struct stat dev = {0};
    struct stat file;

    (void)stat("/dev", &dev);
    for (size_t i = 0; i < list_length(mounts); i++) {
        json_object *mount = json_object_array_get_idx(mounts, i);
        const char *source = member_text(mount, "source");

        if (!source || !is_bind(mount))
            continue;
        source = source[0] == '/' ? source : format("%s/%s", bundle, source);
        if (stat(source, &file) < 0)
            continue;
        note_file(&file, mentions);
        if (S_ISDIR(file.st_mode) && file.st_dev == dev.st_dev) {
            note_directory(source, mentions);
            note_directory(format("%s/dri", source), mentions);
        }
    }
}

/* The last rule that fits decides. A rule for mknod alone opens nothing. */
static enum verdict device_filter_verdict(json_object *rules, int minor)
{
    enum verdict verdict = UNFILTERED;

    for (size_t i = 0; i < list_length(rules); i++) {
        json_object *rule = json_object_array_get_idx(rules, i);
        const char *type = member_text(rule, "type");
        const char *access = member_text(rule, "access");
        int64_t its_major = member_number(rule, "major", ANY);
        int64_t its_minor = member_number(rule, "minor", ANY);

        if ((type && *type && *type != 'a' && *type != 'c') || (access && *access && !strpbrk(access, "rw")) ||
            (its_major != ANY && its_major != DRM_CHAR_MAJOR) || (its_minor != ANY && its_minor != minor))
            continue;
        if (!json_object_get_boolean(member(rule, "allow", json_type_boolean)))
            verdict = DENIED;
        else if (its_major == ANY)
            verdict = ALLOWED_WITH_EVERYTHING;
        else if (verdict != ALLOWED_BY_NUMBER)
            verdict = its_minor == ANY ? ALLOWED_WITH_ITS_MAJOR : ALLOWED_BY_NUMBER;
    }
    return verdict;
}

static bool is_under_kubernetes(json_object *config)
{
    json_object *annotations = member(config, "annotations", json_type_object);

    return member_text(annotations, "io.kubernetes.cri.sandbox-id") ||
           member_text(annotations, "io.kubernetes.pod.uid");
}

static bool is_given(struct mention mention, enum verdict verdict, bool kubernetes)
{
    /* Every node runs privileged pods, the device plugin among them, which get all of the host's devices. containerd
     * lists the devices that a pod was allocated ahead of those, and so twice. */
    if (kubernetes && verdict == ALLOWED_WITH_EVERYTHING)
        return mention.listings > 1;
    return mention.listings > 0 || verdict == ALLOWED_BY_NUMBER || (mention.mounted && verdict != DENIED);
}

/* In the CDI spec, each name but `any` has a hook whose environment lists its nodes. */
static void note_named(json_object *hooks, struct render_nodes *nodes)
{
    for (size_t i = 0; i < list_length(hooks); i++) {
        json_object *variables = member(json_object_array_get_idx(hooks, i), "env", json_type_array);

        for (size_t v = 0; v < list_length(variables); v++) {
            const char *variable = list_text(variables, v);
            long minor = strncmp(variable, NAMED, strlen(NAMED)) == 0 ? strtol(variable + strlen(NAMED), NULL, 10) : 0;

            if (is_render_node(DRM_CHAR_MAJOR, minor))
                nodes->named[minor] = true;
        }
    }
}

void render_nodes_find(json_object *config, const char *bundle, struct render_nodes *nodes)
{
    json_object *platform = member(config, "linux", json_type_object);
    json_object *rules = member(member(platform, "resources", json_type_object), "devices", json_type_array);
    json_object *environment = member(member(config, "process", json_type_object), "env", json_type_array);
    struct mention mentions[DRM_MINORS] = {0};
    bool kubernetes = is_under_kubernetes(config);

    *nodes = (struct render_nodes){0};
    if (list_has(environment, OPT_OUT))
        return;
    nodes->wants_one = list_has(environment, WANTS_ONE);
    note_named(member(member(config, "hooks", json_type_object), "poststop", json_type_array), nodes);
    note_listings(member(platform, "devices", json_type_array), mentions);
    note_mounts(member(config, "mounts", json_type_array), bundle, mentions);
    for (int minor = FIRST_RENDER_MINOR; minor < DRM_MINORS; minor++) {
        nodes->minors[minor] = is_given(mentions[minor], device_filter_verdict(rules, minor), kubernetes);
        nodes->any |= nodes->minors[minor];
    }
}
