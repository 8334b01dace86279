#pragma once

#include <algorithm>
#include <string>

#include "backends/cpu/kernels/gemm_tiles.h"
#include "backends/kernel_args.h"

namespace oarlock::cpu {

inline bool is_unchanging(const KernelRequest& request, int input) {
  return !request.unchanging.empty() && request.unchanging[input];
}

/// A packing of floats for the current SIMD target. What `pack` does not write is zero.
inline Kernel::Packing packing_of(int input, const std::string& name, std::int64_t floats,
                                  std::function<void(const float* from, float* to)> pack) {
  return {input, name + " for " + std::to_string(panel_width()),
          floats * std::int64_t{sizeof(float)},
          [floats, write = std::move(pack)](const KernelArgs& args) {
            std::fill_n(args.out(0), floats, 0.0F);
            write(args.in(0), args.out(0));
          }};
}

}  // namespace oarlock::cpu
