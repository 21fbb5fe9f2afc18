/* The parts of `gpuvalet doctor`. All text is scratch or constant. */
#pragma once

#include "common/probe/machine.h"
#include "proto/gpuvalet.pb-c.h"

enum severity {
    SEVERITY_OK,
    SEVERITY_NOTE,    /* worth knowing, and weakens no guarantee */
    SEVERITY_UNKNOWN, /* it could not be looked at */
    SEVERITY_WARNING, /* a guarantee is weaker or missing */
    SEVERITY_PROBLEM, /* something does not work */
};

struct finding {
    const char *check;
    enum severity severity;
    const char *text;
    const char *remedy; /* NULL where nothing needs doing */
};

struct findings {
    size_t count;
    struct finding *list;
};

struct examination {
    const char *root;
    struct machine machine;
    const Wire__Status *status; /* NULL without the daemon */
    const char *daemon_error;   /* NULL where it answered, or was not asked */
    struct findings host;
    struct findings gpus[GPU_MAX];
};

void finding_add(struct findings *findings, const char *check, enum severity severity, const char *text,
                 const char *remedy);

void examine_host(struct examination *examination);
void examine_gpu(struct examination *examination, uint32_t index);
void examine_malloc(struct examination *examination, uint32_t index);

void examine_sriov(struct examination *examination, uint32_t index);

void examination_print(const struct examination *examination);
void examination_print_json(const struct examination *examination);
