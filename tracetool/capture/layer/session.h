// Running a batch under the collector's orders.
#pragma once
#include "batch.h"

// Tells the collector of a batch that has no dispatch step, and that the caller submits.
void report_batch(Device& device, const Batch& batch);

// Submits a batch. If the collector records any of it, this returns only when that part has run.
VkResult run_batch(Device& device, const Batch& batch);
