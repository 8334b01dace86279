#include "onnx/import/support.h"

#include <algorithm>

#include "base/host_tensors.h"
#include "base/joined.h"
#include "base/text.h"
#include "oarlock/onnx/list_values.h"
#include "oarlock/out_of_memory.h"
#include "onnx/import/expansion.h"
#include "onnx/import/interpret.h"

namespace oarlock::onnx {
namespace {

/// A node that still needs expanding is in a form that its rule refused.
std::string why_not_expanded(const Node& node, const Rule& rule) {
  NameSet taken;
  Expansion expansion(node, taken);
  try {
    rule.expand(expansion);
  } catch (const Error& error) {
    return fmt::format("a form of {} ({})", full_op_name(node), error.what());
  }
  return "the op " + full_op_name(node) + " in this place";
}

/// What is not supported about the node itself, apart from its subgraphs and its types.
Names problems_of(const Node& node) {
  const Rule* rule = rule_for(node);
  if (rule == nullptr) return {"the op " + full_op_name(node)};
  Names problems;
  for (const std::string& name : unknown_attributes(node, *rule)) {
    problems.push_back(fmt::format("the attribute '{}' of {}", name, full_op_name(node)));
  }
  if (problems.empty() && rule->expand != nullptr) return {why_not_expanded(node, *rule)};
  return problems;
}

/// Builds as much of a graph as can be built, with its weights as constants.
class Survey {
 public:
  Survey(const File& file, const std::map<std::string, Tensor>& fixed_inputs)
      : file_(file), mode_{.opset = file.opset, .from_pytorch = file.producer == "pytorch"} {
    const Program program;
    const ProgramGuard guard(program, Program());
    Interpreter interpreter(first_values(fixed_inputs), mode_);
    for (const Node& node : file.graph.nodes) visit(node, interpreter);
  }

  const std::vector<ListedValue>& values() const { return values_; }
  bool is_refused(const std::string& name) const {
    return refused_.contains(name) || file_.foreign_types.contains(name);
  }

 private:
  Values first_values(const std::map<std::string, Tensor>& fixed_inputs) {
    Values values;
    for (const Stored& stored : file_.graph.initializers) {
      values[stored.name] = Value::of(widened(stored.value));
    }
    for (const ValueInfo& input : file_.graph.inputs) {
      if (values.contains(input.name)) continue;
      if (fixed_inputs.contains(input.name)) {
        values[input.name] = Value::of(fixed_inputs.at(input.name).converted(input.dtype));
        continue;
      }
      from_inputs_.insert(input.name);
      if (input.shape) {
        values[input.name] = {data(input.name, spec_of(input).shape, input.dtype)};
      } else {
        deferred_.insert(input.name);
      }
    }
    return values;
  }

  bool is_supported(const Node& node) const {
    bool supported = true;
    const auto check = [&](const Node& each) {
      const auto refused = [&](const std::string& name) { return is_refused(name); };
      supported = supported && problems_of(each).empty() &&
                  std::ranges::none_of(names_read(each), refused) &&
                  std::ranges::none_of(each.outputs, refused);
    };
    for (const Graph* graph : branches(node)) for_each_node(graph->nodes, check);
    check(node);
    return supported;
  }

  /// Adds the names to `refused_` or `deferred_` if `build` fails.
  bool attempt(const Names& names, const std::function<void()>& build) {
    try {
      build();
      return true;
    } catch (const InternalError&) {
      throw;
    } catch (const FreeSizeError&) {
      deferred_.insert(names.begin(), names.end());
    } catch (const Error&) {
      refused_.insert(names.begin(), names.end());
    }
    return false;
  }

  void visit(const Node& node, Interpreter& interpreter) {
    Names outputs = node.outputs;
    std::erase(outputs, "");
    const Names read = names_read(node);
    const auto reads = [&](const NameSet& names) {
      return std::ranges::any_of(read, [&](const auto& name) { return names.contains(name); });
    };
    bool built = false;
    if (!is_supported(node)) {
      refused_.insert(outputs.begin(), outputs.end());
    } else if (reads(deferred_)) {
      deferred_.insert(outputs.begin(), outputs.end());
    } else {
      built = attempt(outputs, [&] { interpreter.run(node); });
    }
    if (!reads(from_inputs_)) return;
    for (const std::string& name : outputs) {
      from_inputs_.insert(name);
      ListedValue& listed = values_.emplace_back(ListedValue{name, node.op});
      const auto note_type = [&] {
        listed.dtype = interpreter.value(name).dtype();
        listed.shape = interpreter.value(name).shape();
      };
      if (built) attempt({name}, note_type);
      listed.loads = !is_refused(name);
    }
  }

