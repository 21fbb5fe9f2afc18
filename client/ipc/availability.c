#include "client/ipc/availability.h"

#include "client/ipc/words.h"
#include "common/base/text.h"

bool device_is_out_of_service(const Wire__Unit *device, struct device_trouble *trouble)
{
    Wire__Unit__State state = device->state;

    if (state == WIRE__UNIT__STATE__READY || state == WIRE__UNIT__STATE__LEASED ||
        state == WIRE__UNIT__STATE__DRAINING || state == WIRE__UNIT__STATE__CLEANING)
        return false;
    TEXT_FORMAT(trouble->text, "GPU %s is %s", device->id, device_state_word(state));
    if (device->reason && *device->reason)
        TEXT_APPEND(trouble->text, ": %s", device->reason);
    return true;
}

bool device_is_unavailable(const Wire__Unit *device, struct device_trouble *trouble)
{
    if (device_is_out_of_service(device, trouble))
        return true;
    if (device->obstacle)
        TEXT_FORMAT(trouble->text, "GPU %s takes no new tenant: %s", device->id, device->obstacle);
    return device->obstacle != NULL;
}
