#include "console.h"

#include <fmt/core.h>

#include <cerrno>
#include <cstdio>
#include <sstream>
#include <system_error>

#include "json.h"
#include "oarlock/distributed.h"
#include "oarlock/error.h"

namespace oarlock::cli {
namespace {

bool complained = false;

void print_lines(const std::string& text) {
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);)
    std::fputs((printable(line) + '\n').c_str(), stderr);
}

}  // namespace

bool is_first_rank() {
  try {
    return distributed::get_rank() == 0;
  } catch (const Error&) {
    // Under a launcher that cannot be joined, the process is alone. Only training refuses that.
    return true;
  }
}

bool say(const std::string& text) {
  if (std::ferror(stdout) != 0) return false;
  if (std::fputs(text.c_str(), stdout) >= 0 && std::fflush(stdout) == 0) return true;
  complain("cannot write to standard output: " + std::generic_category().message(errno));
  return false;
}

void remark(const std::vector<std::string>& notes) {
  if (!is_first_rank()) return;
  for (const std::string& note : notes) print_lines(note);
}

void complain(const std::string& problem) {
  complained = true;
  print_lines("oarlock: " + problem);
}

bool has_failed() { return complained || std::ferror(stderr) != 0; }

std::string printable(const std::string& name, std::string_view kept) {
  std::string result;
  for (const char c : Json::parse(json_line(name)).get<std::string>()) {
    const auto byte = static_cast<unsigned char>(c);
    // Terminals obey U+0080 to U+009F too, which are 0xC2 and then their own number in UTF-8.
    const bool is_c1 = result.ends_with('\xC2') && byte < 0xA0;
    if (is_c1) result.pop_back();
    const bool is_control = is_c1 || byte < ' ' || byte == 0x7F;
    result += is_control && kept.find(c) == std::string_view::npos ? fmt::format("\\x{:02x}", byte)
                                                                   : std::string(1, c);
  }
  return result;
}

}  // namespace oarlock::cli
