#pragma once

#include <array>
#include <string_view>

#include "resampler/problem.hpp"

namespace resampler {

/// From the widest to the narrowest. Nothing is stored in TF32: tensor cores round their operands to it.
enum class Dtype { kFloat64, kFloat32, kTf32, kFloat16, kBfloat16 };

struct DtypeTraits {
  Dtype dtype;
  std::string_view name;
  std::string_view safetensors_name;
  int fraction_bits;
  int exponent_bits;

  size_t bytes() const { return static_cast<size_t>(1 + exponent_bits + fraction_bits) / 8; }
  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  double unit_roundoff() const;
  double smallest_normal() const;
  double largest() const;
};

/// The types that arrays and files hold.
inline constexpr std::array<DtypeTraits, 4> kDtypes{{{Dtype::kFloat64, "float64", "F64", 52, 11},
                                                     {Dtype::kFloat32, "float32", "F32", 23, 8},
                                                     {Dtype::kFloat16, "float16", "F16", 10, 5},
                                                     {Dtype::kBfloat16, "bfloat16", "BF16", 7, 8}}};

const DtypeTraits& traits(Dtype dtype);

/// Throws InputError.
Dtype parse_dtype(std::string_view name);

/// To the nearest value of the type, ties to even; past its range, to infinity.
void round_to(Dtype dtype, std::span<double> values);
double rounded_to(Dtype dtype, double value);
/// Only the tensors: eps and the scale stay as they are.
Case rounded_to(Dtype dtype, Case unrounded);
/// Whether rounding would change none of them.
bool holds(Dtype dtype, std::span<const double> values);

/// Between doubles and the type's little-endian bytes. `encode` needs finite values that the type holds.
void decode(Dtype dtype, const char* bytes, std::span<double> values);
void encode(Dtype dtype, std::span<const double> values, char* bytes);

}  // namespace resampler
