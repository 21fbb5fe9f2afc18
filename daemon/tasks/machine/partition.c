#include "daemon/tasks/machine/partition.h"

#include "daemon/host/gpu/partition.h"

#include <errno.h>

static int read_modes(const struct host *host, const struct gpu *gpu, struct partition_mode wanted,
                      struct partition_result *result, struct error *error)
{
    partition_offer_read(host->options.root, gpu, &result->offer);
    result->pending_memory = partition_pending_memory(host->options.state_directory, gpu, &result->offer);
    return wanted.compute || wanted.memory ? partition_mode_check(gpu, &result->offer, wanted, error) : 0;
}

int partition_switch(const struct host *host, const struct gpu *gpu, struct partition_mode wanted,
                     struct partition_result *result, struct error *error)
{
    const struct options *options = &host->options;
    int r = read_modes(host, gpu, wanted, result, error);
    unsigned coming_memory = result->pending_memory ? result->pending_memory : result->offer.current.memory;

    if (r == 0 && partition_needs_switch(gpu, wanted, &result->offer))
        r = partition_switch_compute(options->root, gpu, wanted.compute, error);
    if (r == 0 && wanted.memory && wanted.memory != coming_memory)
        r = partition_request_memory(options->root, options->state_directory, gpu, wanted.memory, error);
    return r < 0 ? r : read_modes(host, gpu, wanted, result, error);
}

static int switch_modes(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct partition_input *input = in;
    struct partition_result *result = out;

    result->status = input->present ? partition_switch(host, &input->gpu, input->wanted, result, error)
                                    : error_set(error, -ENODEV, "it has gone");
    return result->status;
}

const struct task_kind partition_switch_task = {.what = "the partition switch",
                                                .input_size = sizeof(struct partition_input),
                                                .result_size = sizeof(struct partition_result),
                                                .work = switch_modes};

static int query(const struct host *host, const void *in, void *out, struct error *error)
{
    const struct partition_input *input = in;
    struct partition_result *result = out;

    result->status = input->present ? read_modes(host, &input->gpu, input->wanted, result, error)
                                    : error_set(error, -ENODEV, "it has gone");
    if (result->status == 0 && input->wanted.memory &&
        !partition_needs_switch(&input->gpu, input->wanted, &result->offer))
        return switch_modes(host, input, result, error);
    return result->status;
}

const struct task_kind partition_query_task = {.what = "reading the partition modes",
                                               .input_size = sizeof(struct partition_input),
                                               .result_size = sizeof(struct partition_result),
                                               .work = query};
