#pragma once

#include "resampler/problem.hpp"

namespace resampler {

/// Gives the shape, or throws an InputError that names the key, what was found and what would fit. Tensors
/// with no rows get the width that they should have.
Shape validate(Arguments<MatrixView>& arguments);

/// "feats[1][0][2]", for cell `cell` of tensor `index`.
std::string position_in(const Arguments<MatrixView>& arguments, size_t index, size_t cell);

}  // namespace resampler
