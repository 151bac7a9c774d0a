#include <gtest/gtest.h>

#include <cstring>

#include "resampler/case_file.hpp"
#include "resampler/text.hpp"
#include "support.hpp"

namespace resampler {
namespace {

TEST(CaseFile, RoundTripsEveryDouble) {
  Case c = random_case({2, 3, 4, 3, 2});
  c.wq(0, 0) = 5e-324;
  c.wq(0, 1) = 1.7976931348623157e308;
  EXPECT_EQ(parse_json_case(format_case(c)).arguments, c);
  EXPECT_EQ(parse_json_case(format_case_line(c)).arguments, c);
}

TEST(CaseFile, RoundTripsEveryOption) {
  Case c = with_every_tensor(random_case({2, 3, 4, 4, 2, 2}));
  c.feats = stacked(c.feats, c.feats);
  c.spec = {Norm::kRms, 1e-6, -0.1, false, false, {.feats = 2, .mask = 1}};
  EXPECT_EQ(parse_json_case(format_case(c)).arguments, c);
  EXPECT_EQ(parse_json_case(format_case_line(c)).arguments, c);
  EXPECT_EQ(parse_safetensors_case(format_safetensors_case(c, Dtype::kFloat64)), c);
}

TEST(CaseFile, EveryCutOfAFileIsRefused) {
  const Case c = random_case({1, 1, 2, 1, 2});
  const std::string json = format_case(c);
  for (size_t length = 0; length + 2 < json.size(); ++length) {
    EXPECT_THROW(parse_json_case(json.substr(0, length)), InputError);
  }
  const std::string binary = format_safetensors_case(c, Dtype::kFloat64);
  for (size_t length = 0; length < binary.size(); ++length) {
    EXPECT_THROW(parse_safetensors_case(binary.substr(0, length)), InputError);
  }
}

TEST(CaseFile, SafetensorsRoundTripInEveryType) {
  for (const DtypeTraits& type : kDtypes) {
    Case c = random_case({2, 0, 4, 3, 2});
    c.wo(0, 0) = -type.smallest_normal() / 4;
    c.wo(0, 1) = type.largest();
    c = rounded_to(type.dtype, c);
    EXPECT_EQ(parse_safetensors_case(format_safetensors_case(c, type.dtype)), c) << type.name;
  }
}

TEST(Output, NonFiniteTokensAreValues) {
  const Matrix output = parse_json_output("[[NaN, -Infinity, inf, null, -nan, 1]]").values;
  for (size_t col = 0; col < 5; ++col) EXPECT_TRUE(std::isnan(output(0, col)));
  EXPECT_EQ(output(0, 5), 1);
}

TEST(Output, AWrongStructureIsNotASyntaxError) {
  for (const char* text : {"[1]", "[[1], [1, 2]]", "[[[[1]]]]", "[[[1]], [[1], [2]]]", "[[1], [[2]]]", "null",
                           "{}", "[[\"1\"]]", "[[true]]"}) {
    EXPECT_THROW(parse_json_output(text), NotAMatrix) << text;
  }
}

TEST(Text, NumbersPrintAsInPython) {
  EXPECT_EQ(format_matrix(Matrix{{0, 0.0001}, {-2, 65536.0553}}), "[[0.0, 0.0001], [-2.0, 65536.0553]]");
}

TEST(Text, SomeoneElsesTextStaysText) {
  EXPECT_EQ(printable("a\x1b[2J\xc2\x9b\r\xff\n"), "a\\x1b[2J\\x9b\\x0d\xef\xbf\xbd\n");
  EXPECT_EQ(shell_word("it's $HOME"), "'it'\\''s $HOME'");
}

}  // namespace
}  // namespace resampler
