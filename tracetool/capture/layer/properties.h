#pragma once
#include "device.h"

// The first message of a device's connection.
Message describe_device(const Instance& instance, VkPhysicalDevice physical, const VkDeviceCreateInfo& info);
