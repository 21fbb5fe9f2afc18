/* Whether a GPU drives a monitor. Where its connectors do not say, the firmware's boot display counts as driving
 * one. */
#pragma once

#include <stdbool.h>

/* `card_minor` is -1 for a GPU with no card node. */
bool display_is_driven(const char *root, const char *pci, int card_minor);
