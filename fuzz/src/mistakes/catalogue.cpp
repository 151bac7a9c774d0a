#include "mistakes/catalogue.hpp"

#include <algorithm>

namespace resampler {

std::vector<Mistake> catalogue(const Numbers& numbers) {
  std::vector<Mistake> all;
  for (const auto& part : {option_mistakes(), wiring_mistakes(), layout_mistakes(), weight_mistakes(),
                           key_mistakes(numbers), softmax_mistakes(numbers), rounding_mistakes()}) {
    all.append_range(part);
  }
  return all;
}

const std::vector<Mistake>& catalogue() {
  static const std::vector<Mistake> all = catalogue({});
  return all;
}

void add_rewrite(Wiring& wiring, std::function<void(Case&)> rewrite) {
  wiring.rewrite = [earlier = std::move(wiring.rewrite), rewrite = std::move(rewrite)](Case& c) {
    if (earlier) earlier(c);
    rewrite(c);
  };
}

Variant rewrites(const std::function<void(Case&)>& rewrite, const std::string& text) {
  return [=](Wiring& wiring, const Contract&) {
    add_rewrite(wiring, rewrite);
    return text;
  };
}

Variant only_if(const Room& has_room, const Variant& variant) {
  return [=](Wiring& wiring, const Contract& contract) {
    return has_room(wiring) ? variant(wiring, contract) : "";
  };
}

std::vector<Variant> in_both_key_orders(const std::vector<Variant>& variants) {
  std::vector<Variant> both = variants;
  for (const Variant& variant : variants) {
    both.emplace_back([variant](Wiring& wiring, const Contract& contract) {
      std::ranges::stable_partition(wiring.keys, [&](size_t key) { return key >= wiring.shape.feats; });
      return variant(wiring, contract);
    });
  }
  return both;
}

}  // namespace resampler
