/* Kubernetes's rules for names. A name that passes is safe in a file's name, a URL and a glob pattern. NULL never
 * passes. */
#pragma once

#include <stdbool.h>

enum {
    NAMESPACE_SIZE = 64,
    OBJECT_NAME_SIZE = 254,
    UID_SIZE = 64
};

bool is_namespace(const char *text);
bool is_object_name(const char *text); /* of a node, a pod or a claim */
bool is_device_name(const char *text);
bool is_uid(const char *text);
