#pragma once

#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "oarlock/parameter.h"
#include "onnx/file.h"
#include "onnx/import/known.h"

namespace oarlock::onnx {

/// A value of the graph. Only one that an op reads as a variable is added to the program.
struct Value {
  static Value of(const Tensor& tensor) { return {.known = Known::of(tensor), .stored = tensor}; }

  bool defined() const;
  Shape shape() const;
  DType dtype() const;
  /// In the current program.
  Variable read() const;

  Variable variable;
  std::optional<Known> known;
  Tensor stored;
  Parameter parameter;
};

/// What holds for one call of a network.
struct Mode {
  std::int64_t opset = 0;
  bool training = false;
  bool update_statistics = false;
  bool from_pytorch = false;
};

/// The graph needs a number where it has a free size. With fixed sizes it may still build.
class FreeSizeError : public Error {
 public:
  using Error::Error;
};

std::int64_t fixed(const Dim& size, std::string_view what);

/// A node as its converter sees it. A converter refuses with `fail`, and the node is named for it.
class Op {
 public:
  /// An input that is left out is null.
  Op(const Node& source, const Mode& call_mode, std::vector<const Value*> inputs)
      : node(source), mode(call_mode), inputs_(std::move(inputs)) {}

  std::size_t count() const { return inputs_.size(); }
  bool has(std::size_t i) const { return i < count() && inputs_[i] != nullptr; }
  bool wants(std::size_t output) const;

  const Value& value(std::size_t i) const;
  Variable input(std::size_t i) const { return value(i).read(); }
  Operand optional(std::size_t i) const { return has(i) ? Operand(input(i)) : Operand(); }
  Variables inputs() const;
  Shape shape(std::size_t i) const { return value(i).shape(); }
  std::int64_t rank(std::size_t i) const { return std::ssize(shape(i)); }
  /// An axis of input 0, counted from the start.
  std::int64_t axis(std::int64_t given) const;

  // The elements of an input that must be known while the program is built.
  const std::vector<Number>& elements(std::size_t i) const;
  Shape sizes(std::size_t i) const;
  Dim size(std::size_t i) const;
  std::vector<double> numbers(std::size_t i) const;
  double number(std::size_t i) const;
  /// The only element, if the input has just one and it is known.
  std::optional<double> number_if_known(std::size_t i) const;

  // Attributes. Without a fallback, one must be there.
  bool has(const std::string& name) const { return node.attributes.contains(name); }
  template <class T>
  T get(const std::string& name, const std::optional<T>& fallback = {}) const {
    if (!has(name)) {
      if (!fallback) fail("it lacks the attribute '{}'", name);
      return *fallback;
    }
    const T* given = std::get_if<T>(&node.attributes.at(name));
    if (given == nullptr) fail("its attribute '{}' has the wrong type", name);
    return *given;
  }
  std::int64_t integer(const std::string& name, std::optional<std::int64_t> fallback = {}) const;
  bool flag(const std::string& name, bool fallback = false) const;
  double real(const std::string& name, double fallback) const;
  /// One of `choices`, by default the first.
  std::string choice(const std::string& name, std::initializer_list<const char*> choices) const;

  // A list that older opsets give as an attribute and newer ones as an input. Empty if it is
  // neither.
  Shape sizes(const std::string& name, std::size_t i) const;
  Ints ints(const std::string& name, std::size_t i) const;

  const Node& node;
  const Mode& mode;

 private:
  std::vector<const Value*> inputs_;
};

/// A converter's outputs. It may leave off, or leave undefined, those that are not wanted.
struct Results {
  Results(const Variable& only) : all{only} {}
  Results(Variables several) : all(std::move(several)) {}
  Variables all;
};

/// A set of positions among a node's inputs.
template <int... kPositions>
inline constexpr unsigned kInputs = (0U | ... | (1U << kPositions));

class Expansion;

/// How one op is imported.
struct Rule {
  /// With its domain, unless that is ONNX's own.
  std::string_view op;
  /// Null for the ops that are expanded, or that the interpreter handles itself.
  Results (*convert)(const Op&) = nullptr;
  /// The attributes that it understands, between spaces. Any other is refused.
  std::string_view attributes;
  /// The inputs that must be known while the program is built.
  unsigned known = 0;
  /// For the docs.
  std::string_view limits;
  /// The inputs of which only the shape and the dtype count.
  unsigned type_only = 0;
  /// Writes the node out as other nodes, when the file is read.
  void (*expand)(Expansion&) = nullptr;
};

constexpr bool among(unsigned inputs, std::size_t i) { return i < 32 && (inputs >> i & 1U) != 0; }

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

using Rules = std::vector<Rule>;

/// The most steps of a loop or a recurrent layer that are written out one by one.
inline constexpr std::int64_t kMostSteps = 10'000;

// Each family's table, in `convert/` or `expand/`.
Rules elementwise_rules();
Rules shaping_rules();
Rules indexing_rules();
Rules reduction_rules();
Rules window_rules();
Rules resample_rules();
Rules layer_rules();
Rules recurrent_rules();
Rules attention_rules();
Rules signal_rules();
Rules control_flow_rules();
Rules feature_rules();
Rules linear_model_rules();
Rules fused_rules();

/// The op with its domain, as in "ai.onnx.ml.Scaler".
std::string full_op_name(const Node& node);

/// Null for an op that is not supported.
const Rule* rule_for(const Node& node);
/// The node's attributes that the rule does not understand.
std::vector<std::string> unknown_attributes(const Node& node, const Rule& rule);

}  // namespace oarlock::onnx
