/* Splits a list of GPUs, such as "0,2-3", for a request. Only the daemon knows what each name means. */
#pragma once

#include <stddef.h>

/* Appends copies of the names. Free the array even after a failure. */
int gpu_names_add(char ***names, size_t *count, const char *list);
void gpu_names_free(char **names, size_t count);
