#include "resampler/reference.hpp"

#include <gtest/gtest.h>

#include "properties.hpp"
#include "resampler/exact.hpp"
#include "support.hpp"

namespace resampler {
namespace {

TEST(Reference, GivesTheStatementsSample) {
  const Matrix identity{{1, 0}, {0, 1}};
  const Case sample{identity, {{1, 1}, {2, 0}}, identity, identity, identity, identity, 1};
  EXPECT_EQ(reference_answer(sample), (Answer{{{2.3395, 0.3302}, {0.8302, 1.6698}}, {}}));
}

TEST(Reference, RoundsTiesToEvenAndListsThem) {
  EXPECT_EQ(reference_answer(scalar_case(0, 0.0625, 1)), (Answer{{{0.0312}}, {{0, 0}}}));
  EXPECT_EQ(reference_answer(scalar_case(0, -0.1875, 1)), (Answer{{{-0.0938}}, {{0, 0}}}));
}

TEST(Reference, SeesAnyDoubleBesideATie) {
  for (const double nudge : {1e-20, 1e-60, 1e-250, 5e-324}) {
    EXPECT_EQ(reference_answer(scalar_case(0.03125, 1, nudge)), (Answer{{{0.0313}}, {}})) << nudge;
    EXPECT_EQ(reference_answer(scalar_case(0.09375, 1, -nudge)), (Answer{{{0.0937}}, {}})) << nudge;
  }
}

TEST(Reference, HasEnoughDigitsForTheLargestDoubles) {
  // Equal scores of 1e1232 weigh values of +-1e616, which cancel to leave a tie.
  const double big = 1e308;
  const Case c{{{big, 0, 0.03125}},
               {{big, big, 0}, {big, -big, 0}},
               {{big}, {0}, {0}},
               {{big}, {0}, {0}},
               {{0}, {big}, {0}},
               {{0, 0, big}},
               1};
  PartialAnswer answer(1, 3);
  answer.settle({0, 0}, 0);  // This one is too large to print.
  settle_exactly(c, answer);
  EXPECT_EQ(answer.finish(), (Answer{{{0, 0, 0.0312}}, {{0, 2}}}));
}

TEST(Reference, RefusesOutputsWithoutFourDecimals) {
  EXPECT_EQ(reference_answer(scalar_case(99999999999.9999, 0, 0)).values(0, 0), 99999999999.9999);
  for (const double size : {1e11, -1e11, 1e300}) {
    EXPECT_NE(refusal([&] { reference_answer(scalar_case(size, 0, 0)); }).find("output[0][0] is 1e11"),
              std::string::npos);
  }
}

TEST(Reference, NamesANonFiniteInput) {
  EXPECT_EQ(refusal([] { reference_answer(scalar_case(0, NAN, 1)); }),
            "feats[0][0]: NaN is not a finite number");
}

RC_GTEST_PROP(Reference, ObeysTheLawsDigitForDigit, ()) {
  const Case c =
      tagged_case("head width", rc::gen::oneOf(arbitrary_labelled_case(), arbitrary_case_with_options()));
  RC_PRE(refusal([&] { reference_answer(c); }) == "no error");
  RC_ASSERT(obeys_laws([](const Case& changed) { return reference_answer(changed).values; }, c, true) == "");
}

}  // namespace
}  // namespace resampler
