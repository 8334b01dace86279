#include "oarlock/onnx/export.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "ir/builder.h"
#include "ir/edit.h"
#include "nn/adapter.h"
#include "oarlock/onnx/load.h"
#include "onnx/export/eval_graph.h"
#include "onnx/export/export_ops.h"
#include "onnx/export/exporter.h"
#include "onnx/marks.h"
#include "ops/elementwise.h"
#include "ops/precision.h"
#include "passes/pass.h"

namespace oarlock {
namespace onnx {
namespace {

void run_pass(void (*pass)(const passes::Context&), ir::Graph& graph) {
  PassReport report;
  pass({graph, {}, [](const ir::Graph&, const ir::Node&) { return true; }, report});
  ir::normalize(graph);
}

// So that the file rounds to 16 bits where a run does, and nowhere else.
void widen_halves(ir::Graph& graph) {
  for (ir::Node& node : graph.nodes) {
    if (node.is(ops::kWeightCast) && node.attrs.flag("stored")) node.op = &ops::kCast;
  }
  run_pass(passes::widen_halves, graph);
}

void prune_and_simplify(ir::Graph& graph) {
  const auto prune = [&] {
    ir::keep_reachable(graph, [](const ir::Node& node) {
      return node.is(ir::kInput) || (node.is(ir::kFetch) && node.attrs.has("position"));
    });
  };
  ir::normalize(graph);
  prune();
  run_pass(passes::simplify, graph);
  prune();
}

// What the node is to be replaced by; nothing if it can be written as it is.
Variables replacement(ir::Graph& graph, const ir::Node& node, const std::vector<bool>& read) {
  const ir::BuildScope scope(graph, node);
  const ir::Call call{ir::Access::variables(graph, node.inputs),
                      ir::Access::variables(graph, node.outputs), node.attrs};
  const ExportRow* row = export_row(node);
  for (std::size_t i = 0; i < node.outputs.size() && row != nullptr; ++i) {
    if (i >= row->outputs && read[node.outputs[i]]) row = nullptr;
  }
  if (row != nullptr) return row->portable != nullptr ? row->portable(call) : Variables();
  if (node.op->decompose == nullptr) {
    throw Error(ir::complaint(node.op->name, graph.types(node.inputs),
                              "it cannot be exported, since ONNX has no such op", node.where));
  }
  return node.op->decompose(call);
}

void make_portable(ir::Graph& graph) {
  std::vector<bool> read;
  ir::NodeId seen = 0;
  // The loop also reaches the nodes that it appends.
  for (ir::NodeId id = 0; id < graph.node_count(); ++id) {
    read.resize(graph.values.size());
    for (; seen < graph.node_count(); ++seen) {
      for (const ir::ValueId input : graph.nodes[seen].inputs) read[input] = true;
    }
    const ir::Node node = graph.nodes[id];
    if (node.is(ir::kInput) || node.is(ir::kRead) || node.is(ir::kFetch)) continue;
    const Variables results = replacement(graph, node, read);
    if (!results.empty()) ir::erase(graph, id);
    for (std::size_t i = 0; i < results.size(); ++i) {
      ir::redefine(graph, node.outputs[i], ir::Access::id(results[i]));
    }
  }
}

DType widened(DType dtype, Widening widening) {
  return widening == Widening::bytes && (dtype == boolean || dtype == uint8) ? int32 : dtype;
}

/// What is not trained, such as a mask, may well hold infinities.
void expect_sound(const std::string& name, const ir::Slot& slot, const Tensor& value) {
  if (!is_floating(value.dtype())) return;
  const bool trained = slot.kind == ir::Slot::Kind::weight && slot.attr.trainable;
  const auto is_unsound = [&](auto x) { return trained ? !std::isfinite(x) : std::isnan(x); };
  const bool unsound =
      value.dtype() == float32
          ? std::ranges::any_of(value.span<const float>(), is_unsound)
          : std::ranges::any_of(value.converted(float64).span<const double>(), is_unsound);
  if (unsound) {
    fail(
        "'{}' is not finite, so the model is not exported. If training has diverged, check the "
        "data and lower the rate",
        name);
  }
}

class Exporter {
 public:
  explicit Exporter(const EvalGraph& model)
      : model_(model), graph_(ir::Access::graph(model.program)) {
    const ir::BuildScope scope(graph_, Role::forward);
    for (std::size_t i = 0; i < model.outputs.size(); ++i) {
      const ir::ValueId value = ir::resolve(graph_, model.outputs[i]);
      if (graph_.producer(value) == nullptr)
        fail("cannot export '{}': it is not part of the eval graph", model.output_names[i]);
      ir::emit_all(ir::kFetch, {ir::Access::variable(graph_, value)}, {{"position", i}});
    }
    prune_and_simplify(graph_);
    widen_halves(graph_);
    make_portable(graph_);
    prune_and_simplify(graph_);
    names_.resize(graph_.values.size());
    outputs_.resize(model.outputs.size());
    for (const ir::Node& node : graph_.nodes) {
      if (node.is(ir::kFetch)) outputs_[node.attrs.integer("position")] = node.inputs[0];
    }
  }

