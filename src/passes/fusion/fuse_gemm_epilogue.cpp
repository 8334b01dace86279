// A product is finished a block at a time, and that block is still in the cache. This pass gives
// each matmul the loop over its product, which saves a sweep through memory: forward, the bias, the
// activation and the residual; backward, the activation's gradient and the bias gradient's sum.
#include "passes/fusion/grouping.h"

namespace oarlock::passes {

void fuse_gemm_epilogue(const Context& pass) { fuse_groups(pass, {.from_products = true}); }

}  // namespace oarlock::passes
