#include "resampler/golden.hpp"

namespace resampler {

const std::vector<NamedCase>& built_in_goldens() {
  static const std::vector<NamedCase> goldens = [] {
    const std::initializer_list<std::pair<const char*, const char*>> files{
#include "goldens.inc"
    };
    std::vector<NamedCase> parsed;
    for (const auto& [name, text] : files) parsed.push_back({name, parse_json_case(text).arguments});
    return parsed;
  }();
  return goldens;
}

}  // namespace resampler