  File run() {
    write_inputs();
    claim_output_names();
    write_weights();
    for (const ir::Node& node : graph_.nodes) {
      if (!node.is(ir::kInput) && !node.is(ir::kRead) && !node.is(ir::kFetch)) write(node);
    }
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const ir::Type& type = graph_.type(outputs_[i]);
      const std::string& name = model_.output_names[i];
      const std::string& value = name_of(outputs_[i]);
      const DType dtype = declared_type(name, type.dtype);
      out_.set_stem(name);
      out_.add_output(name, dtype == type.dtype ? value : out_.cast(value, dtype), dtype,
                      type.shape);
    }
    return {.opset = kExportedOpset, .graph = out_.finish(), .metadata = metadata_};
  }

 private:
  void write_inputs() {
    for (const InputSpec& spec : model_.inputs) {
      const ir::ValueId value = graph_.find(spec.name);
      const ir::Type& type = graph_.type(value);
      const DType dtype = declared_type(spec.name, type.dtype);
      out_.add_input(spec.name, dtype, type.shape);
      out_.set_stem(spec.name);
      names_[value] = dtype == type.dtype ? spec.name : out_.cast(spec.name, type.dtype);
    }
  }

  DType declared_type(const std::string& name, DType computed) const {
    const auto half = model_.half_types.find(name);
    return computed == float32 && half != model_.half_types.end() ? half->second : computed;
  }

  void claim_output_names() {
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const std::string& name = model_.output_names[i];
      if (name.empty()) fail("an output needs a name");
      if (names_[outputs_[i]] != name && out_.claim(name) != name)
        fail("the output '{}' has the name of an input or of another output", name);
      const DType dtype = graph_.type(outputs_[i]).dtype;
      if (declared_type(name, dtype) == dtype) output_names_.try_emplace(outputs_[i], name);
    }
  }

  void write_weights() {
    std::map<std::string, std::string> written;
    for (const ir::Node& node : graph_.nodes) {
      if (!node.is(ir::kRead)) continue;
      std::string& name = written[node.slot->name];
      if (name.empty()) {
        const auto known = model_.weight_names.find(node.slot->name);
        name = out_.claim(known != model_.weight_names.end() ? known->second : node.slot->name);
        // Only random ops read a run counter, and ONNX's keep their own.
        if (node.slot->kind != ir::Slot::Kind::run_counter) {
          const Tensor value = model_.merges_adapter && node.slot->overlay
                                   ? nn::merged_value(ir::Access::parameter(node.slot))
                                   : current_value(node.slot);
          expect_sound(name, *node.slot, value);
          out_.add_initializer(name, value);
          metadata_[node.slot->kind == ir::Slot::Kind::weight ? kWeightsKey : kStateKey] +=
              as_line(name);
        }
      }
      names_[node.output()] = name;
    }
  }

  const std::string& name_of(ir::ValueId value) const {
    if (names_[value].empty())
      fail("the outputs need '{}', which is not among the feeds", graph_.values[value].name);
    return names_[value];
  }

