#pragma once

#include "passes/pass.h"

/// For graphs without gradients. They run before the pipeline, each from the file of its name.
namespace oarlock::passes {

void fold_batch_norm(const Context& pass);
void fuse_conv_epilogue(const Context& pass);

}  // namespace oarlock::passes
