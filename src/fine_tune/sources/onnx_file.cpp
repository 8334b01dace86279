// An ONNX file as a model source.

#include <algorithm>
#include <iterator>
#include <regex>

#include "base/error.h"
#include "data/unicode.h"
#include "fine_tune/inputs.h"
#include "fine_tune/metadata.h"
#include "fine_tune/sources/onnx_cut.h"
#include "fine_tune/sources/onnx_import.h"
#include "fine_tune/sources/onnx_last_layer.h"
#include "fine_tune/table_network.h"
#include "folders/beside_onnx.h"
#include "onnx/export/exporter.h"
#include "onnx/marks.h"

namespace oarlock::fine_tune {
namespace {

using Names = std::vector<std::string>;

bool has(const Names& names, const std::string& name) {
  return std::ranges::count(names, name) > 0;
}

/// Whether one of the file's own entries describes the classes, by its key.
bool describes_classes(const std::string& key) {
  static const std::regex keys(
      "names|nc|character|(.*[^a-z])?(classes|labels|categories|synsets?|id2label|label2id|"
      "to.(class|label)|(class|label|category|target).?(names|map|mapping|list|count|to.i.*|[0-9]+)"
      ")");
  constexpr std::size_t kLongest = 100;
  return key.size() <= kLongest && std::regex_match(io::folded(key), keys);
}

/// False if all of them were there already.
bool add_trainable(const Names& names, Options& options) {
  const std::size_t before = options.trainable.size();
  for (const std::string& name : names) {
    if (!has(options.trainable, name)) options.trainable.push_back(name);
  }
  return options.trainable.size() > before;
}

/// With the `--trainable` of the run that is resumed.
ImportedFile import_as_resumed(const SourceRequest& request, Options& options) {
  Options resumed = options;
  if (add_trainable(onnx::marked(request.resumed.metadata, "trainable"), resumed)) {
    try {
      ImportedFile file = import_file(request.name, resumed);
      options = resumed;
      return file;
    } catch (const Error&) {
      // The checkpoint may be that of another model, which resuming refuses in its own words.
      return import_file(request.name, options);
    }
  }
  return import_file(request.name, options);
}

/// Imports the file so that all that the checkpoints have trained is trainable. Only the imported
/// graph shows that it takes such a value for a constant or ties it, which is rare.
ImportedFile import_for(const SourceRequest& request, Options& options) {
  ImportedFile file = import_as_resumed(request, options);
  Names more = trained_besides(file.graph, request.weights);
  std::ranges::copy(trained_besides(file.graph, request.resumed), std::back_inserter(more));
  return add_trainable(more, options) ? import_file(request.name, options) : file;
}

class OnnxFile : public Source {
 public:
  explicit OnnxFile(const SourceRequest& request)
      : name_(request.name),
        options_(request.options),
        file_(import_for(request, options_)),
        own_(without_prefix(file_.graph.metadata())) {
    const std::string trained = text_at(own_, "output");
    if (options_.output.empty() && trained != file_.first_scores &&
        has(file_.graph.output_names(), trained)) {
      options_.output = trained;
    }
    target_ = trained_value();
    saved_head_ = head_weights_in(request.weights);
    for (const Checkpoint* file : {&request.weights, &request.resumed}) {
      if (describes_data(*file)) trained_ = spec_from_metadata(file->metadata);
    }
  }

  ModelInfo info(Notes& notes) const override {
    const onnx::Network& graph = file_.graph;
    notes.insert(notes.end(), graph.notes().begin(), graph.notes().end());
    ModelInfo info{.name = name_,
                   .inputs = graph.inputs(),
                   .files = graph.files(),
                   .data = spec_from_metadata(own_),
                   .loss = target_.scores.activation() == "Sigmoid" ? "bce" : "cross_entropy",
                   .class_labels = file_.class_labels};
    // An export of Oarlock's carries its own preprocessing, whatever lies beside it.
    if (own_.empty()) follow_settings_beside(info, notes);
    return info;
  }

