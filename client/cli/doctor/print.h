/* Prints an examination. Neighbouring GPUs with the same findings are shown once. */
#pragma once

#include "client/cli/doctor/examination.h"

/* Without `verbose`, only the problems and warnings, and the summary. */
void examination_print(const struct examination *examination, bool verbose);

/* Always has every finding. */
void examination_print_json(const struct examination *examination);
