#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "aot/constants.h"
#include "bundles/protocol.h"

namespace hone::bundles {

// The specification of one layer's weight matrix, in the format of bundles/device/constants_spec.h.
struct SeededMatrix {
  constant_spec piece{};
  std::vector<std::uint8_t> payload{};
};

struct SeededModel {
  Model model;
  std::vector<SeededMatrix> matrices;  // The weight matrix of each layer.
};

// Returns a model with the same workloads, whose weights, biases and other constant tensors are pseudorandom. Keeps
// zero points, scalar constants, exponents, lookup tables, resampling coordinates and coefficients, constants of bool,
// int32 and int64 other than biases, and all scales except those of weights and biases.
SeededModel make_seeded_model(const Model& model);

// Serializes the specification from which the device regenerates `constants`. `matrices` has one entry per layer.
std::string make_constants_spec(const aot::ConstantPool& constants, std::span<const SeededMatrix> matrices);

}  // namespace hone::bundles