  Body body(const DataSpec& spec, const std::optional<DataShape>& /*data*/, Notes& notes) override {
    options_.loss = spec.loss;
    Notes of_cut;
    Body body = cut_graph(file_.graph, target_, options_, of_cut);
    if (holds_replaced_layer(saved_head_, body)) {
      options_.output = target_.value;
      body = cut_graph(file_.graph, target_, options_, of_cut = {});
    }
    notes.insert(notes.end(), of_cut.begin(), of_cut.end());
    choose_copied_nodes(body, notes);
    body.metadata["output"] = options_.output;
    for (const std::string& name : options_.trainable)
      body.metadata["trainable"] += onnx::as_line(name);
    return body;
  }

  void export_onnx(const Network& network, const std::filesystem::path& path,
                   const Metadata& metadata) const override {
    nn::AnyLayer layer = network.exported;
    Names outputs = network.body.output_names;
    if (!copied_.outputs.empty()) {
      for (const std::string& name : copied_.outputs) std::erase(outputs, name);
      for (const std::string& name : copied_.inputs) {
        if (!has(outputs, name)) outputs.push_back(name);
      }
      layer = file_.graph.cut(outputs);
    }
    onnx::EvalGraph graph =
        onnx::trace_merged(layer, network.body.inputs, {.output_names = outputs});
    graph.metadata = metadata;
    graph.half_types = file_.graph.half_types();
    onnx::write_file(onnx::exported(graph), copied_, path);
  }

  Metadata kept_metadata(const DataSpec& spec, Notes& notes) const override {
    Metadata kept;
    Names lost;
    for (const auto& [key, value] : file_.graph.metadata()) {
      if (!is_outdated(key, value, spec)) {
        kept[key] = value;
      } else if (!key.starts_with(kOnnxPrefix)) {
        lost.push_back(key);
      }
    }
    if (!lost.empty()) {
      notes.push_back(fmt::format(
          "an export will lack the metadata {}, which is about other classes", io::listed(lost)));
    }
    return kept;
  }

  Metadata in_own_terms(const Checkpoint& file, const Network& network) const override {
    Metadata metadata = file.metadata;
    if (!describes_head(file) || !means_same_head(metadata)) return metadata;
    if (holds_replaced_layer(head_weights_in(file), network.body)) {
      fail("the checkpoint's head follows the model's output: add --output {}", file_.first_scores);
    }
    metadata["output"] = options_.output;
    metadata["pool"] = options_.pool;
    metadata["classes"] = std::to_string(options_.classes);
    return metadata;
  }

  const onnx::Network* graph() const override { return &file_.graph; }

 private:
  /// A run goes on as it began, also if the settings were not there then, or were others.
  void follow_settings_beside(ModelInfo& info, Notes& notes) const {
    Notes found;
    if (const auto image = folders::image_settings_beside(name_, *info.inputs, found)) {
      io::Schema& schema = info.image_file_defaults.emplace();
      schema.scaling = image->scaling;
      schema.image_shape = image->shape;
      schema.image_fit = image->fit;
      if (trained_ && trained_->schema) schema = *trained_->schema;
    }
    if (!options_.tokenizer) {
      const auto tokenizer = folders::tokenizer_beside(name_, *info.inputs, found);
      if (tokenizer) info.data.tokenizer = trained_ ? trained_->tokenizer : tokenizer;
    }
    if (!trained_) notes.insert(notes.end(), found.begin(), found.end());
  }

  /// A new head takes the name of the output that it stands in for.
  TrainedValue trained_value() const {
    const onnx::Network& graph = file_.graph;
    const std::string& first = file_.first_scores;
    const std::string& value = options_.output.empty() ? first : options_.output;
    const bool renamed = options_.classes > 0 && !has(file_.outputs, value) && !first.empty();
    const onnx::Network alone = graph.output_names() == Names{value} ? graph : graph.cut({value});
    return {value, renamed ? first : value, scores_of(results_of(alone, graph.inputs()).front()),
            own_.contains("schema") && encodes_table(io::Schema::from_text(own_.at("schema")))};
  }

