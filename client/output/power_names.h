/* The levels of the stable power state, as people type them. */
#pragma once

#include <gpuvalet.h>

/* GPUVALET_POWER_NONE for a word that names no level. */
enum gpuvalet_power power_level_named(const char *name);
