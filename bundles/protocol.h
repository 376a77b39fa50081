#pragma once

// Exposes the batch driver's C declarations to the host's C++ code.
extern "C" {
#include "bundles/device/batch_config.h"
#include "bundles/device/constants_spec.h"
}
