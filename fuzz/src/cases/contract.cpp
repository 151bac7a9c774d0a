#include "resampler/contract.hpp"

#include <fmt/format.h>

#include "resampler/text.hpp"

namespace resampler {

void Contract::validate() const {
  parse_dtype(traits(storage()).name);
  if (!compute) return;
  parse_compute(traits(*compute).name);
  if (!dtype || *dtype > Dtype::kFloat32) {
    throw InputError(
        fmt::format("--compute {} needs a wider --dtype: float32 or float64", traits(*compute).name));
  }
}

std::vector<std::string> Contract::words() const {
  std::vector<std::string> words;
  if (dtype) words = {"--dtype", std::string(traits(*dtype).name)};
  if (compute) words.insert(words.end(), {"--compute", std::string(traits(*compute).name)});
  if (dtype && rounded) words.emplace_back("--rounded");
  return words;
}

std::string Contract::text() const {
  if (!dtype) return "4 decimals";
  return fmt::format("{}{}{}", traits(*dtype).name,
                     compute ? fmt::format(", products in {}", traits(*compute).name) : "",
                     rounded ? ", rounded" : "");
}

Dtype parse_compute(std::string_view name) {
  for (const Dtype type : {Dtype::kTf32, Dtype::kFloat16, Dtype::kBfloat16}) {
    if (traits(type).name == name) return type;
  }
  throw InputError(fmt::format("compute: '{}' is not one of tf32, float16 and bfloat16", excerpt(name)));
}

}  // namespace resampler
