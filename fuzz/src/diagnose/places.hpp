// Words for where something is. They count from 1.
#pragma once

#include <string>

#include "resampler/matrix.hpp"

namespace resampler {

/// One axis of a table, such as 8 of "head".
struct Counted {
  std::string noun;
  size_t size;
};

/// "key 5", "keys 513 and up", "keys 64, 128, 192 and so on". The indices rise.
std::string numbered(const Counted& axis, std::span<const size_t> indices);

/// Whether `numbered` tells these in one or two ranges, or by a period.
bool is_regular(std::span<const size_t> indices);

/// For each axis on which these flat indices do not reach everywhere, `numbered`. The last axis runs fastest.
std::vector<std::string> places(std::span<const Counted> axes, std::span<const size_t> flat);

/// "latent 3 of head 2", without the axes of size 1.
std::string place(std::span<const Counted> axes, size_t flat);

/// "a", "a and b", "a, b and c".
std::string listed(const std::vector<std::string>& words);

}  // namespace resampler