  /// The names of a checkpoint's tensors, if it has a head of its own.
  static Names head_weights_in(const Checkpoint& file) {
    if (!describes_head(file) || file.metadata.at("classes") == "0") return {};
    Names names;
    for (const auto& entry : file.tensors) names.push_back(entry.first);
    return names;
  }

  /// Whether a checkpoint's head follows the layer that the new head would replace. Files of format
  /// version 1 have such heads after an activation that is written out, though they name no output.
  bool holds_replaced_layer(const Names& saved, const Body& body) const {
    if (!options_.output.empty() || options_.classes == 0) return false;
    return std::ranges::any_of(file_.graph.verdicts(), [&](const onnx::Verdict& one) {
      const bool is_used = std::ranges::count(body.verdicts, one.name, &onnx::Verdict::name) > 0;
      // A new head's weights may have the names of those that it replaces.
      return !is_used && !one.name.starts_with("head") &&
             (has(saved, one.name) || has(saved, one.stored_name));
    });
  }

  /// Whether a checkpoint's cut, pooling and head are these, in the same words or in others.
  bool means_same_head(const Metadata& file) const {
    const std::string& own = options_.output;
    const std::string& first = file_.first_scores;
    if (options_.classes > 0) {
      // See `holds_replaced_layer`. If the file lacks that layer, its weights are refused.
      const bool same_cut =
          file.at("output") == own ||
          (file.at("output").empty() && own == first && before_activation(file_.graph, own) == own);
      return same_cut && file.at("pool") == options_.pool &&
             file.at("classes") == std::to_string(options_.classes);
    }
    if (file.at("classes") != "0") {
      // An export has that head in its graph.
      return own.empty() && options_.pool.empty() && !own_.empty() &&
             file_.graph.parameter("head.weight").defined();
    }
    const auto value = [&](const std::string& name) { return name.empty() ? first : name; };
    return file.at("pool") == options_.pool && value(file.at("output")) == value(own);
  }

  /// Only the graph's own outputs can be followed by the file's own nodes.
  void choose_copied_nodes(const Body& body, Notes& notes) {
    if (!has(file_.outputs, body.trained_output)) return;
    if (options_.classes == 0 && options_.pool.empty()) copied_ = file_.copied;
    Names lost = file_.outputs;
    std::erase_if(lost, [&](const std::string& name) {
      return has(body.output_names, name) || has(copied_.outputs, name);
    });
    if (lost.empty()) return;
    notes.push_back(fmt::format("an export will lack the output {}", io::listed(lost)));
  }

  /// Whether an entry of the file's metadata is untrue of the tuned model: it describes classes
  /// that a new head has replaced, or that the training data has given other names.
  bool is_outdated(const std::string& key, const std::string& value, const DataSpec& spec) const {
    if (key.starts_with(kOnnxPrefix)) return options_.classes > 0;
    if (!describes_classes(key)) return false;
    if (options_.classes > 0) return true;
    const bool lists_names = value.find_first_not_of("0123456789") != std::string::npos;
    const auto is_missing = [&](const std::string& name) {
      return !mentions(value, io::folded(name));
    };
    return lists_names && spec.schema && std::ranges::any_of(spec.schema->classes, is_missing);
  }

  std::string name_;
  /// With what the file and the checkpoints had to add.
  Options options_;
  ImportedFile file_;
  /// What an earlier export of Oarlock's stored in the file.
  Metadata own_;
  TrainedValue target_;
  Names saved_head_;
  /// How the data was read for the checkpoint that is loaded or resumed.
  std::optional<DataSpec> trained_;
  onnx::CopiedNodes copied_;
};

}  // namespace

std::unique_ptr<Source> open_onnx_file(const SourceRequest& request) {
  return std::make_unique<OnnxFile>(request);
}

}  // namespace oarlock::fine_tune
