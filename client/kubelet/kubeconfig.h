/* Reads the current context of a kubeconfig file: which API server to ask, and as whom. */
#pragma once

#include "common/base/error.h"

/* A certificate or a key, which the file either names or holds. At most one is set. */
struct credential {
    const char *path;
    const char *base64;
};

/* The strings are scratch, and NULL where the file has none. Paths are ready to open. */
struct kubeconfig {
    const char *server;
    struct credential authority, certificate, key;
    const char *token, *token_file;
};

int kubeconfig_load(const char *path, struct kubeconfig *config, struct error *error);
