#include "daemon/host/gpu/power_state.h"

#include "common/base/backoff.h"
#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/host/gpu/awake.h"
#include "daemon/host/gpu/reset.h"

#include <string.h>

#define LEVEL_FILE GPU_SYSFS "/power_dpm_force_performance_level"
#define LIMITS_FILE GPU_SYSFS "/pp_od_clk_voltage"

static bool is_determinism(const struct power_state *state)
{
    return strcmp(state->level, "perf_determinism") == 0;
}

static bool has_limits(const struct power_state *state)
{
    return is_determinism(state) || strcmp(state->level, "manual") == 0;
}

/* Sections such as "OD_SCLK:\n0: 500Mhz\n1: 2100Mhz\n", which some drivers pad with NULs. */
static int read_limits(const char *root, const struct gpu *gpu, struct power_state *state, struct error *error)
{
    char text[4097];
    ssize_t length = file_read(text, sizeof(text), LIMITS_FILE, root, gpu->pci);
    struct clock_range *range = NULL;

    /* A reset refuses the read, and limits that were saved as none could never be put back. */
    if (length < 0 && length != -ENOENT && has_limits(state))
        return error_set(error, (int)length,
                         "cannot read the clock limits of %s: %m; it may be in a reset, so try again", gpu->pci);
    for (ssize_t i = 0; i < length; i++) {
        if (!text[i])
            text[i] = '\n';
    }
    for (char *rest = text; rest;) {
        const char *line = strsep(&rest, "\n");
        if (strcmp(line, "OD_SCLK:") == 0 || strcmp(line, "GFXCLK:") == 0)
            range = &state->shader;
        else if (strcmp(line, "OD_MCLK:") == 0 || strcmp(line, "MCLK:") == 0)
            range = &state->memory;
        else if (range && (line[0] == '0' || line[0] == '1') && line[1] == ':')
            *(line[0] == '0' ? &range->min : &range->max) = (uint32_t)strtoul(line + 2, NULL, 10);
        else if (line[0])
            range = NULL;
    }
    return 0;
}

static bool is_refusal(ssize_t result)
{
    return result == -EPERM || result == -EBUSY;
}

/* Linux 6.12 wakes the GPU for the read. Later kernels refuse it, until something else has. All refuse it during
 * a reset or a resume, which they log before it is quite over. */
static ssize_t read_level(const char *root, const struct gpu *gpu, struct power_state *state, pid_t *waker)
{
    struct backoff backoff = backoff_start(RESET_WAIT_MS, RESET_PAUSE_MS);
    ssize_t length;

    while (is_refusal(length = file_read(state->level, sizeof(state->level), LEVEL_FILE, root, gpu->pci))) {
        if (*waker <= 0 && gpu->partition_count > 0 && gpu_is_asleep(root, gpu))
            *waker = awake_begin(root, gpu, gpu->partitions, &(struct error){0});
        if (!backoff_wait(&backoff))
            break;
    }
    return length;
}

int power_state_read(const char *root, const struct gpu *gpu, struct power_state *state, struct error *error)
{
    AUTO_AWAKE pid_t waker = 0;

    *state = (struct power_state){0};
    ssize_t length = read_level(root, gpu, state, &waker);

    if (length == -ENOENT)
        return error_set(error, -ENOENT, "%s has no power level to set: its driver does not manage its power here",
                         gpu->pci);
    if (length <= 0)
        return error_set(error, length ? (int)length : -ENODATA,
                         "cannot read the power level of %s: %m; it may be in a reset, so try again", gpu->pci);
    return read_limits(root, gpu, state, error);
}

static bool range_equal(struct clock_range left, struct clock_range right)
{
    return left.min == right.min && left.max == right.max;
}

bool power_state_equal(const struct power_state *left, const struct power_state *right)
{
    return strcmp(left->level, right->level) == 0 && (!has_limits(left) || (range_equal(left->shader, right->shader) &&
                                                                            range_equal(left->memory, right->memory)));
}

int power_level_write(const char *root, const struct gpu *gpu, const char *level, struct error *error)
{
    char line[40];

    TEXT_FORMAT(line, "%s\n", level);
    int r = file_write(line, LEVEL_FILE, root, gpu->pci);
    if (r)
        return error_set(error, r, "cannot set the power level of %s to %s: %m; see the kernel's log", gpu->pci, level);
    return 0;
}

static int stage_limit(const char *root, const struct gpu *gpu, const char *which, uint32_t megahertz)
{
    char command[32];

    TEXT_FORMAT(command, "%s %u\n", which, megahertz);
    return megahertz ? file_write(command, LIMITS_FILE, root, gpu->pci) : 0;
}

/* The driver commits whatever was staged last, however long ago, so both shader limits are always staged. */
static int commit_limits(const char *root, const struct gpu *gpu, const struct power_state *wanted,
                         const struct power_state *now, struct error *error)
{
    int r = stage_limit(root, gpu, "s 0", wanted->shader.min);

    if (!r)
        r = stage_limit(root, gpu, "s 1", wanted->shader.max);
    if (!r && wanted->memory.min != now->memory.min)
        r = stage_limit(root, gpu, "m 0", wanted->memory.min);
    if (!r && wanted->memory.max != now->memory.max)
        r = stage_limit(root, gpu, "m 1", wanted->memory.max);
    if (!r)
        r = file_write("c\n", LIMITS_FILE, root, gpu->pci);
    if (r)
        return error_set(error, r, "cannot set the clock limits of %s to %u-%u MHz: %m; see the kernel's log", gpu->pci,
                         wanted->shader.min, wanted->shader.max);
    return 0;
}

int power_state_apply(const char *root, const struct gpu *gpu, const struct power_state *state, struct error *error)
{
    struct power_state now;
    int r = power_state_read(root, gpu, &now, error);

    /* Best effort: a staged clock outlasts determinism, and would join an admin's next commit unasked. */
    if (!r && is_determinism(&now) && !has_limits(state))
        stage_limit(root, gpu, "s 1", state->shader.max);
    if (!r)
        r = power_level_write(root, gpu, state->level, error);
    if (!r)
        r = power_state_read(root, gpu, &now, error);
    /* Determinism begins only with a commit, even of the limits that it shows already. */
    if (!r && has_limits(state) && state->shader.max && (is_determinism(state) || !power_state_equal(state, &now))) {
        r = commit_limits(root, gpu, state, &now, error);
        if (!r)
            r = power_state_read(root, gpu, &now, error);
    }
    if (r || power_state_equal(state, &now))
        return r;
    if (strcmp(state->level, now.level) != 0)
        return error_set(error, -EIO,
                         "the power level of %s reads %s after %s was set; something else may be setting it", gpu->pci,
                         now.level, state->level);
    return error_set(error, -EIO,
                     "the clock limits of %s read %u-%u MHz after %u-%u MHz were set; see the kernel's log", gpu->pci,
                     now.shader.min, now.shader.max, state->shader.min, state->shader.max);
}
