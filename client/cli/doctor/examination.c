#include "client/cli/doctor/examination.h"

#include "client/output/output.h"

#include <assert.h>
#include <stdlib.h>

void finding_add(struct findings *findings, const char *check, enum severity severity, const char *text,
                 const char *remedy)
{
    assert((severity == SEVERITY_OK) == (remedy == NULL));
    findings->list = must(reallocarray(findings->list, findings->count + 1, sizeof(findings->list[0])));
    findings->list[findings->count++] = (struct finding){check, severity, text, remedy};
}