  void write(const ir::Node& node) {
    const ExportRow& row = *export_row(node);
    out_.set_stem(graph_.values[node.output()].name);
    Writing op{out_, graph_, node, node.attrs, {}, names_};
    for (const ir::ValueId input : node.inputs) {
      const DType dtype = graph_.type(input).dtype;
      const bool is_condition = node.is(ops::kWhere) && op.in.empty();
      const DType wide = is_condition ? dtype : widened(dtype, row.widening);
      if (op.in.empty()) op.dtype = wide;
      op.in.push_back(wide == dtype ? name_of(input) : out_.cast(name_of(input), wide));
    }
    const bool compares = node.is(ops::kEqual) || node.is(ops::kNotEqual) || node.is(ops::kLess) ||
                          node.is(ops::kLessEqual);
    const Names results = row.write(op);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const ir::ValueId output = node.outputs[i];
      const DType dtype = graph_.type(output).dtype;
      const bool is_wide = !compares && widened(dtype, row.widening) != dtype;
      const auto chosen = output_names_.find(output);
      names_[output] = out_.label(
          is_wide ? out_.cast(results[i], dtype) : results[i],
          chosen != output_names_.end() ? chosen->second : out_.claim(graph_.values[output].name));
    }
  }

  const EvalGraph& model_;
  ir::Graph& graph_;
  Metadata metadata_ = model_.metadata;
  GraphWriter out_;
  /// The ONNX name of each value that has been written.
  Names names_;
  ir::ValueIds outputs_;
  std::map<ir::ValueId, std::string> output_names_;
};

}  // namespace

File exported(const EvalGraph& model) { return Exporter(model).run(); }

void export_network(const nn::AnyLayer& network, const std::filesystem::path& path,
                    const std::vector<InputSpec>& inputs, const ExportOptions& options) {
  write_file(exported(trace_merged(network, inputs, options)), path);
}

}  // namespace onnx

void save_inference_model(const std::string& path_prefix, const Variables& feeds,
                          const Variables& fetches, const std::optional<Program>& program) {
  const std::string path = onnx::file_of(path_prefix);
  if (fetches.empty()) fail("save_inference_model needs a variable to fetch");
  onnx::EvalGraph model{
      .program = (program ? *program : fetches.front().program()).clone(/*for_test=*/true),
      .outputs = fetches};
  for (const Variable& fetch : fetches) model.output_names.push_back(fetch.name());

  // A feed need not be data: the graph is cut there.
  ir::Graph& graph = ir::Access::graph(model.program);
  const ir::BuildScope scope(graph, Role::forward);
  for (const Variable& feed : feeds) {
    const std::string name = feed.name();
    model.inputs.push_back({name, feed.shape(), feed.dtype()});
    const ir::ValueId value = ir::resolve(graph, feed);
    if (feed.is_data() && graph.producer(value) != nullptr) continue;
    graph.rename(value, graph.free_name(name + ".cut"));
    ir::redefine(graph, value, ir::Access::id(data(name, feed.shape(), feed.dtype())));
  }
  onnx::write_file(onnx::exported(model), path);
}

InferenceModel load_inference_model(const std::string& path_prefix) {
  const onnx::EvalGraph traced = onnx::trace(onnx::load(onnx::file_of(path_prefix)), {});
  InferenceModel model{traced.program};
  ir::Graph& graph = ir::Access::graph(model.program);
  const ir::BuildScope in_program(graph, Role::forward);
  for (const InputSpec& spec : traced.inputs) model.feed_names.push_back(spec.name);
  for (std::size_t i = 0; i < traced.outputs.size(); ++i) {
    const std::string& name = traced.output_names[i];
    Variable fetch = ir::Access::variable(graph, ir::resolve(graph, traced.outputs[i]));
    if (fetch.name() != name && graph.find(name) == ir::kNone) {
      fetch = ir::emit(ir::kIdentity, {fetch});
      fetch.set_name(name);
    }
    model.fetches.push_back(fetch);
  }
  return model;
}

}  // namespace oarlock
