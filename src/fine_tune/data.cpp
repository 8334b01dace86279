// Opens data as a model and its schema need it.

#include <algorithm>
#include <utility>

#include "base/error_context.h"
#include "data/class_numbers.h"
#include "data/probabilities.h"
#include "data/unicode.h"
#include "fine_tune/fitted.h"
#include "fine_tune/inputs.h"
#include "fine_tune/metadata.h"
#include "fine_tune/state.h"
#include "oarlock/io/npy.h"

namespace oarlock::fine_tune {
namespace {

using io::DataKind;

io::TextOptions text_options(const TunerState& tuner) {
  if (!tuner.options.tokenizer) fail("text needs a tokenizer");
  io::TextOptions text{.tokenizer = *tuner.options.tokenizer, .fields = {}};
  text.max_length = tuner.options.max_length.value_or(text.tokenizer.max_length());
  const std::vector<InputSpec>& inputs = tuner.original.inputs();
  for (const InputSpec& input : inputs) {
    text.fields.push_back(field_of(input.name));
    if (input.shape.size() != 2) text.fields.push_back(io::TokenField::input_ids);
  }
  if (std::ranges::count(text.fields, io::TokenField::input_ids) != 1) {
    fail(
        "a tokenizer gives ids, an attention mask and token types, each [N, T], but the model "
        "takes {}",
        io::listed(names_of(inputs)));
  }
  if (const auto length = fixed_size(inputs.front().shape[1])) {
    if (tuner.options.max_length.value_or(*length) != *length) {
      fail("the model takes exactly {} tokens, not {}", *length, *tuner.options.max_length);
    }
    text.max_length = length;
    text.fixed_length = true;
  }
  return text;
}

/// True if the texts must be read again, by the options as they are now.
bool shorten_for_model(const Tuner& tuner, const io::Dataset& texts, io::TextOptions& options,
                       std::vector<std::string>& notes) {
  const std::int64_t longest = dynamic_cast<const io::Texts&>(texts).longest();
  const std::int64_t usable = options.fixed_length ? longest : tuner.usable_length(longest);
  if (usable < longest) options.max_length = usable;
  if (usable == options.max_length) {
    notes.push_back(fmt::format("longer texts are cut after {} tokens", usable));
  }
  return usable < longest;
}

/// [C, H, W] as far as the input fixes it, and `found` for the rest.
Ints image_shape_for(const InputSpec& input, Ints found) {
  Shape shape = input.shape;
  if (shape.size() != 4) return found;
  if (has_channels_last(shape)) std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  for (std::size_t i = 0; i < 3; ++i) found[i] = fixed_size(shape[i + 1]).value_or(found[i]);
  return found;
}

/// What the training data settled overrides the options, but for the names of columns.
void apply_schema(const TunerState& tuner, DataKind kind, io::DataOptions& options) {
  if (const auto& before = tuner.inherited; before && !tuner.schema) {
    if (kind == DataKind::table && options.inputs.empty() && !options.text) {
      options.inputs = before->columns;
    }
    if (!options.scaling && !options.standardize && !same_scaling(before->scaling, {})) {
      options.scaling = before->scaling;
    }
    if (options.image_shape.empty()) options.image_shape = before->image_shape;
    if (!options.channels_last && !before->image_shape.empty()) {
      options.channels_last = before->channels_last;
    }
  }
  if (!options.channels_last && kind != DataKind::arrays &&
      has_channels_last(tuner.original.inputs().front().shape)) {
    options.channels_last = true;
  }
  if (!tuner.schema) return;
  if (options.scaling && !same_scaling(*options.scaling, tuner.schema->scaling)) {
    fail("the model was trained with another scaling, which it carries; drop the mean and std");
  }
  options.schema = tuner.schema;
  if (kind == DataKind::table && !options.inputs.empty()) options.schema->columns = options.inputs;
}

/// Finds the labels of an .npz that does not call them `label`. Refuses one whose arrays cannot be
/// matched with the inputs.
void match_arrays(const std::string& path, const TunerState& tuner, io::DataOptions& options,
                  std::vector<std::string>& notes) {
  const std::vector<InputSpec>& inputs = tuner.original.inputs();
  const std::vector<std::string> arrays = io::npz_names(path);
  const auto has = [&](const std::string& name) { return std::ranges::count(arrays, name) > 0; };
  if (options.inputs.empty()) {
    const std::optional<io::Schema>& before = tuner.schema ? tuner.schema : tuner.inherited;
    const bool remembered = before && before->arrays.size() == inputs.size() &&
                            std::ranges::all_of(before->arrays, has);
    options.inputs = remembered ? before->arrays : names_of(inputs);
  }
  if (tuner.schema) {
    for (const std::string& known : {tuner.schema->label_array, tuner.schema->label}) {
      if (options.label.empty() && has(known)) options.label = known;
    }
  }
  const bool labelled = options.labels != io::Labels::none;
  const bool has_label = has(options.label.empty() ? "label" : options.label);
  if (!std::ranges::all_of(options.inputs, has)) {
    const bool lone_input = options.inputs.size() == 1 && arrays.size() == (has_label ? 2U : 1U);
    if (lone_input) return;
    fail("{} has the arrays {}, but the inputs are {}: name the arrays of the inputs (--columns){}",
         path, io::listed(arrays), io::listed(options.inputs),
         labelled && !has_label ? " and of the labels (--label)" : "");
  }
  if (!labelled || has_label || !options.label.empty()) return;
  std::vector<std::string> others = arrays;
  for (const std::string& input : options.inputs) std::erase(others, input);
  if (others.size() != 1) return;
  options.label = others.front();
  notes.push_back(fmt::format("the labels are the array {}", io::listed(others)));
}

void set_up_arrays(const std::string& path, const TunerState& tuner, io::DataOptions& options,
                   std::vector<std::string>& notes) {
  const std::vector<InputSpec>& inputs = tuner.original.inputs();
  if (path.ends_with(".npz")) match_arrays(path, tuner, options, notes);
  if (options.inputs.empty()) options.inputs = names_of(inputs);
  options.as_images |= options.scaling && inputs.front().shape.size() > 2;
}

/// As a model of a data frame does: an input for each column, under the column's name.
bool takes_columns(const std::vector<InputSpec>& inputs) {
  const auto is_column = [](const InputSpec& input) {
    return input.shape.size() == 2 && input.shape[1] == 1;
  };
  return inputs.size() > 1 && std::ranges::all_of(inputs, is_column);
}

void set_up_columns(const std::vector<InputSpec>& inputs, io::DataOptions& options) {
  if (options.inputs.empty()) options.inputs = names_of(inputs);
  if (options.schema && options.schema->columns.empty()) options.schema->columns = options.inputs;
}

void expect_kind(const std::string& path, DataKind kind, const std::vector<InputSpec>& inputs,
                 bool tokenized) {
  if (inputs.empty()) fail("the model has no inputs");
  const bool takes_ids = inputs[0].shape.size() == 2 && is_integer(inputs[0].dtype);
  const bool takes_text = takes_ids && (inputs.size() > 1 || !fixed_size(inputs[0].shape[1]));
  if (kind == DataKind::arrays || tokenized) return;
  if (kind == DataKind::table && takes_columns(inputs)) return;
  if (kind == DataKind::table && takes_text) {
    fail("the model takes token ids, so {} needs its tokenizer (--tokenizer tokenizer.json)", path);
  }
  if (inputs.size() > 1) {
    fail("the model takes {}, so it needs an .npz with those arrays, which {} is not",
         io::listed(names_of(inputs)), path);
  }
  if (kind == DataKind::text && !takes_ids) {
    fail("{} is no folder of IDX files or images, no .npz, and no .csv or .tsv table", path);
  }
}

/// Refuses the options that can have no effect. Later data may be of another kind than the first,
/// and is opened with the same options.
void expect_effect(const std::string& path, DataKind kind, const io::DataOptions& options,
                   const TunerState& tuner) {
  if (tuner.has_read_data) return;
  if (kind != DataKind::table && (options.delimiter || options.decimal || options.header)) {
    fail("a delimiter, a decimal mark and a header are for tables, and {} is none", path);
  }
  if (!options.standardize) return;
  if (options.scaling) fail("a table is either standardised or given a mean and std, not both");
  if (kind != DataKind::table || tuner.options.tokenizer) {
    fail("only a table of numbers can be standardised, and {} is none", path);
  }
  if (tuner.schema && same_scaling(tuner.schema->scaling, {})) {
    fail(
        "the model was trained on numbers as they are, so {} cannot be standardised: leave out "
        "--standardize, or give it a new head (--classes)",
        path);
  }
}

/// float32 would round the numbers for a float64 input, and large ids.
DType precision_for(const std::vector<InputSpec>& inputs) {
  const auto is_wide = [](DType dtype) {
    return dtype == float64 || dtype == int32 || dtype == int64;
  };
  return std::ranges::any_of(inputs, is_wide, &InputSpec::dtype) ? float64 : float32;
}

/// Some things show only once the data is open. True if it must be opened again.
bool adjust(const Tuner& tuner, DataKind kind, const io::Data& data, io::DataOptions& options,
            std::vector<std::string>& notes) {
  const InputSpec& input = tuner.inputs().front();
  if (options.text) return shorten_for_model(tuner, *data.dataset, *options.text, notes);
  if (kind == DataKind::images && !(options.schema && !options.schema->image_shape.empty())) {
    options.image_shape = image_shape_for(input, data.schema.image_shape);
    return options.image_shape != data.schema.image_shape;
  }
  if (kind != DataKind::arrays || !data.schema.image_shape.empty()) return false;
  const Tensor first = data.dataset->sample(0)[0];
  const bool flattened = input.shape.size() == 2 && first.shape().size() > 1;
  options.as_images =
      (input.shape.size() == 4 || flattened) && first.dtype() == uint8 && is_floating(input.dtype);
  if (options.as_images) notes.emplace_back("the uint8 pixels are divided by 255");
  return options.as_images;
}

/// How many classes the output has, as the last field of the data sees it.
Dim classes_of(const TunerState& tuner, const io::Data& data) {
  const Tensor labels = data.dataset->batch({0}).back();
  const ProgramGuard guard(Program(), Program{});
  const Variable scores = tuner.ending.trained->call(declare(tuner.original.inputs())).front();
  Shape shape(labels.shape().begin(), labels.shape().end());
  shape.front() = -1;
  const Variable label = oarlock::data("@label", shape, labels.dtype());
  return with_classes_last(scores, label, tuner.ending.class_axis).scores.dim(-1);
}

/// Folders such as `1` and `2` mean those classes of a model that has them, as labels would.
bool folders_number_classes(const TunerState& tuner, const io::Data& data) {
  const Ints numbers = io::displaced_numbers(data.schema.classes);
  if (numbers.empty() || tuner.options.loss != "cross_entropy") return false;
  const auto [least, most] = std::ranges::minmax(numbers);
  return least >= 0 && most < fixed_size(classes_of(tuner, data)).value_or(0);
}

/// Whether the data's labels are of the kind that the file stores for its classes. Beside stored
/// names, numbers are positions.
bool has_stored_labels(const TunerState& tuner, const io::Data& data) {
  if (tuner.class_labels.empty() || tuner.options.loss != "cross_entropy") return false;
  return !data.schema.classes.empty() || !io::displaced_numbers(tuner.class_labels).empty();
}

/// The data's schema with the model's own classes, if its labels must be read again by those.
std::optional<io::Schema> in_model_classes(const TunerState& tuner, DataKind kind,
                                           const io::Data& data) {
  io::Schema schema = data.schema;
  if (has_stored_labels(tuner, data)) {
    schema.classes = tuner.class_labels;
  } else if (kind == DataKind::images && folders_number_classes(tuner, data)) {
    schema.classes.clear();
  } else {
    return {};
  }
  return schema;
}

/// A checkpoint that is loaded later must agree with the data that is open.
void remember_reading(TunerState& tuner, io::Schema schema, bool labelled) {
  tuner.has_read_data = true;
  if (labelled && !std::exchange(tuner.has_read_labels, true)) {
    if (!tuner.schema) tuner.schema = schema;
    tuner.schema->take_names_of(schema);
  }
  if (tuner.schema) return;
  schema.classes.clear();
  schema.label.clear();
  const auto same = [&](const io::Schema& other) { return other.to_text() == schema.to_text(); };
  if (std::ranges::none_of(tuner.unlabelled, same)) tuner.unlabelled.push_back(schema);
}

void check_labels(const TunerState& tuner, io::Data& data) {
  if (tuner.options.loss != "cross_entropy") return;
  const Dim classes = classes_of(tuner, data);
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
  if (names.empty() || tuner.schema || names == tuner.class_labels) return;
  if (tuner.options.classes == 0 || std::ssize(names) < classes.value()) {
    data.notes.push_back(fmt::format("the first {} of the model's {} classes are taken to be {}",
                                     names.size(), classes.value(), io::listed(names)));
  }
}

/// Gives the data the shapes and dtypes of the inputs, or refuses it.
void fit_to_inputs(const Tuner& tuner, DataKind kind, bool labelled, io::Data& data) {
  const std::vector<InputSpec>& inputs = tuner.inputs();
  const std::size_t arrays = data.dataset->sample(0).size() - (labelled ? 1 : 0);
  if (arrays != inputs.size()) {
    fail("the model takes {}, but there are {} inputs", io::listed(names_of(inputs)), arrays);
  }
  const bool images = kind != DataKind::table && !data.schema.image_shape.empty();
  data.dataset = fitted_to(inputs, data.dataset, images ? &data.schema : nullptr);
  if (const auto fixed = tuner.fixed_batch_size();
      fixed && *fixed > 0 && data.dataset->size() % *fixed != 0) {
    fail("the model takes only batches of {}, which {} samples do not fill", *fixed,
         data.dataset->size());
  }
  data.dataset->batch({0});  // refuses samples that do not fit
}

}  // namespace

std::optional<std::int64_t> Tuner::fixed_batch_size() const {
  if (inputs().empty() || inputs().front().shape.empty()) return std::nullopt;
  return fixed_size(inputs().front().shape.front());
}

io::Data Tuner::open_data(const std::string& path, io::DataOptions options) const {
  const DataKind kind = io::data_kind(path);
  const bool labelled = options.labels != io::Labels::none;
  if (labelled) options.labels = labels_for(loss());
  expect_effect(path, kind, options, *state_);
  options.precision = precision_for(inputs());
  if (state_->options.tokenizer && kind != DataKind::arrays) options.text = text_options(*state_);
  expect_kind(path, kind, inputs(), options.text.has_value());
  apply_schema(*state_, kind, options);
  const bool by_column = kind == DataKind::table && !options.text && takes_columns(inputs());
  if (by_column) set_up_columns(inputs(), options);
  std::vector<std::string> notes;
  if (kind == DataKind::arrays) set_up_arrays(path, *state_, options, notes);
  if (kind == DataKind::text && !options.text) {
    const auto fixed = fixed_size(inputs()[0].shape[1]);
    options.text_length = fixed ? *fixed : usable_length(options.text_length);
  }

  io::Data data = io::open_data(path, options);
  if (adjust(*this, kind, data, options, notes)) data = io::open_data(path, options);
  if (labelled && !options.schema) {
    options.schema = with_context(path, [&] { return in_model_classes(*state_, kind, data); });
    if (options.schema) data = io::open_data(path, options);
  }
  for (const std::string& note : notes) data.notes.push_back(path + ": " + note);
  if (by_column) data.dataset = split_into_columns(data.dataset);
  with_context(path, [&] {
    fit_to_inputs(*this, kind, labelled, data);
    if (labelled) check_labels(*state_, data);
  });
  const bool names_classes = labelled && !state_->schema && state_->options.classes == 0;
  remember_reading(*state_, data.schema, labelled);
  if (names_classes) note_outdated_metadata(*state_, data.notes);
  return data;
}

io::DatasetPtr Tuner::texts(const std::vector<std::vector<std::string>>& columns,
                            const Tensor& labels) const {
  if (labels.defined()) io::expect_probabilities(labels, labels_for(loss()));
  io::TextOptions options = text_options(*state_);
  auto texts = std::make_shared<io::Texts>(columns, labels, options);
  std::vector<std::string> notes;
  if (shorten_for_model(*this, *texts, options, notes)) {
    texts = std::make_shared<io::Texts>(columns, labels, options);
  }
  return fitted_to(inputs(), texts);
}

}  // namespace oarlock::fine_tune
