/* Takes in what canaries and probes have shown, and passes it on to the policy for all partitions of the device's GPU.
 */
#pragma once

#include "daemon/state/device.h"

void verification_take_report(struct device *device, const struct verify_report *report);
void verification_take_switch_report(struct device *device, const struct verify_report *report);

/* These two pass over an answer of "unknown". */
void verification_take_allocation(struct device *device, enum allocation allocation);
void verification_take_handles(struct device *device, enum handles handles);

/* After a resume, the GPU's next clean has a canary. After a reset, so does its next sharing. */
void verification_outdate(struct device *device, bool was_reset);
