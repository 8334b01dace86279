#include "data/jinja/limits.h"

#include "base/error.h"

namespace oarlock::io::jinja {
namespace {

thread_local Budget* current = nullptr;

}  // namespace

Budget::Budget() {
  ensure(current == nullptr, "a template is rendered inside another");
  current = this;
}

Budget::~Budget() { current = nullptr; }

void Budget::spend_step() {
  if (current == nullptr) return;
  if (current->steps_ == 0) fail("it takes more steps than the limit of {}", kMostSteps);
  --current->steps_;
}

void Budget::spend_bytes(std::size_t count) {
  if (current == nullptr) return;
  if (count > current->bytes_)
    fail("it writes and searches more than the limit of {} MiB", kMostBytes >> 20U);
  current->bytes_ -= count;
}

void check_nesting(int depth, int limit) {
  if (depth > limit) fail("it is nested too deeply; the limit is {} levels", limit);
}

}  // namespace oarlock::io::jinja
