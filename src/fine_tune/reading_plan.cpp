#include "fine_tune/reading_plan.h"

#include <algorithm>

#include "base/error.h"
#include "data/scaling.h"
#include "data/unicode.h"
#include "fine_tune/contrastive.h"
#include "fine_tune/inputs.h"
#include "fine_tune/table_network.h"
#include "oarlock/io/npy.h"

namespace oarlock::fine_tune {
namespace {

using io::DataKind;

/// Later data may be of another kind than the training data, and is opened with the same options.
void expect_effect(const std::string& path, DataKind kind, const io::DataOptions& options,
                   const DataSpec& spec) {
  if (spec.resolved || !options.standardize) return;
  if (options.scaling) fail("a table is either standardised or given a mean and std, not both");
  if (kind != DataKind::table || spec.tokenizer) {
    fail("only a table of numbers can be standardised, and {} is none", path);
  }
  if (spec.schema && io::is_identity(spec.schema->scaling) && !encodes_table(spec.schema)) {
    fail(
        "the model was trained on numbers as they are, so {} cannot be standardised: leave out "
        "--standardize, or give it a new head (--classes)",
        path);
  }
}

void expect_accepted(const std::string& path, DataKind kind, const io::DataOptions& options,
                     const ModelInfo& model) {
  if (const auto wanted = model.refused_data.find(kind); wanted != model.refused_data.end()) {
    fail("{} needs {}, which {} is not", model.name, wanted->second, path);
  }
  if (model.predicts_bytes && options.scaling) {
    throw UsageError(fmt::format("--mean and --std scale numbers, but {} reads text", model.name));
  }
}

void fill_in_defaults(const io::Schema& defaults, DataKind kind, io::DataOptions& options) {
  if (kind == DataKind::table && options.inputs.empty() && !options.text) {
    options.inputs = defaults.columns;
  }
  if (!options.scaling && !options.standardize && !io::is_identity(defaults.scaling)) {
    options.scaling = defaults.scaling;
  }
  if (options.image_shape.empty()) options.image_shape = defaults.image_shape;
  if (!options.channels_last && !defaults.image_shape.empty()) {
    options.channels_last = defaults.channels_last;
  }
}

/// The defaults that no option stands for.
void add_default_needs(const ModelInfo& model, const io::Schema& defaults, DataKind kind,
                       ReadingPlan& plan) {
  plan.needs.image_fit = defaults.image_fit;
  if (!model.fits_head) return;
  plan.needs.usual_texts = defaults.columns;
  plan.needs.usual_label = defaults.label;
  if (kind == DataKind::arrays && !plan.options.scaling && !io::is_identity(defaults.scaling)) {
    plan.notes.emplace_back(
        "the model's own mean and std are applied, so floats must be pixels from 0 to 1");
  }
}

/// What the training data settled overrides the options, but for the names of columns.
void follow_spec(const DataSpec& spec, DataKind kind, io::DataOptions& options) {
  if (!spec.schema) {
    if (spec.defaults) fill_in_defaults(*spec.defaults, kind, options);
    return;
  }
  const io::Normalization& trained = spec.schema->scaling;
  // Only the user knows how the training arrays were scaled, and so how to scale image files.
  const bool has_files = kind == DataKind::images || kind == DataKind::idx;
  if (has_files && options.scaling && io::is_identity(trained) &&
      spec.schema->pixel_range == io::PixelRange::other) {
    options.schema = spec.schema;
    options.schema->scaling = *options.scaling;
    options.schema->pixel_range = io::PixelRange::unit;
    return;
  }
  if (options.scaling &&
      (options.scaling->mean != trained.mean || options.scaling->std != trained.std)) {
    fail("the model was trained with another scaling, which it carries; drop the mean and std");
  }
  options.schema = spec.schema;
  if (kind == DataKind::table && !options.inputs.empty()) options.schema->columns = options.inputs;
}

/// Whether labels are numbered by the model's own names: of its classes, or of its several labels.
bool has_named_outputs(const ModelInfo& model, DataKind kind, const DataSpec& spec) {
  if (spec.loss != "bce") return spec.loss == "cross_entropy";
  return kind == DataKind::table && model.data.loss == "bce" && model.class_labels.size() > 1;
}

/// Lets the first labelled table decide what the model leaves open.
void follow_table(const ModelInfo& model, const ModelLimits& limits, const DataSpec& spec,
                  ReadingPlan& plan) {
  io::DataOptions& options = plan.options;
  options.standardize |= model.standardizes;
  if (options.schema) return;
  // A graph that prepares its columns goes on doing so under a new head.
  if (encodes_table(spec.defaults)) plan.needs.column_formats = spec.defaults->table->columns;
  if (!limits.is_open || options.labels == io::Labels::none) return;
  plan.needs.encodes_columns = model.standardizes && !options.scaling;
  plan.needs.infers_task = (model.standardizes || model.infers_task) && !limits.loss_is_given;
}

/// What is known, without a schema, about the pixels that the model wants.
void add_pixel_needs(const ModelInfo& model, const DataSpec& spec, const io::DataOptions& asked,
                     ReadingPlan& plan) {
  if (plan.options.schema) return;
  if (spec.defaults) {
    // The model's own resizing stays. Its range of pixels stays unless the user scales them anew.
    if (!spec.defaults->image_shape.empty()) plan.options.crop_images = false;
    if (!asked.scaling) {
      // A model folder's settings are always for pixels from 0 to 1.
      const bool is_folders =
          model.fits_head && spec.defaults->pixel_range == io::PixelRange::unknown;
      plan.needs.pixel_range = is_folders ? io::PixelRange::unit : spec.defaults->pixel_range;
    }
    if (spec.defaults->white_level > 0) plan.needs.white_level = spec.defaults->white_level;
  }
  if (model.resumed_schema) plan.needs.white_level = model.resumed_schema->white_level;
  const bool is_told = plan.options.scaling || spec.defaults || model.resumed_schema;
  plan.needs.asks_for_scaling =
      !is_told && model.inputs && is_floating(model.inputs->front().dtype);
}

/// Finds the labels of an .npz that does not call them `label`. Refuses one whose arrays cannot be
/// matched with the inputs.
void match_arrays(const std::string& path, const std::vector<InputSpec>& inputs,
                  const DataSpec& spec, io::DataOptions& options, Notes& notes) {
  const std::vector<std::string> arrays = io::npz_names(path);
  const auto has = [&](const std::string& name) { return std::ranges::count(arrays, name) > 0; };
  if (options.inputs.empty()) {
    const std::optional<io::Schema>& before = spec.schema ? spec.schema : spec.defaults;
    const bool remembered = before && before->arrays.size() == inputs.size() &&
                            std::ranges::all_of(before->arrays, has);
    options.inputs = remembered ? before->arrays : names_of(inputs);
  }
  if (spec.schema) {
    for (const std::string& known : {spec.schema->label_array, spec.schema->label}) {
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

/// As a model of a data frame does: an input for each column, under the column's name.
bool takes_columns(const std::vector<InputSpec>& inputs) {
  const auto is_column = [](const InputSpec& input) {
    return input.shape.size() == 2 && input.shape[1] == 1;
  };
  return inputs.size() > 1 && std::ranges::all_of(inputs, is_column);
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

/// float32 would round the numbers for a float64 input, and large ids.
DType precision_for(const std::vector<InputSpec>& inputs) {
  const auto is_wide = [](DType dtype) {
    return dtype == float64 || dtype == int32 || dtype == int64;
  };
  return std::ranges::any_of(inputs, is_wide, &InputSpec::dtype) ? float64 : float32;
}

/// [C, H, W] as far as the input fixes it, with -1 for the rest. Empty if it takes no image.
Ints image_shape_of(Shape shape) {
  if (shape.size() != 4) return {};
  if (has_channels_last(shape)) std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  Ints sizes;
  for (std::size_t i = 1; i < shape.size(); ++i) sizes.push_back(fixed_size(shape[i]).value_or(-1));
  return sizes;
}

/// uint8 arrays are pixels for a float input that takes images, or that would flatten them.
std::optional<io::ImageArrays> image_arrays_for(const InputSpec& input) {
  const std::size_t rank = input.shape.size();
  if (!is_floating(input.dtype) || (rank != 2 && rank != 4)) return {};
  return io::ImageArrays{.least_rank = rank == 2 ? 3U : 1U, .only_uint8 = true};
}

/// Adds what the names, shapes and dtypes of the model's inputs say.
void follow_inputs(const std::string& path, DataKind kind, const std::vector<InputSpec>& inputs,
                   const DataSpec& spec, ReadingPlan& plan) {
  io::DataOptions& options = plan.options;
  const Shape& first = inputs.front().shape;
  options.precision = precision_for(inputs);
  plan.needs.image_shape = image_shape_of(first);
  if (!plan.needs.image_arrays) plan.needs.image_arrays = image_arrays_for(inputs.front());
  if (!options.channels_last && kind != DataKind::arrays && has_channels_last(first)) {
    options.channels_last = true;
  }
  plan.by_column = kind == DataKind::table && !options.text && takes_columns(inputs);
  if (plan.by_column) {
    if (options.inputs.empty()) options.inputs = names_of(inputs);
    if (options.schema && options.schema->columns.empty()) options.schema->columns = options.inputs;
  }
  if (kind == DataKind::arrays) {
    if (path.ends_with(".npz")) match_arrays(path, inputs, spec, options, plan.notes);
    if (options.inputs.empty()) options.inputs = names_of(inputs);
    options.as_images |= options.scaling && first.size() > 2;
  }
  for (const InputSpec& input : inputs) {
    if (!options.text || field_of(input.name) != io::TokenField::attention_mask ||
        !mentions(input.name, "pad"))
      continue;
    plan.notes.push_back(
        fmt::format("'{}' gets 1 at tokens and 0 at padding, as in Keras. If the model wants the "
                    "opposite, name that input key_padding_mask",
                    input.name));
  }
  if (kind == DataKind::text && !options.text) {
    options.text_length = fixed_size(first[1]).value_or(options.text_length);
  }
}

}  // namespace

io::TextOptions text_options(const std::vector<InputSpec>& inputs, const DataSpec& spec,
                             std::optional<std::int64_t> longest) {
  if (!spec.tokenizer) fail("text needs a tokenizer");
  io::TextOptions text{
      .tokenizer = *spec.tokenizer, .fields = {}, .padding_side = spec.padding_side};
  text.max_length = spec.max_length.value_or(text.tokenizer.max_length());
  for (const InputSpec& input : inputs) {
    text.fields.push_back(field_of(input.name));
    if (input.shape.size() != 2) text.fields.push_back(io::TokenField::input_ids);
  }
  if (std::ranges::count(text.fields, io::TokenField::input_ids) != 1) {
    fail(
        "a tokenizer gives ids, a mask, token types and positions, each [N, T], but the model "
        "takes {}",
        io::listed(names_of(inputs)));
  }
  if (const auto length = fixed_size(inputs.front().shape[1])) {
    if (spec.max_length.value_or(*length) != *length) {
      fail("the model takes exactly {} tokens, not {}", *length, *spec.max_length);
    }
    text.max_length = length;
    text.fixed_length = true;
  } else if (longest && (text.max_length == 0 || text.max_length > longest)) {
    text.max_length = longest;
  }
  return text;
}

ReadingPlan plan_reading(const std::string& path, DataKind kind, const io::DataOptions& asked,
                         const ModelInfo& model, const ModelLimits& limits, const DataSpec& spec) {
  expect_accepted(path, kind, asked, model);
  expect_effect(path, kind, asked, spec);
  ReadingPlan plan{.options = asked, .needs = {.image_arrays = model.image_arrays}};
  io::DataOptions& options = plan.options;
  const bool labelled = asked.labels != io::Labels::none;
  if (labelled) options.labels = labels_for(spec.loss);
  if (labelled && has_named_outputs(model, kind, spec) && !spec.schema && !asked.schema) {
    plan.needs.class_labels = model.class_labels;
    plan.needs.takes_other_classes = model.waits_for_data;
    plan.needs.class_count = limits.classes;
  }
  if (model.inputs) {
    if (spec.tokenizer && kind != DataKind::arrays) {
      options.text = text_options(*model.inputs, spec, limits.longest);
    }
    expect_kind(path, kind, *model.inputs, options.text.has_value());
  }
  if (spec.defaults && !spec.schema) add_default_needs(model, *spec.defaults, kind, plan);
  plan.needs.tags_words = spec.tags_words;
  plan.needs.pairs = labelled && spec.loss == kContrastive;
  if (plan.needs.pairs && !options.text) {
    fail("the loss contrastive takes a table of texts, and a model with a tokenizer");
  }
  if (!labelled && spec.loss == kContrastive && asked.inputs.size() > 1)
    fail("the model embeds one text at a time, so name one column with --columns");
  follow_spec(spec, kind, options);
  if (kind == DataKind::table) follow_table(model, limits, spec, plan);
  add_pixel_needs(model, spec, asked, plan);
  options.text_length = std::min(options.text_length, limits.longest.value_or(options.text_length));
  if (model.inputs) follow_inputs(path, kind, *model.inputs, spec, plan);
  return plan;
}

}  // namespace oarlock::fine_tune
