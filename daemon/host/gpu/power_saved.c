#include "daemon/host/gpu/power_saved.h"

#include "common/base/directory.h"
#include "common/base/file.h"
#include "common/base/scope.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

/* One line: "1 locked manual 500 1700 900 1300 end". The first word is the format's version. */
#define SAVED_FILE "%s/%s.power"

enum {
    WORD_COUNT = 8
};

bool power_is_saved(const char *directory, const struct gpu *gpu)
{
    return path_exists(SAVED_FILE, directory, gpu->pci);
}

static bool parse(char *text, struct power_saved *saved)
{
    struct power_state *state = &saved->state;
    const char *words[WORD_COUNT];

    for (size_t i = 0; i < WORD_COUNT; i++) {
        words[i] = strsep(&text, " ");
        if (!words[i] || !words[i][0])
            return false;
    }
    saved->locked = strcmp(words[1], "remembered") != 0;
    TEXT_FORMAT(state->level, "%s", words[2]);
    return strcmp(words[0], "1") == 0 && name_number(words[3], "", &state->shader.min) &&
           name_number(words[4], "", &state->shader.max) && name_number(words[5], "", &state->memory.min) &&
           name_number(words[6], "", &state->memory.max) && strcmp(words[7], "end") == 0;
}

int power_saved_read(const char *directory, const struct gpu *gpu, struct power_saved *saved, struct error *error)
{
    char text[160];
    ssize_t length = file_read(text, sizeof(text), SAVED_FILE, directory, gpu->pci);

    *saved = (struct power_saved){0};
    if (length == -ENOENT)
        return -ENOENT;
    if (length < 0)
        return error_set(error, (int)length, "cannot read " SAVED_FILE ": %m", directory, gpu->pci);
    return parse(text, saved) ? 0 : -EBADMSG;
}

static int write_new(const char *directory, const char *path, const char *text)
{
    if (mkdir(directory, 0700) != 0 && errno != EEXIST)
        return -errno;
    AUTO_CLOSE int fd = file_open(O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, "%s", path);
    if (fd < 0)
        return fd;
    ssize_t written = write(fd, text, strlen(text));
    if (written < 0)
        return -errno;
    return (size_t)written == strlen(text) ? 0 : -ENOSPC;
}

int power_saved_write(const char *directory, const struct gpu *gpu, const struct power_saved *saved,
                      struct error *error)
{
    const struct power_state *state = &saved->state;
    char path[PATH_MAX];
    char fresh[PATH_MAX];
    char text[160];

    TEXT_FORMAT(path, SAVED_FILE, directory, gpu->pci);
    TEXT_FORMAT(fresh, "%s.%d", path, getpid());
    TEXT_FORMAT(text, "1 %s %s %u %u %u %u end\n", saved->locked ? "locked" : "remembered", state->level,
                state->shader.min, state->shader.max, state->memory.min, state->memory.max);
    int r = write_new(directory, fresh, text);
    if (!r && rename(fresh, path) != 0)
        r = -errno;
    if (!r)
        return 0;
    unlink(fresh);
    return error_set(error, r, "cannot save the power level in %s: %m", path);
}

int power_saved_remove(const char *directory, const struct gpu *gpu, struct error *error)
{
    char path[PATH_MAX];

    TEXT_FORMAT(path, SAVED_FILE, directory, gpu->pci);
    if (unlink(path) != 0 && errno != ENOENT)
        return error_set(error, -errno, "cannot remove %s: %m", path);
    return 0;
}
