#pragma once

#include <string>
#include <string_view>
#include <vector>

/// The standard streams. One that cannot be written fails the command, but does not stop it.
namespace oarlock::cli {

/// Under a launcher, only the first process prints and writes.
bool is_first_rank();

/// A result, to standard output. False if it could not be written.
bool say(const std::string& text);
/// To standard error, a line each.
void remark(const std::vector<std::string>& notes);
/// Tells of a failure, on any rank. The command may go on to save what it can.
void complain(const std::string& problem);
bool has_failed();

/// Valid UTF-8, with `\x1b` in place of a control character that is not in `kept`: for names from
/// users' files, and for what a model says.
std::string printable(const std::string& name, std::string_view kept = "");

}  // namespace oarlock::cli
