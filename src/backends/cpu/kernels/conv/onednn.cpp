// Any convolution, by oneDNN. Its own cache shares the code of primitives of equal shape.
#include <omp.h>

#include <algorithm>
#include <dnnl.hpp>

#include "backends/cpu/kernels/conv/algorithms.h"
#include "backends/cpu/kernels/conv/moments.h"
#include "base/error.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;
using Dims = dnnl::memory::dims;
using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

/// oneDNN has no thread count but OpenMP's, both when it creates a primitive and when it runs one.
class ThreadCount {
 public:
  explicit ThreadCount(int threads) : saved_(omp_get_max_threads()) {
    omp_set_num_threads(threads);
  }
  ~ThreadCount() { omp_set_num_threads(saved_); }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;

 private:
  int saved_;
};

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

dnnl::primitive_attr with_our_scratch() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

// Version 3 merged the operation descriptor into the primitive descriptor.
template <class Primitive, class... Hint>
auto describer(const Hint&... hint) {
  return [=](const auto&... operation) {
#if DNNL_VERSION_MAJOR >= 3
    return typename Primitive::primitive_desc(engine(), operation..., hint..., with_our_scratch());
#else
    return typename Primitive::primitive_desc(typename Primitive::desc(operation...),
                                              with_our_scratch(), engine(), hint...);
#endif
  };
}

Layout floats(const Dims& dims, Tag tag) { return {dims, dnnl::memory::data_type::f32, tag}; }

dnnl::memory wrap(const Layout& layout, const float* data) {
  return {layout, engine(), const_cast<float*>(data)};
}

int64_t bytes_of(const Layout& layout) { return static_cast<int64_t>(layout.get_size()); }

// The least padding at the far end that gives the output its size.
int64_t pad_after(const ConvAxis& axis) {
  const int64_t needed = axis.source(axis.output - 1, axis.kernel - 1) + 1 - axis.input;
  return std::clamp<int64_t>(0, needed, needed + axis.stride - 1);
}

// For statistics, the batch goes in equal parts whose outputs stay in cache.
int64_t images_at_once(const ConvProblem& problem) {
  constexpr int64_t kFloatsPerThread = 1 << 17;
  const ConvShape& s = problem.shape;
  if (!problem.statistics) return s.batch;
  const int64_t image_floats = s.out_pixels() / s.batch * s.out_channels;
  int64_t images =
      std::clamp<int64_t>(kFloatsPerThread * problem.threads / image_floats, 1, s.batch);
  while (s.batch % images != 0) --images;
  return images;
}

class OneDnnConv final : public ConvKernel {
 public:
  explicit OneDnnConv(const ConvProblem& problem)
      : ConvKernel(problem), images_(images_at_once(problem)) {
    const ThreadCount threads(tasks());
    const ConvShape& s = shape();
    const Dims filters{s.groups, s.out_channels / s.groups, s.in_channels / s.groups, s.rows.kernel,
                       s.columns.kernel};
    x_ = floats({images_, s.in_channels, s.rows.input, s.columns.input}, Tag::nhwc);
    y_ = floats({images_, s.out_channels, s.rows.output, s.columns.output}, Tag::nhwc);
    if (problem.bias) bias_ = floats({s.out_channels}, Tag::x);
    plain_weights_ = floats(filters, Tag::goihw);
    create_convolution(floats(filters, Tag::any));

    const bool writes_weights = problem.pass == ConvPass::kWeightGradient;
    const dnnl::reorder::primitive_desc reorder(
        engine(), writes_weights ? weights_ : plain_weights_, engine(),
        writes_weights ? plain_weights_ : weights_, with_our_scratch());
    reorder_ = dnnl::reorder(reorder);
    reorder_scratch_ = reorder.scratchpad_desc();
    reordered_ = reserve_bytes(bytes_of(weights_));
    workspace_ =
        reserve_bytes(std::max(bytes_of(convolution_scratch_), bytes_of(reorder_scratch_)));
  }

  std::string_view algorithm() const override { return "onednn"; }

