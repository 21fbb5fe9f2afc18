#include "daemon/worker/smoke/scrub.h"

#include "daemon/worker/kfd/events.h"
#include "daemon/worker/scrub/scrub_shader.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

struct answer {
    int status;
    struct scrub_result result;
    struct error error;
};

static int run_in_new_context(uint32_t gpu_id, enum scrub_command mode, uint32_t pattern, struct answer *answer)
{
    static struct kfd kfd;
    int r = kfd_add_gpu(&kfd, gpu_id, &answer->error);

    if (r == 0)
        r = kfd_open(&kfd, &answer->error);
    if (r == 0)
        r = kfd_acquire_gpus(&kfd, &answer->error);
    if (r == 0)
        r = events_open(&kfd, &answer->error);
    return r < 0 ? r : scrub_shader_run(&kfd.gpus[0], mode, pattern, &answer->result, &answer->error);
}

static int run_in_child(const struct kfd_gpu *gpu, enum scrub_command mode, uint32_t pattern,
                        struct scrub_result *result, struct error *error)
{
    struct answer *answer = mmap(NULL, sizeof(*answer), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (answer == MAP_FAILED)
        return error_set(error, -ENOMEM, "out of memory");
    answer->status = error_set(&answer->error, -ECHILD, "the process that runs the shader died");
    pid_t child = fork();
    if (child == 0) {
        answer->status = run_in_new_context(gpu->id, mode, pattern, answer);
        _exit(0);
    }
    if (child < 0 || waitpid(child, NULL, 0) < 0)
        answer->status = error_set(&answer->error, -errno, "cannot run a process for the shader: %m");
    int r = answer->status;
    *result = answer->result;
    *error = answer->error;
    munmap(answer, sizeof(*answer));
    return r;
}

static void describe(const char *verdict, const struct scrub_result *result, struct error *error)
{
    TEXT_FORMAT(error->text,
                "%s found in %" PRIu64 " of %" PRIu64 " words of LDS, %" PRIu64 " of %" PRIu64
                " of vector registers and %" PRIu64 " of %" PRIu64 " of scalar registers",
                verdict, result->found.lds, result->all.lds, result->found.vectors, result->all.vectors,
                result->found.scalars, result->all.scalars);
}

static int write_and_find(const struct kfd_gpu *gpu, uint32_t *pattern, struct scrub_result *result,
                          struct error *error)
{
    int r = canary_new_pattern(pattern);

    if (r < 0)
        return error_set(error, r, "cannot get a random pattern: %m");
    r = run_in_child(gpu, SCRUB_CANARY_WRITE, *pattern, result, error);
    return r < 0 ? r : run_in_child(gpu, SCRUB_CANARY_RENEW, *pattern, result, error);
}

int smoke_canary(struct kfd_gpu *gpu, struct error *error)
{
    struct scrub_result result = {0};
    uint32_t pattern;
    int r = write_and_find(gpu, &pattern, &result, error);

    if (r == 0)
        describe(result.found.lds || result.found.vectors || result.found.scalars
                     ? "one process's pattern reaches the next:"
                     : "inconclusive, as with enforce_isolation or a GPU that powers down:",
                 &result, error);
    return r;
}

int smoke_scrub(struct kfd_gpu *gpu, struct error *error)
{
    struct scrub_result control = {0};
    struct scrub_result after = {0};
    uint32_t pattern;
    int r = write_and_find(gpu, &pattern, &control, error);

    if (r == 0)
        r = run_in_child(gpu, SCRUB_CLEAN, 0, &after, error);
    if (r == 0)
        r = run_in_child(gpu, SCRUB_CANARY_SEARCH, pattern, &after, error);
    if (r < 0)
        return r;
    if (after.found.lds || after.found.vectors || after.found.scalars) {
        describe("the canary survived:", &after, error);
        return -EIO;
    }
    describe(scrub_found_most(&control) ? "verified: gone after the scrub, and before it"
                                        : "inconclusive: gone after the scrub, but before it only",
             &control, error);
    return 0;
}
