// Tells what a model holds.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "fine_tune/inputs.h"
#include "fine_tune/state.h"
#include "oarlock/error.h"

namespace oarlock::fine_tune {
namespace {

using Json = nlohmann::ordered_json;

Json entry(const std::string& name, DType dtype, const Shape& shape) {
  Json sizes = Json::array();
  for (const Dim& size : shape) {
    sizes.push_back(size.is_known() ? Json(size.value()) : Json(to_string(size)));
  }
  return {{"name", name}, {"dtype", to_string(dtype)}, {"shape", sizes}};
}

void add_verdict(const onnx::Verdict& verdict, Json& entry) {
  entry["kind"] =
      verdict.kind == onnx::Verdict::Kind::statistic ? "statistics" : verdict.kind_name();
  entry["stored_name"] = verdict.stored_name;
  entry["reason"] = verdict.reason;
  entry["doubtful"] = verdict.doubtful;
  entry["flag"] = verdict.flag;
}

Json weights_of(const Tuner& tuner, const Body& body) {
  const std::vector<onnx::Verdict>& verdicts = body.verdicts;
  Json weights = Json::array();
  for (const auto& [name, parameter] : tuner.network()->named_state()) {
    const Ints& shape = parameter.shape();
    weights.push_back(entry(name, parameter.dtype(), {shape.begin(), shape.end()}));
    weights.back()["trained"] = parameter.is_weight() && parameter.attr().trainable;
    weights.back()["kind"] = parameter.is_weight() ? "weight" : "statistics";
    weights.back()["pretrained"] =
        std::ranges::count(body.stored, parameter, &NamedParameters::value_type::second) > 0;
    // Only imported weights have one.
    const auto verdict = std::ranges::find(verdicts, name, &onnx::Verdict::name);
    if (verdict != verdicts.end()) add_verdict(*verdict, weights.back());
  }
  for (const onnx::Verdict& verdict : verdicts) {
    if (verdict.kind != onnx::Verdict::Kind::constant) continue;
    weights.push_back({{"name", verdict.name}, {"trained", false}});
    add_verdict(verdict, weights.back());
  }
  return weights;
}

/// Those that a head could take: floats with a row for each sample.
Json values_of(const onnx::Network& graph) {
  const std::vector<std::string> names = graph.value_names();
  Variables results;
  try {
    results = results_of(graph.cut(names), graph.inputs());
  } catch (const Error&) {
    // One that cannot be an output must not hide the others, which then go without their shapes.
    results.clear();
  }
  Json values = Json::array();
  for (std::size_t i = 0; i < names.size(); ++i) {
    Json value = {{"name", names[i]}};
    if (!results.empty()) {
      const Variable& x = results[i];
      if (!is_floating(x.dtype()) || x.rank() < 2) continue;
      if (element_count(x.shape()).is_known() && !results[0].dim(0).is_known()) continue;
      value = entry(names[i], x.dtype(), x.shape());
    }
    value["op"] = graph.source_of(names[i]).op;
    if (value["op"] != "") values.push_back(value);
  }
  return values;
}

}  // namespace

std::int64_t Tuner::class_axis() const {
  const Variable scores = results_of(*network(), state_->model_inputs()).front();
  const std::int64_t axis = state_->network().class_axis.likely.value_or(scores.rank() - 1);
  return scores.rank() < 3 || scores.dim(axis).is_known() ? axis : 1;
}

std::vector<std::string> Tuner::doubts() const {
  std::vector<std::string> sentences;
  for (const onnx::Verdict& verdict : state_->network().body.verdicts) {
    const bool frozen = verdict.kind == onnx::Verdict::Kind::weight &&
                        !network()->parameter(verdict.name).attr().trainable;
    if (verdict.doubtful && !frozen) sentences.push_back(verdict.sentence());
  }
  return sentences;
}

std::string Tuner::describe() const {
  Json all = {{"inputs", Json::array()}, {"outputs", Json::array()}};
  for (const InputSpec& input : state_->model_inputs()) {
    all["inputs"].push_back(entry(input.name, input.dtype, input.shape));
  }
  for (const Variable& output : results_of(*state_->network().exported, state_->model_inputs())) {
    const std::string& name = output_names()[all["outputs"].size()];
    all["outputs"].push_back(entry(name, output.dtype(), output.shape()));
  }
  all["initializers"] = weights_of(*this, state_->network().body);
  const onnx::Network* graph = state_->source->graph();
  all["values"] = graph == nullptr ? Json::array() : values_of(*graph);
  all["loss"] = loss();
  all["schema"] = schema() ? Json::parse(schema()->to_text()) : Json();
  return all.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace oarlock::fine_tune
