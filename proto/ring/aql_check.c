/* What must hold before a launch is written. The hardware answers a wrong one by stopping the queue. */
#include "proto/ring/aql.h"

#include <errno.h>
#include <stdio.h>

#define REFUSE(...) ((void)snprintf(text, size, __VA_ARGS__), -EINVAL)

uint32_t aql_hidden_size(enum aql_hidden which)
{
    if (which == AQL_QUEUE)
        return 8;
    return which >= AQL_GROUP_SIZE && which <= AQL_DIMENSIONS ? 2 : 4;
}

bool aql_kernel_is_sound(const struct aql_kernel *kernel)
{
    for (enum aql_hidden which = 0; which < AQL_HIDDEN_COUNT; which++) {
        uint64_t offset = kernel->hidden[which];

        if (offset != AQL_ABSENT && (offset < kernel->own_size || offset + aql_hidden_size(which) > kernel->all_size))
            return false;
    }
    return kernel->own_size <= kernel->all_size && kernel->all_size <= AQL_CHUNK_SIZE &&
           kernel->lds_size <= kernel->lds_max && kernel->workgroup_max <= AQL_WORKGROUP_MAX;
}

static int check_axis(const struct aql_kernel *kernel, const struct aql_launch *launch, size_t axis, char *text,
                      size_t size)
{
    uint32_t grid = launch->grid[axis];
    uint32_t workgroup = launch->workgroup[axis];
    uint32_t required = kernel->required_workgroup[axis];
    char name = "xyz"[axis];

    if (grid == 0 || workgroup == 0)
        return REFUSE("the grid and the workgroup need at least one work-item in %c", name);
    if (workgroup > kernel->workgroup_max)
        return REFUSE("its workgroups hold at most %u work-items, not %u in %c", kernel->workgroup_max, workgroup,
                      name);
    if (required != 0 && workgroup != required)
        return REFUSE("it was compiled for workgroups of %u in %c, not %u", required, name, workgroup);
    if (kernel->whole_workgroups && grid % workgroup != 0)
        return REFUSE("it was compiled for whole workgroups, and a grid of %u work-items in %c is no multiple of %u",
                      grid, name, workgroup);
    return 0;
}

int aql_check_launch(const struct aql_kernel *kernel, const struct aql_launch *launch, char *text, size_t size)
{
    uint32_t items = 1;

    for (size_t axis = 0; axis < 3; axis++) {
        int r = check_axis(kernel, launch, axis, text, size);
        if (r < 0)
            return r;
        items *= launch->workgroup[axis];
    }
    if (items > kernel->workgroup_max)
        return REFUSE("its workgroups hold at most %u work-items, not %u", kernel->workgroup_max, items);
    if (launch->dynamic_lds > kernel->lds_max - kernel->lds_size)
        return REFUSE("it takes %u bytes of LDS itself, so %u more do not fit the GPU's %u", kernel->lds_size,
                      launch->dynamic_lds, kernel->lds_max);
    if (launch->arguments_size < kernel->own_size || launch->arguments_size > kernel->padded_size)
        return REFUSE("it takes %u bytes of arguments, not %zu", kernel->own_size, launch->arguments_size);
    return 0;
}
