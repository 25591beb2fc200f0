// Only the application's own driver can read its optimal layouts, so the collector has the layer convert for it.
#pragma once
#include "device.h"

VkResult convert_to_order(Device& device, const std::vector<uint64_t>& order);
