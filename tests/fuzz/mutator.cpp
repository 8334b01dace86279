#include "fuzz/mutator.h"

#include <algorithm>
#include <cctype>
#include <limits>
#include <nlohmann/json.hpp>

namespace oarlock::fuzz {
namespace {

using Json = nlohmann::json;

struct Part {
  std::size_t start = 0;
  std::size_t length = 0;
};

bool is_digit(unsigned char c) { return std::isdigit(c) != 0; }
bool is_in_word(unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c >= 0x80; }
bool is_in_line(unsigned char c) { return c != '\n'; }

/// One of the runs of characters that belong together.
Part some_run(const std::string& text, bool (*belongs)(unsigned char), Mutator& random) {
  std::vector<Part> runs;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (!belongs(text[at])) continue;
    if (at == 0 || !belongs(text[at - 1])) runs.push_back({at});
    ++runs.back().length;
  }
  return runs.empty() ? Part() : random.among(runs);
}

Json& some_value(Json& whole, Mutator& random) {
  Json* value = &whole;
  while (value->is_structured() && !value->empty() && (value == &whole || !random.one_in(5))) {
    value = &*std::next(value->begin(), static_cast<int>(random.below(value->size())));
  }
  return *value;
}

/// A file may have other bytes around its JSON.
Json json_in(const std::string& file) {
  const std::size_t start = std::min(file.find("{\""), file.size());
  return Json::parse(file.substr(start, file.rfind('}') + 1 - start), nullptr, false);
}

}  // namespace

std::int64_t Mutator::integer() {
  if (!one_in(4)) return static_cast<std::int64_t>(below(9)) - 2;
  const int bits = among(std::vector{4, 8, 16, 28, 31, 32, 40, 62, 63});
  const std::int64_t ones = std::numeric_limits<std::int64_t>::max() >> (63 - bits);
  if (one_in(4)) return -ones - 1;
  return bits == 63 || one_in(2) ? ones : ones + 1;
}

std::string Mutator::bytes(std::string file) {
  if (engine_ != nullptr) {
    const std::size_t size = file.size();
    file.resize(size + 64);
    file.resize(engine_(reinterpret_cast<std::uint8_t*>(file.data()), size, file.size()));
    return file;
  }
  const std::size_t at = below(file.size());
  if (one_in(4)) return file.erase(at, 1 + below(8));
  const auto byte = static_cast<char>(one_in(2) ? integer() : below(256));
  return file.replace(at, one_in(4) ? 0 : 1, 1, byte);
}

std::string Mutator::text(std::string file) {
  if (one_in(4)) return bytes(std::move(file));
  if (one_in(3)) {
    const Part number = some_run(file, is_digit, *this);
    return file.replace(number.start, number.length, std::to_string(integer()));
  }
  const auto belongs = one_in(3) ? is_in_line : is_in_word;
  const std::string source = one_in(2) ? file : seed();
  const Part from = some_run(source, belongs, *this);
  const Part to = some_run(file, belongs, *this);
  const std::string borrowed = one_in(8) ? "" : source.substr(from.start, from.length);
  if (belongs == is_in_line && one_in(2)) return file.insert(to.start, borrowed + "\n");
  return file.replace(to.start, to.length, borrowed);
}

std::string Mutator::json(const std::string& file) {
  Json whole = Json::parse(file, nullptr, false);
  Json source = json_in(seed());
  if (whole.is_discarded() || source.is_discarded() || one_in(4)) return text(file);
  Json& value = some_value(whole, *this);
  if (value.is_number() && !one_in(4)) {
    value = integer();
  } else if (value.is_boolean() && !one_in(4)) {
    value = value == false;
  } else if (value.is_string() && !one_in(4)) {
    value = text(value);
  } else if (value.is_structured() && !value.empty() && !one_in(4)) {
    const auto item = std::next(value.begin(), static_cast<int>(below(value.size())));
    if (value.is_array() && !one_in(3)) {
      value.push_back(Json(*item));
    } else {
      value.erase(item);
    }
  } else {
    value = some_value(source, *this);
  }
  return whole.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace oarlock::fuzz
