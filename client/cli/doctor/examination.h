/* What `gpuvalet doctor` has found. Each check reads the machine and the daemon's status, changes nothing, and adds
 * findings. Every finding but an "ok" has a remedy. All text is scratch or constant. */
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
    const char *remedy; /* NULL for SEVERITY_OK */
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
