#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "backends/cpu/kernels/clip.h"
#include "backends/cpu/kernels/finish.h"

// Two-dimensional convolution. Activations are dense NHWC; weights and their gradients dense OIHW.
namespace oarlock::cpu {

/// Output `o` reads inputs `o * stride - pad + tap * dilation`. Those outside [0, input) are zero,
/// so the padding at the far end follows from the sizes.
struct ConvAxis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t pad = 0;

  std::int64_t source(std::int64_t o, std::int64_t tap) const {
    return o * stride - pad + tap * dilation;
  }
  /// How many inputs, padding included, lie under the first `outputs`.
  std::int64_t extent(std::int64_t outputs) const {
    return source(outputs - 1, kernel - 1) + pad + 1;
  }
};

/// The sizes of the forward convolution, whichever pass is meant.
struct ConvShape {
  std::int64_t batch = 1;
  std::int64_t in_channels = 1;
  std::int64_t out_channels = 1;
  std::int64_t groups = 1;
  ConvAxis rows;
  ConvAxis columns;

  std::int64_t taps() const { return rows.kernel * columns.kernel; }
  std::int64_t in_pixels() const { return batch * rows.input * columns.input; }
  std::int64_t out_pixels() const { return batch * rows.output * columns.output; }
  std::int64_t weight_count() const { return out_channels * (in_channels / groups) * taps(); }
  bool is_depthwise() const { return groups == in_channels && groups == out_channels; }
  /// Of one pass of direct convolution.
  std::int64_t flops() const { return 2 * out_pixels() * weight_count(); }
};

enum class ConvPass : std::uint8_t { kForward, kDataGradient, kWeightGradient };

/// x * factor + shift, with one value of each for a channel. Without a factor it is x.
struct ChannelAffine {
  const float* factor = nullptr;
  const float* shift = nullptr;
};

struct ConvProblem {
  ConvShape shape;
  ConvPass pass = ConvPass::kForward;
  int threads = 1;
  bool bias = false;        ///< forward only
  bool statistics = false;  ///< forward only: also give each output channel's mean and variance
  /// Depthwise only: the convolution is of clip(x), and the data gradient is with respect to x.
  std::optional<Clip> clip;
  bool winograd = true;  ///< whether it may be chosen
  /// Forward only, without statistics or a clip: the weights are the same in every run.
  bool may_pack = false;
  /// `x` is NCHW. Only where `reads_planar` says so.
  bool planar = false;
};

/// Each pass reads two of `x`, `weights` and `dy`, and its result has the shape of the third. With
/// a clip, the data gradient reads `x` too.
struct ConvOperands {
  const float* x = nullptr;
  const float* weights = nullptr;
  const float* dy = nullptr;
  const float* bias = nullptr;
  float* result = nullptr;
  float* mean = nullptr;
  float* variance = nullptr;  ///< biased
  /// Applied to `x` before a clip, in the forward pass and the weight gradient.
  ChannelAffine affine;
  /// Forward only, without statistics. The residual may be the result if the kernel `finishes`.
  Finish finish;
};

/// How a kernel wants its weights rearranged. No floats means that it takes them as they are.
struct WeightPacking {
  /// Equal names mean equal results for one tensor.
  std::string name;
  std::int64_t floats = 0;
};

class ChannelMoments;

/// One pass of one convolution by one algorithm. Several threads may run it at once.
class ConvKernel {
 public:
  explicit ConvKernel(const ConvProblem& problem);
  virtual ~ConvKernel() = default;
  ConvKernel(const ConvKernel&) = delete;
  ConvKernel& operator=(const ConvKernel&) = delete;

  virtual std::string_view algorithm() const = 0;
  /// Whether it applies `ConvOperands::finish` as it stores. Otherwise `run` does, in a sweep.
  virtual bool finishes() const { return false; }
  /// If there is one, `run` takes the result of `pack` for the weights. `packed` comes as zeros.
  virtual WeightPacking packing() const { return {}; }
  virtual void pack(const float* /*weights*/, float* /*packed*/) const {}
  std::int64_t scratch_bytes() const { return scratch_bytes_; }

  /// `scratch` is aligned to 64 bytes. The result overlaps no operand.
  void run(const ConvOperands& operands, void* scratch) const;

 protected:
  /// Equal, aligned pieces of the scratch memory.
  struct Buffer {
    std::int64_t offset = 0;
    std::int64_t stride = 0;
    float* in(float* scratch, std::int64_t piece = 0) const {
      return scratch + offset + piece * stride;
    }
  };
  Buffer reserve(std::int64_t floats, std::int64_t pieces = 1);
  Buffer reserve_bytes(std::int64_t bytes, std::int64_t pieces = 1);

  const ConvProblem& problem() const { return problem_; }
  const ConvShape& shape() const { return problem_.shape; }
  /// How many of the threads the problem is worth.
  int tasks() const { return tasks_; }

 private:
  /// Shows each element of a forward result to `moments`, once.
  virtual void compute(const ConvOperands& operands, const ChannelMoments& moments,
                       float* scratch) const = 0;

  ConvProblem problem_;
  int tasks_;
  std::int64_t scratch_bytes_ = 0;
  Buffer moments_;
};

/// Whether an NCHW input is better read as it lies than copied first.
bool reads_planar(const ConvProblem& problem);

/// Chooses the algorithm.
std::unique_ptr<ConvKernel> prepare_conv(const ConvProblem& problem);

}  // namespace oarlock::cpu
