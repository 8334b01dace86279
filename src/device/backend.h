#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "device/device.h"
#include "device/tensor_desc.h"
#include "ir/node.h"

namespace oarlock {

class Collectives;
class Communicator;
class Stream;
/// A launch's operands as pointers. Only backends may include its definition.
struct KernelArgs;

namespace ir {
class Graph;
}  // namespace ir

/// One node, prepared for fixed shapes and layouts.
struct Kernel {
  /// For reports, such as "conv.depthwise".
  std::string name;
  /// Writes every element of every used output. It neither allocates nor throws, and a stream may
  /// call it later. It is not called when the node has outputs and all of them are empty.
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
    /// Reads input 0, and writes the packed bytes to output 0.
    std::function<void(const KernelArgs&)> run;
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
  /// The inputs that seldom change, and so may be packed. Empty if there are none.
  std::vector<bool> unchanging;
};

/// The seam between the compiler and a kind of processor. Code above it holds only opaque
/// addresses, so all that enters or leaves the device does so through a copy that it asks for.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Backends of one name have the same kernels, and differ at most in their device.
  virtual std::string_view name() const = 0;
  virtual const Device& device() const = 0;

  /// Whether `prepare` takes this node, for any sizes. If not, the compiler decomposes or unfuses
  /// it. Views, feeds, slots and constants never reach a backend.
  virtual bool supports(const ir::Graph& graph, const ir::Node& node) const = 0;
  virtual Kernel prepare(KernelRequest& request) const = 0;
  /// A kernel that copies so many bytes from its input to its output.
  virtual Kernel prepare_copy(std::int64_t bytes) const = 0;

  virtual std::unique_ptr<Stream> make_stream() const = 0;
  /// For the replica that works on `stream`, and reaches the others through `communicator`. Both
  /// outlive the result.
  virtual std::unique_ptr<Collectives> make_collectives(Stream& stream,
                                                        Communicator& communicator) const = 0;

  /// Calls `work`, which uses a stream, with the calling thread set up for this backend. Restores
  /// the thread afterwards.
  virtual void execute(FunctionRef<void()> work) const { work(); }
};

}  // namespace oarlock