  const File& file_;
  Mode mode_;
  std::vector<ListedValue> values_;
  NameSet refused_;
  /// These load, but are built only once a call gives the inputs' sizes.
  NameSet deferred_;
  NameSet from_inputs_;
};

/// The floats that load and are outputs, or else those that a refused node reads, the last first.
/// Empty if nothing that the outputs need is refused.
Names best_cuts(File file, const LoadOptions& options) {
  Names outputs = options.outputs;
  if (outputs.empty()) {
    for (const ValueInfo& output : file.graph.outputs) outputs.push_back(output.name);
  }
  prune_nodes(file.graph.nodes, outputs);
  const Survey survey(file, options.fixed_inputs);
  const auto is_refused = [&](const std::string& name) { return survey.is_refused(name); };
  if (std::ranges::none_of(outputs, is_refused)) return {};
  Names floats;
  for (const ListedValue& value : survey.values()) {
    if (value.loads && is_floating(value.dtype)) floats.push_back(value.name);
  }
  std::ranges::reverse(floats);
  NameSet last_read;
  for (const Node& node : file.graph.nodes) {
    if (std::ranges::none_of(node.outputs, is_refused)) continue;
    for (std::string& name : names_read(node)) last_read.insert(std::move(name));
  }
  for (const NameSet& wanted : {NameSet(outputs.begin(), outputs.end()), last_read}) {
    Names cuts = floats;
    std::erase_if(cuts, [&](const std::string& name) { return !wanted.contains(name); });
    if (!cuts.empty()) return cuts;
  }
  floats.resize(std::min<std::size_t>(floats.size(), 1));
  return floats;
}

}  // namespace

void check_support(const File& file, const NameSet& needed) {
  std::map<std::string, std::pair<std::string, int>> problems;
  const auto add = [&](const std::string& what, const std::string& where) {
    ++problems.try_emplace(what, where, 0).first->second.second;
  };
  NameSet used = needed;
  bool optimised = false;
  for_each_node(file.graph.nodes, [&](const Node& node) {
    used.insert(node.inputs.begin(), node.inputs.end());
    used.insert(node.outputs.begin(), node.outputs.end());
    for (const std::string& problem : problems_of(node)) {
      add(problem, describe(node));
      optimised = optimised || node.domain.starts_with("com.microsoft");
    }
  });
  for (const auto& [name, type] : file.foreign_types) {
    if (used.contains(name)) add("a value that is " + type, "'" + name + "'");
  }
  std::string list;
  for (const auto& [what, places] : problems) {
    list += fmt::format("\n  {}, in {}", what, places.first);
    if (places.second > 1) list += fmt::format(" and {} more", places.second - 1);
  }
  if (optimised) {
    list +=
        "\nONNX Runtime's tools write the com.microsoft ops: use the file from before it was "
        "optimised or quantized.";
  }
  if (!list.empty()) fail("it uses what Oarlock does not support:{}", list);
}

Network naming_a_cut(const std::function<Network()>& load, const std::function<File()>& read,
                     const LoadOptions& options) {
  try {
    return load();
  } catch (const InternalError&) {
    throw;
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    Names cuts;
    try {
      cuts = best_cuts(read(), options);
    } catch (const InternalError&) {
      throw;
    } catch (const Error&) {
      cuts.clear();  // The inputs themselves are at fault, which the first error says.
    }
    if (cuts.empty()) throw;
    const auto quoted = [](const std::string& name) { return in_quotes(name, '\''); };
    const Names others(cuts.begin() + 1, cuts.end());
    fail("{}\nThe graph loads up to {}: cut it there with --output {}, or the option `outputs`.{}",
         error.what(), quoted(cuts[0]), as_word(cuts[0]),
         others.empty() ? "" : " It also loads up to " + first_few_joined(others, 3, quoted) + ".");
  }
}

std::vector<ListedValue> list_values(const std::filesystem::path& path) {
  const File file = read_file(path);
  return Survey(file, {}).values();
}

}  // namespace oarlock::onnx
