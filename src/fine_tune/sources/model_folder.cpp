// A folder of Transformers, sentence-transformers or timm as a model source.

#include "folders/model_folder.h"

#include <algorithm>

#include "base/error.h"
#include "data/class_numbers.h"
#include "data/input_file.h"
#include "data/unicode.h"
#include "fine_tune/contrastive.h"
#include "fine_tune/metadata.h"
#include "fine_tune/source.h"

namespace oarlock::fine_tune {
namespace {

using folders::Names;
using io::DataKind;

/// What a checkpoint calls the network.
constexpr const char* kNetwork = "a model folder";

/// Undefined unless the checkpoint or the adapter brings a head.
Tensor saved_bias(const SourceRequest& request, const folders::Description& own) {
  const auto bias = request.weights.tensors.find(own.architecture.classifier_name + ".bias");
  return bias == request.weights.tensors.end() ? Tensor() : bias->second;
}

/// The outputs of the head that a checkpoint or an adapter was trained with, if that is known.
std::optional<std::int64_t> saved_outputs(const SourceRequest& request,
                                          const folders::Description& own) {
  const Checkpoint& file = request.weights;
  if (!describes_data(file)) {
    const Tensor bias = saved_bias(request, own);
    const bool is_other = !request.options.adapter.empty() && request.options.classes == 0 &&
                          bias.defined() && bias.size() != own.head.outputs;
    return is_other ? std::optional(bias.size()) : std::nullopt;
  }
  const std::string path = origin_of_head(request.options);
  if (text_at(file.metadata, "network") != kNetwork) fail("{} was not trained from a folder", path);
  if (request.options.classes > 0) fail("{} has a head of its own, so leave out the classes", path);
  return count_at(file.metadata, "outputs");
}

class FolderSource : public Source {
 public:
  explicit FolderSource(const SourceRequest& request)
      : name_(request.name),
        options_(request.options),
        folder_(request.name),
        saved_outputs_(saved_outputs(request, own())),
        brings_head_(saved_bias(request, own()).defined()),
        stored_(spec_from_metadata(folder_.metadata())) {
    // Tuned embeddings are trained further like any others, most often under a head.
    if (stored_.loss == kContrastive && !options_.keep_head) stored_ = {};
    if (stored_.loss.empty()) stored_.loss = own().head.loss;
  }

  ModelInfo info(Notes& /*notes*/) const override {
    const folders::Architecture& architecture = own().architecture;
    const bool head_is_settled = options_.keep_head || options_.classes > 0 || saved_outputs_;
    ModelInfo info{
        .name = name_,
        .inputs = architecture.inputs,
        .waits_for_data = !head_is_settled,
        .takes_head = false,
        .fits_head = true,
        .lacks_head = saved_outputs_.value_or(own().head.outputs) + options_.classes == 0,
        .files = folder_.files(),
        .data = data_spec(),
        .class_labels = saved_outputs_ ? Names() : class_labels()};
    info.files.insert(info.files.begin(), name_);
    if (architecture.max_positions == 0) {
      info.refused_data = {{DataKind::text, "images"}, {DataKind::table, "images"}};
      return info;
    }
    info.longest = architecture.max_positions;
    // A head of its own comes with its loss.
    info.infers_task = own().head.outputs == 0 || own().tags_words;
    const char* wanted =
        own().tokenizer
            ? "texts in a table, in JSON lines or in a CoNLL file, or an .npz of token ids"
            : "a tokenizer.json in its folder, or else an .npz of token ids";
    for (const DataKind kind : {DataKind::idx, DataKind::images}) {
      info.refused_data[kind] = wanted;
    }
    if (!own().tokenizer)
      info.refused_data[DataKind::table] = info.refused_data[DataKind::text] = wanted;
    return info;
  }

  Body body(const DataSpec& spec, const std::optional<DataShape>& data, Notes& notes) override {
    if (spec.tags_words != own().tags_words) folder_ = folders::ModelFolder(name_, spec.tags_words);
    new_outputs_ = new_outputs(spec, data, notes);
    const folders::ModelFolder::Loaded loaded = folder_.load(new_outputs_);
    if (options_.update_statistics) folders::update_statistics(*loaded.network);
    if (!loaded.left_out.empty() && !saved_outputs_) {
      notes.push_back(fmt::format("left out the weights of a head for another task, such as '{}'",
                                  loaded.left_out.front()));
    }
    const std::string output = outputs() > 0 ? "logits" : "embedding";
    return {.inputs = own().architecture.inputs,
            .layer = loaded.network,
            .value = output,
            .output_names = {output},
            .trained_output = output,
            .stored = loaded.stored,
            .has_new_head = new_outputs_ > 0,
            .metadata = {{"network", kNetwork}, {"outputs", std::to_string(outputs())}}};
  }

  void expect_writable(const std::filesystem::path& path) const override {
    folders::ModelFolder::expect_writable(path);
  }

