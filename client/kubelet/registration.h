/* The service by which the kubelet's plugin watcher learns what a socket is for. The kubelet finds the sockets again by
 * itself after it has restarted. */
#pragma once

#include "client/kubelet/grpc.h"
#include "client/kubelet/kubelet.pb-c.h"

#define GET_INFO_PATH "/pluginregistration.Registration/GetInfo"
#define NOTIFY_REGISTRATION_PATH "/pluginregistration.Registration/NotifyRegistrationStatus"

/* Answers GetInfo. */
void registration_describe(struct grpc_call *call, const char *type, const char *name, const char *version);

/* The handler of NotifyRegistrationStatus. */
void registration_report(struct grpc_call *call, const void *request, void *context);
