/* What a prepared claim has on this node besides its lease: a copy of the claim, its receipt, and the CDI spec from
 * which the container runtime takes its device nodes. All are under /run, like the daemon's leases. The strings are
 * scratch. */
#pragma once

#include "client/kubelet/claim.h"
#include "client/kubelet/options.h"

const char *claim_copy_path(const struct options *options, const char *uid);
const char *claim_receipt_path(const struct options *options, const char *uid);

int claim_copy_write(const struct options *options, const struct claim *claim, json_object *document,
                     struct error *error);
int claim_spec_write(const struct options *options, const struct claim *claim, struct error *error);

/* "gpuvalet/claim=UID-N" */
const char *claim_cdi_device(const struct claim *claim, size_t index);

void claim_files_remove(const struct options *options, const char *uid);
