#pragma once

#include "client/output/report.h"
#include "proto/gpuvalet.pb-c.h"

void receipt_print_text(const Wire__Receipt *receipt);
void receipt_print_json(const Wire__Receipt *receipt);

void report_gpu_receipt(json_object *parent, const char *key, const Wire__GpuReceipt *gpu); /* NULL is null */