  void write(const Network& network, const std::filesystem::path& path,
             const DataSpec& spec) const override {
    folders::Changes changes{.head = changed_head(spec)};
    if (spec.max_length)
      changes.max_length = std::min(*spec.max_length, own().architecture.max_positions);
    if (own().image && spec.schema) changes.scaling = spec.schema->scaling;
    // The folder's own files hold the tokenizer and the length.
    folder_.save(*network.body.layer, path, changes,
                 to_metadata({.loss = spec.loss, .schema = spec.schema}));
  }

  folders::PeftBase peft_base() const override {
    const bool is_base_model = own().always_base_model || outputs() == 0;
    return {.modules = {is_base_model && !own().base_model.empty() ? own().base_model + "." : "",
                        own().architecture.module_renames}};
  }

 private:
  const folders::Description& own() const { return folder_.description(); }
  std::int64_t outputs() const { return new_outputs_ > 0 ? new_outputs_ : own().head.outputs; }

  /// The libraries have one label for each output. Oarlock's own record also has two for the one
  /// output of a binary head, or fewer than the head has outputs.
  Names class_labels() const {
    const Names& labels = own().head.labels;
    const Names trained = stored_.schema ? stored_.schema->classes : Names();
    return trained.empty() || trained.size() == labels.size() ? labels : trained;
  }

  /// Whatever the folder's own settings can say, they decide, since its library follows them too.
  DataSpec data_spec() const {
    io::Schema schema = stored_.schema.value_or(io::Schema());
    if (const auto& image = own().image) {
      schema.scaling = image->scaling;
      schema.image_shape = image->shape;
      schema.image_fit = image->fit;
    }
    DataSpec spec{
        .loss = stored_.loss, .tokenizer = own().tokenizer, .tags_words = own().tags_words};
    if (options_.keep_head && stored_.schema) {
      if (!schema.classes.empty()) schema.classes = class_labels();
      spec.schema = schema;
    } else if (stored_.schema || own().image) {
      schema.classes.clear();
      spec.defaults = schema;
    }
    return spec;
  }

  bool own_head_fits(std::int64_t wanted, const Names& classes) const {
    const Names labels = class_labels();
    if (wanted != own().head.outputs) return false;
    // Labels without names are positions, unless the head calls its classes by other numbers.
    if (classes.empty()) return io::displaced_numbers(labels).empty();
    return labels.empty() || classes == labels;
  }

  /// 0 to keep the folder's own head, or to go without one.
  std::int64_t new_outputs(const DataSpec& spec, const std::optional<DataShape>& data,
                           Notes& notes) const {
    if (spec.loss == kContrastive) {
      if (saved_outputs_.value_or(own().head.outputs) == 0) return 0;
      fail("the loss contrastive tunes embeddings, but {} ends in a head for classes", name_);
    }
    if (saved_outputs_)
      return brings_head_ || saved_outputs_ != own().head.outputs ? *saved_outputs_ : 0;
    if (options_.classes > 0 || !data || !data->outputs) return options_.classes;
    const std::int64_t wanted = *data->outputs;
    const Names classes = spec.schema ? spec.schema->classes : Names();
    if (own_head_fits(wanted, classes)) {
      const bool is_assumed = !classes.empty() && classes != class_labels();
      notes.push_back(fmt::format(
          "the head of {} fits the labels, so it is kept{}", name_,
          is_assumed ? ", and its classes are taken to be " + io::listed(classes) : ""));
      return 0;
    }
    if (spec.loss == "cross_entropy" && wanted < 2) {
      fail(
          "a head needs at least two classes, which the labels do not name: give their number "
          "(--classes), or use --loss mse to predict amounts");
    }
    notes.push_back(
        fmt::format("{} {}, so it gets a new one with {} output{}", name_,
                    own().head.outputs > 0 ? "has a head for other labels" : "has no head", wanted,
                    wanted == 1 ? "" : "s"));
    return wanted;
  }

  std::optional<folders::Head> changed_head(const DataSpec& spec) const {
    if (outputs() == 0) return {};
    Names labels = spec.schema ? spec.schema->classes : Names();
    if (labels.empty() && new_outputs_ == 0) labels = own().head.labels;
    // The one output of a binary head is the score of its second class.
    if (outputs() == 1 && labels.size() == 2) labels.erase(labels.begin());
    while (!labels.empty() && std::ssize(labels) < outputs()) {
      labels.push_back(std::to_string(labels.size()));
    }
    const folders::Head head{outputs(), labels, spec.loss};
    return head == own().head ? std::nullopt : std::optional(head);
  }

  std::string name_;
  Options options_;
  folders::ModelFolder folder_;
  std::optional<std::int64_t> saved_outputs_;
  /// What holds only trained weights lacks the folder's own head, if that was frozen.
  bool brings_head_;
  /// How the data was read, if Oarlock wrote the folder.
  DataSpec stored_;
  std::int64_t new_outputs_ = 0;
};

}  // namespace

std::unique_ptr<Source> open_model_folder(const SourceRequest& request) {
  return io::is_folder(request.name) ? std::make_unique<FolderSource>(request) : nullptr;
}

}  // namespace oarlock::fine_tune
