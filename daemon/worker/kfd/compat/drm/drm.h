/* <linux/kfd_ioctl.h> includes this for its integer types alone, and Debian 12 does not ship it under this name. */
#pragma once

#include <linux/types.h>
