#pragma once

#include "ir/builder.h"
#include "oarlock/lazy.h"

namespace oarlock::folders {

/// Parameters that are made under it wait for their values, so none is drawn only to be replaced.
/// They own those values even under a program guard, whose startup program would draw them anew.
class Unloaded {
 public:
  Unloaded() : scope_(without_startup()) {}

 private:
  static ir::BuildContext without_startup() {
    ir::BuildContext context = ir::build_context();
    context.startup = nullptr;
    return context;
  }

  ir::BuildScope scope_;
  LazyGuard lazy_;
};

}  // namespace oarlock::folders
