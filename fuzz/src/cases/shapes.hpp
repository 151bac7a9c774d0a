#pragma once

#include "cases/demand.hpp"
#include "resampler/contract.hpp"

namespace resampler {

inline constexpr size_t kMostNamedNumbers = size_t{1} << 27;  // Arbitrary: a gigabyte of doubles.

struct PlannedShape {
  Shape shape;
  bool is_named;  ///< It crosses sizes that the limits name, so a run without it is no pass.
};

/// How many classes of sizes meet: three for a kernel, and two where the code may be pure Python.
inline size_t strength(const Contract& contract) { return contract.dtype ? 3 : 2; }

/// Every combination of the sizes that the limits name, or every pair if those are too many.
std::vector<Demand> named_combinations(const ShapeLimits& limits);

/// Shapes that meet every demand of shapes.cpp which the limits and memory leave room for.
std::vector<PlannedShape> plan_shapes(const SuiteOptions& options);

/// The allowed shape that is nearest to these sizes.
Shape nearest_shape(const ShapeLimits& limits, size_t latents, size_t keys, size_t heads, size_t head_width);

}  // namespace resampler
