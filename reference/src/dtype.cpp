#include "resampler/dtype.hpp"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "resampler/wide_vectors.hpp"

namespace resampler {
namespace {

static_assert(std::endian::native == std::endian::little);

double power_of_two(int exponent) {
  return std::bit_cast<double>(std::uint64_t{1} * (exponent + 1023) << 52);
}

// With its fields moved into a double's, a narrow number is right but for the exponent's bias, subnormals
// too.
template <class Bits>
void decode_as(const DtypeTraits& type, const char* bytes, std::span<double> values) {
  constexpr int kSignBit = 8 * sizeof(Bits) - 1;
  const int shift = 52 - type.fraction_bits;
  const std::uint64_t infinity = ((std::uint64_t{1} << type.exponent_bits) - 1) << type.fraction_bits;
  const double rebias = power_of_two(1023 - type.bias());
  for (size_t i = 0; i < values.size(); ++i) {
    Bits bits = 0;
    std::memcpy(&bits, bytes + i * sizeof bits, sizeof bits);
    const std::uint64_t size = bits & ((std::uint64_t{1} << kSignBit) - 1);
    const std::uint64_t sign = (bits ^ size) << (63 - kSignBit);
    const std::uint64_t not_finite = size >= infinity ? std::uint64_t{0x7ff} << 52 : 0;
    values[i] = std::bit_cast<double>(sign | not_finite | size << shift) * rebias;
  }
}

/// To the nearest number of a type that is narrower than double.
auto rounding_to(const DtypeTraits& type) {
  return [smallest = type.smallest_normal(), largest = type.largest(),
          widen = power_of_two(52 - type.fraction_bits)](double value) {
    // Adding a power of two whose last place is the type's last place rounds there.
    const double size = std::min(std::abs(value), 2 * largest);
    const auto binade = std::bit_cast<std::uint64_t>(std::max(size, smallest)) & std::uint64_t{0x7ff} << 52;
    const double shifter = std::bit_cast<double>(binade) * widen;
    const double rounded = (size + shifter) - shifter;
    return std::copysign(rounded > largest ? HUGE_VAL : rounded, value);
  };
}

}  // namespace

double DtypeTraits::unit_roundoff() const { return power_of_two(-fraction_bits - 1); }
double DtypeTraits::smallest_normal() const { return power_of_two(1 - bias()); }
double DtypeTraits::largest() const { return power_of_two(bias()) * (2 - 2 * unit_roundoff()); }

const DtypeTraits& traits(Dtype dtype) {
  static constexpr DtypeTraits kTf32{Dtype::kTf32, "tf32", "", 10, 8};
  return dtype == Dtype::kTf32 ? kTf32 : *std::ranges::find(kDtypes, dtype, &DtypeTraits::dtype);
}

Dtype parse_dtype(std::string_view name) {
  if (name == traits(Dtype::kTf32).name) {
    throw InputError("dtype: nothing is stored in tf32; use --dtype float32 --compute tf32");
  }
  for (const DtypeTraits& type : kDtypes) {
    if (type.name == name) return type.dtype;
  }
  throw InputError(fmt::format("dtype: '{}' is not one of float64, float32, float16 and bfloat16", name));
}

void round_to(Dtype dtype, std::span<double> values) {
  if (dtype == Dtype::kFloat64) return;
  with_wide_vectors([&] { std::ranges::transform(values, values.begin(), rounding_to(traits(dtype))); });
}

double rounded_to(Dtype dtype, double value) {
  round_to(dtype, {&value, 1});
  return value;
}

Case rounded_to(Dtype dtype, Case unrounded) {
  for (const size_t index : unrounded.given()) round_to(dtype, unrounded.tensor(index).cells());
  return unrounded;
}

bool holds(Dtype dtype, std::span<const double> values) {
  return dtype == Dtype::kFloat64 || with_wide_vectors([&] {
           const auto round = rounding_to(traits(dtype));
           size_t changed = 0;  // Counted, since a loop that can stop is not vectorised.
           for (const double x : values) changed += round(x) == x ? 0 : 1;
           return changed == 0;
         });
}

void decode(Dtype dtype, const char* bytes, std::span<double> values) {
  const DtypeTraits& type = traits(dtype);
  if (type.bytes() == 8) return decode_as<std::uint64_t>(type, bytes, values);
  if (type.bytes() == 4) return decode_as<std::uint32_t>(type, bytes, values);
  decode_as<std::uint16_t>(type, bytes, values);
}

void encode(Dtype dtype, std::span<const double> values, char* bytes) {
  const DtypeTraits& type = traits(dtype);
  const size_t size = type.bytes();
  const double rebias = dtype == Dtype::kFloat64 ? 1 : power_of_two(type.bias() - 1023);
  for (size_t i = 0; i < values.size(); ++i) {
    const std::uint64_t sign = std::signbit(values[i]) ? std::uint64_t{1} << (8 * size - 1) : 0;
    const std::uint64_t bits =
        sign | std::bit_cast<std::uint64_t>(std::abs(values[i]) * rebias) >> (52 - type.fraction_bits);
    std::memcpy(bytes + i * size, &bits, size);
  }
}

}  // namespace resampler
