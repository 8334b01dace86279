#include "ops/case.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <sstream>

#include "backends/reference/array.h"
#include "base/error.h"

namespace oarlock::op_table {
namespace {

constexpr const char* kSpecialValues = "nan inf -inf 0 -0 1 -1 0.5 -2.5 1.5 100 -100 1e30";
constexpr std::int64_t kLargeElements = 4000;

std::vector<std::string> pieces(const std::string& text, char separator) {
  std::vector<std::string> result;
  std::istringstream stream(text);
  for (std::string piece; std::getline(stream >> std::ws, piece, separator);) {
    result.push_back(piece);
  }
  return result;
}

void parse_words(const std::string& text, Input& input) {
  bool listing = false;
  for (const std::string& word : pieces(text, ' ')) {
    if (listing) {
      input.listed.push_back(std::stod(word));
    } else if (const std::size_t dots = word.find(".."); dots != std::string::npos) {
      input.low = std::stod(word.substr(0, dots));
      input.high = std::stod(word.substr(dots + 2));
    } else if (word == "=" || word == "special" || word == "const") {
      input.differentiated = false;
      listing = word == "=";
      if (word == "special") parse_words(std::string("= ") + kSpecialValues, input);
    } else if (word == "whole") {
      input.whole = true;
    } else if (word != "!") {
      fail("unknown word '{}' in a row's inputs", word);
    }
  }
}

Input parse_input(const std::string& text, DType generic) {
  const std::size_t open = text.find('[');
  const std::size_t close = text.find(']');
  const std::string dtype = text.substr(0, open);
  Input input;
  if (open > 0) input.dtype = dtype == "any" || dtype == "number" ? generic : parse_dtype(dtype);
  if (!is_floating(input.dtype)) {
    input.whole = true;
    input.differentiated = false;
    input.high = input.dtype == boolean ? 1 : 99;
    input.low = input.dtype == boolean || input.dtype == uint8 ? 0 : -99;
  }
  for (const std::string& size : pieces(text.substr(open + 1, close - open - 1), ',')) {
    input.shape.push_back(std::stoll(size));
    const bool known = input.shape.back() == 1 || size.ends_with('!') || text[close + 1] == '!';
    input.free_shape.push_back(known ? input.shape.back() : -1);
  }
  parse_words(text.substr(close + 1), input);
  return input;
}

void add_cases(const Row& row, std::vector<Case>& cases) {
  const std::vector<std::string> texts = pieces(row.inputs, '|');
  for (std::size_t i = 0; i < texts.size(); ++i) {
    const bool any = texts[i].find("any[") != std::string::npos;
    std::vector dtypes = {float32};
    if (any || texts[i].find("number[") != std::string::npos) {
      dtypes = {float32, float64, int64, int32, uint8};
    }
    if (any) dtypes.push_back(boolean);
    for (const DType dtype : dtypes) {
      Case next{row.name, texts[i], row, {}};
      if (texts.size() > 1) next.name += fmt::format("_{}", i);
      if (dtypes.size() > 1) next.name += fmt::format("_{}", to_string(dtype));
      for (const std::string& input : pieces(texts[i], ';')) {
        next.inputs.push_back(parse_input(input, dtype));
      }
      cases.push_back(next);
    }
  }
}

}  // namespace

Variable compared_only(const Variable& output) {
  Variable result = detach(output);
  result.set_stop_gradient(true);
  return result;
}

Tensor Input::values(DType as, std::uint32_t seed) const {
  const Tensor result(shape, as);
  std::mt19937 random(seed);
  const reference::Line elements{{static_cast<std::byte*>(result.data()), as},
                                 static_cast<std::int64_t>(size_of(as))};
  for (std::int64_t i = 0; i < result.size(); ++i) {
    const double unit = static_cast<double>(random()) / 0x1p32;
    if (!listed.empty()) {
      elements[i].set(listed[i % listed.size()]);
    } else if (whole) {
      elements[i].set(std::floor(low + unit * (high + 1 - low)));
    } else {
      elements[i].set(static_cast<float>(low + unit * (high - low)));
    }
  }
  return result;
}

bool Case::is_large() const {
  return std::ranges::any_of(
      inputs, [](const Input& input) { return element_count(input.shape) >= kLargeElements; });
}

bool Case::is_smooth() const {
  return std::ranges::any_of(inputs, &Input::differentiated) &&
         std::ranges::none_of(inputs, [](const Input& x) { return x.differentiated && x.whole; });
}

const std::vector<Case>& all_cases() {
  static const std::vector<Case> cases = [] {
    std::vector<Case> result;
    for (const auto family : {attention_rows, conv_rows, elementwise_rows, half_rows, indexing_rows,
                              matmul_rows, movement_rows, norm_rows, pool_rows, recurrent_rows,
                              reduce_rows, softmax_rows, state_rows}) {
      for (const Row& row : family()) add_cases(row, result);
    }
    return result;
  }();
  return cases;
}

}  // namespace oarlock::op_table
