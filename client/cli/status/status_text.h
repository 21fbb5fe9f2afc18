#pragma once

#include "proto/gpuvalet.pb-c.h"

void print_status(const Wire__Status *status);
