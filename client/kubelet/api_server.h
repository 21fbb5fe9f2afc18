/* Requests to Kubernetes's API server. They block, so only a task makes them. The kubeconfig is read anew for each,
 * which picks up a rotated token or certificate. */
#pragma once

#include "client/kubelet/options.h"
#include "common/base/error.h"

#include <json-c/json_object.h>

/* `body` and `reply` may be NULL; the caller frees the reply. Gives -ENOENT for 404 and -EACCES for 403. */
int api_request(const struct options *options, const char *method, const char *path, json_object *body,
                json_object **reply, struct error *error);

/* Waits until something in the list at `path`, which has a query already, has changed since that list was read. It may
 * also return for no reason. */
int api_wait_for_change(const struct options *options, const char *path, json_object *list, struct error *error);
