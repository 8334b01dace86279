#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "ir/node.h"

namespace oarlock::ir {

// In ir/axis_rule.h.
struct AxisRule;
struct Linearity;
struct Signature;

/// What a shape rule sees. A rule refuses bad operands with `fail`; the op's name, the operands'
/// types and the user's line are added for it.
class Inference {
 public:
  Inference(Types input_types, const Attrs& node_attrs)
      : in(std::move(input_types)), attrs(node_attrs) {}

  /// Requires two sizes to be equal, now or when the feeds are known, and returns the plainer.
  Dim unify(const Dim& a, const Dim& b, const char* what);
  Shape unify(const Shape& a, const Shape& b, const char* what);
  void require_at_least(const Dim& size, const Dim& least, const char* what);
  /// NumPy's rule. A symbolic size never stretches, even if it turns out to be 1.
  Shape broadcast(const Shape& a, const Shape& b);

  const Shape& shape(std::size_t input) const { return in[input].shape; }
  /// The shape of an input that must have this rank.
  const Shape& shape(std::size_t input, std::int64_t rank) const;
  /// The attribute "axis", which must be an axis of input 0.
  std::int64_t axis() const;
  /// Requires these inputs, as far as present, to share a floating dtype, and returns it.
  DType floating(std::initializer_list<std::size_t> inputs) const;
  void expect_dtype(std::size_t input, DType dtype) const;

  Types in;
  const Attrs& attrs;
  std::vector<Requirement> requirements;
};

/// A node as a gradient rule or a decomposition sees it. Both are written with the ordinary
/// builder functions.
struct Call {
  Variables in;
  Variables out;
  Attrs attrs;
};

struct Backward : Call {
  /// The gradient of the first output.
  Variable dy;
  /// The gradient of each output; undefined where none arrives.
  Variables output_gradients;
  /// The inputs whose gradients are used. A rule may ignore this: unused ops are dropped.
  std::vector<bool> wanted;
};

/// The input of an op that indexes, and the range that it must lie in.
struct IndexUse {
  std::size_t input = 0;
  Dim bound;
  std::optional<std::int64_t> ignored;
  /// "index" or "label". A literal.
  const char* noun = "index";
};

enum Trait : std::uint8_t {
  /// Each output element depends on the same element of each (broadcast) input.
  kElementwise = 1U << 0U,
  /// Only changes how its input is addressed, so it needs no kernel.
  kView = 1U << 1U,
  /// Reduces the attribute "axes" to size 1.
  kReduction = 1U << 2U,
  /// Runs even if nothing reads it.
  kEffect = 1U << 3U,
  /// Its gradient is zero wherever it has one.
  kConstantPiecewise = 1U << 4U,
  /// Its meaning is `Node::body`, and it has no rules of its own.
  kFused = 1U << 5U,
  kCommutative = 1U << 6U,
  /// Its gradient rule takes the gradients of all its outputs, not just the first.
  kManyGradients = 1U << 7U,
};

inline constexpr int kAnyCount = 1 << 30;

/// Everything that the compiler knows of an op, apart from its kernels.
///
/// An op with the attribute "training" follows its program's mode, unless "fixed_mode" is set too.
struct OpDef {
  std::string_view name;
  int min_inputs = 1;
  int max_inputs = min_inputs;
  unsigned traits = 0;
  Types (*infer)(Inference&) = nullptr;
  /// How it treats each axis. The trait kElementwise implies a rule, and an op that has none on
  /// purpose says `no_axis_rule`.
  AxisRule (*axes)(const Signature&) = nullptr;
  /// The operands in which it is linear, if any. The trait kView implies all of them.
  Linearity (*linear)(const Signature&) = nullptr;
  /// A gradient for each input, in that input's type; undefined or left off the end where there is
  /// none. With no rule, or an empty answer, the decomposition is differentiated instead.
  Variables (*gradient)(const Backward&) = nullptr;
  /// The same outputs from simpler ops: a composite's oracle, and its fallback.
  Variables (*decompose)(const Call&) = nullptr;
  IndexUse (*indices)(const Types& inputs, const Attrs& attrs) = nullptr;

  bool has(Trait trait) const { return (traits & trait) != 0; }
};

/// input() {name, dtype, shape}: a feed.
extern const OpDef kInput;
/// read([assigned]): the slot's value as the run starts, or the value last assigned before it. No
/// gradient passes through it.
extern const OpDef kRead;
/// write(x): the slot's value after the run. Of several writes, the last counts.
extern const OpDef kWrite;
/// fetch(x) {position}: a result of the run. Without a position it only keeps `x` in being.
extern const OpDef kFetch;
/// identity(x).
extern const OpDef kIdentity;

/// The shape rule of an op whose result has the type of its first input.
Types same_as_input(Inference& op);

}  // namespace oarlock::ir
