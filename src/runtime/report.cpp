#include "oarlock/report.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/available_memory.h"

namespace oarlock {

std::string to_string(const CompileReport& report) {
  std::string text = fmt::format("{:<36}{:>8}\n", "pass", "rewrites");
  for (const PassReport& pass : report.passes) {
    text += fmt::format("{:<36}{:>8}\n", pass.name,
                        pass.enabled ? std::to_string(pass.rewrites) : "off");
    for (const auto& [reason, count] : pass.declined)
      text += fmt::format("    declined {}: {}\n", count, reason);
  }
  text += fmt::format("\nkernels   {}, of which {} are plain loops\n", report.kernels.size(),
                      std::ranges::count(report.kernels, true, &KernelReport::fallback));
  text += fmt::format("arena     {}, for at most {} alive at one time\n",
                      show_bytes(report.arena_bytes), show_bytes(report.live_bytes));
  text += fmt::format("state     {}\ncompiled  in {:.1f} ms\n", show_bytes(report.state_bytes),
                      report.compile_ms);
  if (report.replicas > 1)
    text += fmt::format("replicas  {}; the figures are those of one\n", report.replicas);
  for (const std::string& note : report.notes) text += fmt::format("note      {}\n", note);
  return text;
}

}  // namespace oarlock
