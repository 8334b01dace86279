// Builds a language model of 7 billion parameters under LazyGuard, summarises it, and prints what
// that cost.

#include <sys/resource.h>

#include <chrono>
#include <cstdio>
#include <ctime>

#include "oarlock/lazy.h"
#include "oarlock/oarlock.h"

namespace ol = oarlock;

int main() try {
  const auto start = std::chrono::steady_clock::now();
  const ol::LazyGuard lazy;
  const ol::Model model(
      ol::models::gpt(
          {.vocabulary = 32000, .context = 2048, .width = 4096, .heads = 32, .blocks = 34}),
      {{"ids", {-1, 2048}, ol::int64}});
  const ol::Summary summary = model.summary();
  const std::string text = to_string(summary);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;

  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::printf("%sbuilt and summarised in %.2f s (%.2f s of CPU), with a peak of %.1f MiB\n",
              text.substr(text.rfind("\n\n") + 2).c_str(), taken.count(),
              static_cast<double>(std::clock()) / CLOCKS_PER_SEC,
              static_cast<double>(usage.ru_maxrss) / 1024);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
