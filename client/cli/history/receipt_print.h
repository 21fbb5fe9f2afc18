/* Prints a receipt, as text or as JSON. */
#pragma once

#include "proto/gpuvalet.pb-c.h"

void receipt_print_text(const Wire__Receipt *receipt);
void receipt_print_json(const Wire__Receipt *receipt);
