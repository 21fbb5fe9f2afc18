/* Which of a lease's GPUs can reach each other's VRAM, by KFD's topology. */
#pragma once

#include "daemon/worker/kfd/kfd.h"

/* Fills in each GPU's `linked`, once all have been added. */
void links_read(struct kfd *kfd);
