#include "judge/trial.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "resampler/answer.hpp"
#include "resampler/text.hpp"

namespace resampler {

Trial::Trial(std::string name, Case arguments, const Contract& contract)
    : name(std::move(name)),
      arguments(std::move(arguments)),
      shape(Problem(this->arguments).shape()),
      contract(contract),
      model(this->arguments, contract.arithmetic()),
      correct(model.predict(Wiring(this->arguments), Detail::kValuesAndAllowance)),
      is_proven(contract.arithmetic() == Dtype::kFloat64 || !is_fair(contract, correct)),
      expected(is_proven ? expect(this->arguments, contract, correct)
                         : Expectation{correct.values, correct.allowance}),
      whole_output(model, correct, expected, contract) {}

void Trial::receive(Reply answer) {
  reply = std::move(answer);
  judgement = judge(expected, reply.output, contract);
  bias = judgement.passed() ? whole_output.find_bias(reply.output) : std::nullopt;
  if (is_proven || symptom() == kNone) return;
  is_proven = true;
  expected = expect(arguments, contract, correct);
  receive(std::move(reply));
}

bool Trial::accepts(const Matrix& output) const {
  return judge(expected, output, contract).passed() && !whole_output.find_bias(output);
}

Trial::Symptom Trial::symptom() const {
  if (reply.kind == Reply::kException) return kException;
  if (reply.kind == Reply::kCrash) return kCrash;
  if (reply.kind == Reply::kTimeout) return kTimeout;
  if (judgement.kind == Judgement::kWrongShape) return kWrongShape;
  if (judgement.kind == Judgement::kNotFinite) return is_in_range(contract, correct) ? kNotFinite : kOverflow;
  // An infinity can also vanish on the way, in an exp or a clamp, and leave finite errors.
  if (!judgement.passed())
    return correct.largest <= traits(contract.arithmetic()).largest() ? kWrongValues : kOverflow;
  if (bias) return kBiased;
  return reply.changed_arguments.empty() ? kNone : kChangedArguments;
}

std::string Trial::failure() const {
  if (reply.kind != Reply::kOutput) return reply.fault;
  if (!failed()) return {};
  if (symptom() == kBiased) return bias->text();
  if (symptom() == kChangedArguments) return "changed its arguments: " + reply.changed_arguments;
  if (symptom() == kWrongShape) return wrong_shape(reply.output, shape.batch, shape);
  const auto used = judgement.used.cells();
  const auto got = reply.output.cells();
  const auto at = static_cast<size_t>(
      symptom() == kNotFinite
          ? std::ranges::find_if(got, [](double x) { return !std::isfinite(x); }) - got.begin()
          : std::ranges::max_element(used) - used.begin());
  const std::string place =
      fmt::format("output[{}]", fmt::join(indices_of({at / shape.width, at % shape.width}, shape), "]["));
  if (symptom() == kNotFinite) {
    return fmt::format("returned a value that is not finite (NaN or infinity) at {}", place);
  }
  const std::string tally = fmt::format("{} of {} entries", judgement.wrong, used.size());
  if (judgement.kind == Judgement::kNotRounded) {
    return fmt::format("left {} unrounded: {} is {}", tally, place, format_number(got[at]));
  }
  const int digits =
      contract.arithmetic() == Dtype::kFloat64 && !(contract.is_rounded() && std::abs(got[at]) < 1e4) ? 16
                                                                                                      : 9;
  return fmt::format(
      "got {} wrong: {} is {:.{}g}, and the true value is {:.{}g}{}", tally, place, got[at], digits,
      expected.values.cells()[at], digits,
      contract.is_statement() ? "" : fmt::format(" +- {:.2g}", expected.allowance.cells()[at]));
}

}  // namespace resampler
