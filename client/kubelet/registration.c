#include "client/kubelet/registration.h"

#include "client/output/output.h"

void registration_describe(struct grpc_call *call, const char *type, const char *name, const char *version)
{
    Kubelet__PluginInfo info = KUBELET__PLUGIN_INFO__INIT;

    info.type = (char *)type;
    info.name = (char *)name;
    info.n_supported_versions = 1;
    info.supported_versions = (char **)&version;
    grpc_reply(call, &info.base);
}

void registration_report(struct grpc_call *call, const void *request, void *context)
{
    const Kubelet__RegistrationStatus *status = request;
    Kubelet__Empty empty = KUBELET__EMPTY__INIT;

    (void)context;
    if (!status->plugin_registered)
        say("the kubelet refused the plugin, and will try again: %.400s", status->error);
    grpc_reply(call, &empty.base);
}
