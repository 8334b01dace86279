// Puts a verdict into words.

#include "onnx/import/weights/verdict.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "oarlock/onnx/load.h"

namespace oarlock::onnx {
namespace {

std::string as_pattern(const std::string& name) {
  std::string pattern;
  for (const char c : name) {
    if (std::string_view(R"(\^$.|?*+()[]{})").find(c) != std::string_view::npos) pattern += '\\';
    pattern += c;
  }
  return pattern;
}

std::string for_shell(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '/' || c == ':';
  };
  if (std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string(R"('\'')") : std::string{c};
  return quoted + "'";
}

}  // namespace

std::string flag_for(const std::string& name, bool trained) {
  return trained ? "--freeze " + for_shell(as_pattern(name)) : "--trainable " + for_shell(name);
}

std::string Verdict::kind_name() const {
  if (kind == Kind::weight) return "weight";
  if (kind == Kind::statistic) return "statistic";
  return kind == Kind::buffer ? "buffer" : "constant";
}

std::string Verdict::sentence() const {
  return fmt::format("'{}' is {}trained, since {}{}", name, kind == Kind::weight ? "" : "not ",
                     reason, flag.empty() ? "" : "; " + flag + " changes that");
}

}  // namespace oarlock::onnx