 private:
  void create_convolution(const Layout& any_weights) {
    const ConvShape& s = shape();
    constexpr auto kDirect = dnnl::algorithm::convolution_direct;
    const Dims strides{s.rows.stride, s.columns.stride};
    const Dims gaps{s.rows.dilation - 1, s.columns.dilation - 1};
    const Dims before{s.rows.pad, s.columns.pad};
    const Dims after{pad_after(s.rows), pad_after(s.columns)};
    const auto forward = describer<dnnl::convolution_forward>()(dnnl::prop_kind::forward_training,
                                                                kDirect, x_, any_weights, bias_, y_,
                                                                strides, gaps, before, after);
    const auto adopt = [&](const auto& descriptor, const Layout& weights) {
      convolution_ = dnnl::primitive(descriptor.get());
      convolution_scratch_ = descriptor.scratchpad_desc();
      weights_ = weights;
    };
    if (problem().pass == ConvPass::kForward) {
      adopt(forward, forward.weights_desc());
    } else if (problem().pass == ConvPass::kDataGradient) {
      const auto backward = describer<dnnl::convolution_backward_data>(forward)(
          kDirect, x_, any_weights, y_, strides, gaps, before, after);
      adopt(backward, backward.weights_desc());
    } else {
      const auto backward = describer<dnnl::convolution_backward_weights>(forward)(
          kDirect, x_, any_weights, y_, strides, gaps, before, after);
      adopt(backward, backward.diff_weights_desc());
    }
  }

  void compute(const ConvOperands& operands, const ChannelMoments& moments,
               float* scratch) const override {
    const ThreadCount threads(tasks());
    dnnl::stream stream(engine());
    const dnnl::memory weights = wrap(weights_, reordered_.in(scratch));
    const auto reorder = [&](const dnnl::memory& from, const dnnl::memory& to) {
      reorder_.execute(stream,
                       {{DNNL_ARG_FROM, from},
                        {DNNL_ARG_TO, to},
                        {DNNL_ARG_SCRATCHPAD, wrap(reorder_scratch_, workspace_.in(scratch))}});
      stream.wait();
    };
    const auto convolve = [&](std::unordered_map<int, dnnl::memory> arguments) {
      arguments[DNNL_ARG_SCRATCHPAD] = wrap(convolution_scratch_, workspace_.in(scratch));
      convolution_.execute(stream, arguments);
      stream.wait();
    };
    if (problem().pass == ConvPass::kWeightGradient) {
      convolve({{DNNL_ARG_SRC, wrap(x_, operands.x)},
                {DNNL_ARG_DIFF_DST, wrap(y_, operands.dy)},
                {DNNL_ARG_DIFF_WEIGHTS, weights}});
      return reorder(weights, wrap(plain_weights_, operands.result));
    }
    reorder(wrap(plain_weights_, operands.weights), weights);
    if (problem().pass == ConvPass::kDataGradient) {
      return convolve({{DNNL_ARG_DIFF_DST, wrap(y_, operands.dy)},
                       {DNNL_ARG_WEIGHTS, weights},
                       {DNNL_ARG_DIFF_SRC, wrap(x_, operands.result)}});
    }
    const ConvShape& s = shape();
    const int64_t image_pixels = s.out_pixels() / s.batch;
    for (int64_t image = 0; image < s.batch; image += images_) {
      const float* x = operands.x + image * (s.in_pixels() / s.batch) * s.in_channels;
      const float* y = operands.result + image * image_pixels * s.out_channels;
      convolve({{DNNL_ARG_SRC, wrap(x_, x)},
                {DNNL_ARG_WEIGHTS, weights},
                {DNNL_ARG_BIAS, wrap(bias_, operands.bias)},
                {DNNL_ARG_DST, wrap(y_, y)}});
      if (!problem().statistics) continue;
      parallel_for(images_ * image_pixels, tasks(), [&](Range pixels, int task) {
        moments.add_rows(y, pixels, {0, s.out_channels}, task);
      });
    }
  }

  int64_t images_;
  Layout x_;
  Layout y_;
  Layout bias_;
  Layout plain_weights_;
  Layout weights_;  ///< as the primitive wants them
  Layout convolution_scratch_;
  Layout reorder_scratch_;
  dnnl::primitive convolution_;
  dnnl::primitive reorder_;
  Buffer reordered_;
  Buffer workspace_;
};

}  // namespace

std::unique_ptr<ConvKernel> prepare_onednn_conv(const ConvProblem& problem) {
  try {
    return std::make_unique<OneDnnConv>(problem);
  } catch (const dnnl::error& error) {
    fail("conv: oneDNN has no kernel for this convolution: {}", error.what());
  }
}

}  // namespace oarlock::cpu
