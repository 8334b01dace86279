// Reads data by its plan, and checks it against the model.

#include <algorithm>

#include "base/error_context.h"
#include "base/ints.h"
#include "data/probabilities.h"
#include "data/unicode.h"
#include "fine_tune/fitted.h"
#include "fine_tune/inputs.h"
#include "fine_tune/language/read_tokens.h"
#include "fine_tune/reading_plan.h"
#include "fine_tune/state.h"

namespace oarlock::fine_tune {
namespace {

using io::DataKind;

/// How many classes the output has, as a batch of such labels sees it.
Dim classes_of(const Network& network, const Ints& labels, DType dtype) {
  const ProgramGuard guard(Program(), Program{});
  const Variable scores = network.trained->call(declare(network.body.inputs)).front();
  Shape shape(labels.begin(), labels.end());
  shape.front() = -1;
  const Variable label = data("@label", shape, dtype);
  return with_classes_last(scores, label, network.class_axis).scores.dim(-1);
}

/// With a tokenizer, a text file has records, as a table does: JSON lines, or CoNLL's sentences.
DataKind kind_of(const std::string& path, const DataSpec& spec) {
  const DataKind kind = io::data_kind(path);
  return kind == DataKind::text && spec.tokenizer ? DataKind::table : kind;
}

/// Asking the graph takes time, so this asks only what matters for such data.
ModelLimits limits_for(TunerState& tuner, DataKind kind, bool labelled) {
  ModelLimits limits{
      .is_open = !tuner.is_built() && !tuner.data_shape && tuner.options.weights.empty(),
      .loss_is_given = !tuner.options.loss.empty()};
  if (kind == DataKind::text || (kind == DataKind::table && tuner.spec.tokenizer)) {
    limits.longest = tuner.longest();
  }
  if (kind == DataKind::images && labelled && !tuner.info.waits_for_data && !tuner.spec.schema &&
      tuner.spec.loss == "cross_entropy") {
    limits.classes = fixed_size(classes_of(tuner.network(), {1}, int64)).value_or(0);
  }
  return limits;
}

void note_cut_texts(const io::Dataset& data, ReadingPlan& plan) {
  const auto* texts = dynamic_cast<const io::Texts*>(&data);
  if (texts == nullptr || texts->longest() != plan.options.text->max_length) return;
  plan.notes.push_back(fmt::format("longer texts are cut after {} tokens", texts->longest()));
}

void check_labels(TunerState& tuner, io::Data& data) {
  if (tuner.spec.loss != "cross_entropy") return;
  const Tensor labels = data.dataset->batch({0}).back();
  if (tagged_texts_in(*data.dataset) != nullptr &&
      results_of(*tuner.network().trained, tuner.model_inputs()).front().rank() != 3) {
    fail(
        "each word has a tag, but the model scores whole texts: leave out --pool, and for a folder "
        "--classes");
  }
  const Dim classes = classes_of(tuner.network(), labels.shape(), labels.dtype());
  if (!classes.is_known()) return;
  if (classes == 1) {
    fail(
        "the model gives one number, so it has no classes to choose from: use --loss mse to "
        "predict amounts, --loss bce for two classes, or a new head (--classes)");
  }
  if (data.classes > classes.value()) {
    fail("the labels have {0} classes, but the model has {1}: give it a new head (--classes {0})",
         data.classes, classes.value());
  }
  const std::vector<std::string>& names = data.schema.classes;
  if (names.empty() || tuner.spec.schema || names == tuner.info.class_labels) return;
  if (tuner.options.classes == 0 || std::ssize(names) < classes.value()) {
    data.notes.push_back(fmt::format("the first {} of the model's {} classes are taken to be {}",
                                     names.size(), classes.value(), io::listed(names)));
  }
}

/// Gives the data the shapes and dtypes of the inputs, or refuses it.
void fit_to_inputs(const std::vector<InputSpec>& inputs, DataKind kind, bool labelled,
                   io::Data& data) {
  const std::size_t arrays = data.dataset->sample(0).size() - (labelled ? 1 : 0);
  if (arrays != inputs.size()) {
    fail("the model takes {}, but there are {} inputs", io::listed(names_of(inputs)), arrays);
  }
  const bool images = kind != DataKind::table && !data.schema.image_shape.empty();
  data.dataset = fitted_to(inputs, data.dataset, images ? &data.schema : nullptr);
  if (data.augmented) data.augmented = fitted_to(inputs, data.augmented, &data.schema);
  if (const auto fixed = batch_size_of(inputs);
      fixed && *fixed > 0 && data.dataset->size() % *fixed != 0) {
    fail("the model takes only batches of {}, which {} samples do not fill", *fixed,
         data.dataset->size());
  }
  data.dataset->batch({0});  // refuses samples that do not fit
}

/// What a network must be to suit this data, and that which was open before.
DataShape shape_with(const std::string& path, const io::Data& data, bool labelled,
                     const TunerState& tuner) {
  const io::Fields sample = data.dataset->sample(0);
  DataShape shape = tuner.data_shape.value_or(DataShape{sample[0].shape(), sample[0].dtype()});
  if (!tuner.info.inputs && sample.size() != (labelled ? 2 : 1)) {
    fail("{} takes one input, but {} has {} arrays", tuner.info.name, path, sample.size());
  }
  if (!tuner.info.inputs && !tuner.info.predicts_bytes && shape.sample != sample[0].shape()) {
    fail("the training samples are {}, but those to evaluate on are {}", to_string(shape.sample),
         to_string(sample[0].shape()));
  }
  if (labelled) {
    const bool has_classes = tuner.spec.loss == "cross_entropy";
    shape.outputs =
        std::max(shape.outputs.value_or(0), has_classes ? data.classes : sample.back().size());
  }
  return shape;
}

/// Nothing changes until the data has been accepted.
void remember(TunerState& tuner, io::Data& data, bool labelled) {
  io::Schema schema = data.schema;
  if (labelled && !tuner.spec.resolved) {
    const bool names_classes = !tuner.spec.schema && tuner.options.classes == 0;
    tuner.spec = resolved(tuner.spec, schema);
    tuner.spec.tags_words = tagged_texts_in(*data.dataset) != nullptr;
    if (names_classes) tuner.source->kept_metadata(tuner.spec, data.notes);
  }
  schema.classes.clear();
  schema.label.clear();
  const auto same = [&](const io::Schema& other) { return other.to_text() == schema.to_text(); };
  if (std::ranges::none_of(tuner.open_schemas, same)) tuner.open_schemas.push_back(schema);
}

}  // namespace

io::Data Tuner::open_data(const std::string& path, io::DataOptions options) const {
  TunerState& tuner = *state_;
  if (const folders::DecoderFolder* folder = tuner.source->decoder_folder())
    return read_tokens(path, options, *folder, tuner.spec.max_length);
  const DataKind kind = kind_of(path, tuner.spec);
  const bool labelled = options.labels != io::Labels::none;
  const ModelLimits limits = with_context(path, [&] { return limits_for(tuner, kind, labelled); });
  DataSpec spec = tuner.spec;
  if (kind == DataKind::images && !spec.defaults) spec.defaults = tuner.info.image_file_defaults;
  ReadingPlan plan = plan_reading(path, kind, options, tuner.info, limits, spec);

  io::Data data = io::open_data(path, plan.options, plan.needs);
  if (plan.options.text) note_cut_texts(*data.dataset, plan);
  for (const std::string& note : plan.notes) data.notes.push_back(path + ": " + note);
  if (plan.needs.infers_task) tuner.spec.loss = loss_for(data.label_kind);
  if (plan.by_column) data.dataset = split_into_columns(data.dataset);
  with_context(path, [&] {
    if (tuner.info.inputs || tuner.is_built()) {
      fit_to_inputs(labelled ? inputs() : tuner.model_inputs(), kind, labelled, data);
    }
    if (labelled && tuner.is_built()) check_labels(tuner, data);
  });
  if (!tuner.is_built()) tuner.data_shape = shape_with(path, data, labelled, tuner);
  remember(tuner, data, labelled);
  return data;
}

io::DatasetPtr Tuner::texts(const std::vector<std::vector<std::string>>& columns,
                            const Tensor& labels) const {
  if (!state_->pair_inputs.empty() && (labels.defined() || columns.size() > 1)) {
    fail("the loss contrastive reads its pairs from a file: open that as data");
  }
  if (labels.defined()) io::expect_probabilities(labels, labels_for(loss()));
  const auto longest = state_->spec.tokenizer ? state_->longest() : std::nullopt;
  const std::vector<InputSpec>& inputs = state_->model_inputs();
  const io::TextOptions options = text_options(inputs, state_->spec, longest);
  return fitted_to(inputs, std::make_shared<io::Texts>(columns, labels, options));
}

}  // namespace oarlock::fine_tune
