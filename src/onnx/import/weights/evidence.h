#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "onnx/import/graph.h"

/// What a file shows of its values, besides the graph and the numbers.
namespace oarlock::onnx {

/// The program whose naming conventions apply. Optimisers keep the names that they find.
enum class Exporter : std::uint8_t { unknown, torch_script, torch_dynamo, tensorflow, sklearn };

/// What the exporter states outright.
enum class Note : std::uint8_t {
  none,
  /// In Oarlock's own exports.
  weight,
  state,
  /// In those of PyTorch's newer exporter.
  parameter,
  /// Computed from parameters, as `exp(log_scale)` is.
  expression,
  /// The same, from one that the graph also reads as it is.
  second_form,
  buffer,
  no_parameter,
};

struct Evidence {
  Note note = Note::none;
  /// Its name in the module, if the notes give that.
  std::string parameter;
  /// It goes by another of its names there, which its initializer does not have.
  bool is_alias = false;
  /// It is a recurrent layer's two biases, of which only the first counts.
  bool has_one_bias = false;
  /// The initializer that the file stores in its place, since the two are equal.
  std::string copy_of;
  /// If `return_names` renamed it: its name before, and the one that is no longer in use.
  std::string former_name;
  std::string retired_name;
  /// The initializers that were found to be this same weight.
  Names tied;
  /// It stood in a Constant node, in a file that keeps its weights there.
  bool lifted = false;
  /// It stood in a subgraph.
  bool hoisted = false;
  /// The exporter had left it out.
  bool restored = false;
  /// If it trains: what had to be guessed about how, as a clause, and the flag that undoes that.
  std::string guess;
  std::string flag;
};

/// By the names of the initializers.
using Findings = std::map<std::string, Evidence>;
using Floats = std::map<std::string, Tensor>;

Floats float_initializers(const Graph& graph);

/// The names of the graph's inputs, initializers and results, in its subgraphs too.
NameSet names_in_use(const Graph& graph);

/// Adds `name` to `used`, or else `name#1`, `name#2` and so on, and returns the one that it added.
std::string claim_name(const std::string& name, NameSet& used);

inline bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

inline bool is_recurrent(const Node& node) { return is_one_of(node.op, {"LSTM", "GRU", "RNN"}); }

/// An integer attribute. One of another type is refused later, by the op's converter.
std::int64_t integer_attribute(const Node& node, const std::string& name, std::int64_t fallback);

}  // namespace oarlock::onnx
