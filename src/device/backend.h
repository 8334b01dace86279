#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "device/tensor_desc.h"
#include "ir/node.h"

namespace oarlock {

class Communicator;

namespace ir {
class Graph;
}  // namespace ir

/// The addresses for one run of a kernel. Each points at its tensor's element [0, ..., 0].
struct KernelArgs {
  void* const* inputs = nullptr;
  void* const* outputs = nullptr;
  /// `Kernel::scratch_bytes` of undefined content, aligned to 64 bytes.
  void* scratch = nullptr;
  /// This replica's link to the others; null unless the program is data parallel.
  Communicator* communicator = nullptr;

  template <class T = float>
  const T* in(std::size_t index) const {
    return static_cast<const T*>(inputs[index]);
  }
  template <class T = float>
  T* out(std::size_t index) const {
    return static_cast<T*>(outputs[index]);
  }
};

/// One node, prepared for fixed shapes and layouts.
struct Kernel {
  /// For reports, such as "conv.depthwise".
  std::string name;
  /// Writes every element of every used output. It does not allocate, and only a check throws. It
  /// is not called when the node has outputs and all of them are empty.
  std::function<void(const KernelArgs&)> run;
  std::int64_t scratch_bytes = 0;
  double flops = 0;

  struct InPlace {
    int input = 0;
    int output = 0;
  };
  /// The pairs that stay right if they share an address, given equal layouts and element sizes. The
  /// planner checks those two conditions, and uses any subset of the pairs.
  std::vector<InPlace> in_place;

  /// An unchanging input that is rearranged once. `run` then gets the packed bytes in its place.
  struct Packing {
    int input = 0;
    /// Names the arrangement: plans share the result for one input and one key.
    std::string key;
    std::int64_t bytes = 0;
    std::function<void(const void* input, void* packed)> pack;
  };
  std::vector<Packing> packings;

  /// A plain loop in a backend that is otherwise tuned.
  bool fallback = false;
};

struct KernelOptions {
  int threads = 1;
  bool winograd = true;
};

/// What a backend is asked to prepare. Layouts are settled here too.
struct KernelRequest {
  const ir::Graph& graph;
  /// With every Dim in its attributes, and in those of its body, known. It does not outlive the
  /// request: a kernel copies what it needs.
  const ir::Node& node;
  /// As they lie. To get another layout, set dense strides: the planner then makes a copy.
  std::vector<TensorDesc> inputs;
  /// Row-major. The backend may set any other dense order of axes, except for `copy`.
  std::vector<TensorDesc> outputs;
  /// An unused output has a buffer too, but need not be written.
  std::vector<bool> used;
  KernelOptions options;
  /// The dtype and shape of any value, for those inside the node's body.
  FunctionRef<TensorDesc(ir::ValueId)> describe;
  /// The inputs that are the same in every run, and may be packed. Empty if there are none.
  std::vector<bool> unchanging;
};

/// The device seam. Code above it reaches device memory only through these.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string_view name() const = 0;

  /// Uninitialised, and aligned to 64 bytes.
  virtual std::shared_ptr<void> allocate(std::int64_t bytes) const = 0;
  virtual void copy(void* to, const void* from, std::int64_t bytes) const = 0;
  virtual void fill(void* to, std::uint8_t byte, std::int64_t bytes) const = 0;

  /// Whether `prepare` takes this node, for any sizes. If not, the compiler decomposes or unfuses
  /// it. Views, feeds, slots and constants never reach a backend.
  virtual bool supports(const ir::Graph& graph, const ir::Node& node) const = 0;
  virtual Kernel prepare(KernelRequest& request) const = 0;

  /// Calls `kernels` with the calling thread set up for this backend, and restores it afterwards.
  virtual void execute(FunctionRef<void()> kernels) const { kernels(); }
};

/// A backend whose memory is the host's.
class HostBackend : public Backend {
 public:
  std::shared_ptr<void> allocate(std::int64_t bytes) const final;
  void copy(void* to, const void* from, std::int64_t bytes) const final;
  void fill(void* to, std::uint8_t byte, std::int64_t bytes) const final;
};

}  // namespace oarlock
