// Fits data to a model's inputs, and joins its outputs.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/ints.h"
#include "data/batching.h"
#include "data/unicode.h"
#include "fine_tune/state.h"
#include "oarlock/io/npy.h"

namespace oarlock::fine_tune {
namespace {

using io::DataKind;

/// What most text models take. A longer trial costs much, so it comes only after this one.
constexpr std::int64_t kUsualLength = 512;

std::vector<std::string> names_of(const std::vector<InputSpec>& inputs) {
  std::vector<std::string> names;
  for (const InputSpec& input : inputs) names.push_back(input.name);
  return names;
}

bool has_channels_last(const Shape& shape) {
  const auto is_channels = [](const Dim& size) { return size == 1 || size == 3; };
  return shape.size() == 4 && is_channels(shape[3]) && !is_channels(shape[1]);
}

Tensor to_channels_last(const Tensor& images) {
  const Ints& shape = images.shape();
  Tensor result = Tensor::uninitialized({shape[0], shape[2], shape[3], shape[1]}, float32);
  const std::int64_t pixels = shape[2] * shape[3];
  const auto in = images.span<const float>();
  const auto out = result.span<float>();
  for (std::int64_t i = 0; i < images.size(); ++i) {
    const std::int64_t plane = i / pixels;
    out[(plane / shape[1] * pixels + i % pixels) * shape[1] + plane % shape[1]] = in[i];
  }
  return result;
}

/// For a model that takes the pixels as they are stored, and scales them itself.
Tensor to_bytes(const Tensor& images) {
  Tensor result = Tensor::uninitialized(images.shape(), uint8);
  std::ranges::transform(images.span<const float>(), result.span<std::uint8_t>().begin(),
                         [](float x) {
                           if (!(x >= 0 && x <= 1.001F))
                             fail("the model takes uint8 pixels, so they cannot be scaled");
                           return static_cast<std::uint8_t>(std::lround(x * 255));
                         });
  return result;
}

/// Images may be flat for the model, and a lone channel may have no axis.
Tensor fitted(Tensor field, const InputSpec& input) {
  const Ints given = field.shape();
  const auto rank = std::ssize(input.shape);
  if (rank == 2 && given.size() == 4) {
    field = field.reshaped({given[0], given[1] * given[2] * given[3]});
  } else if (rank == std::ssize(given) + 1 && (input.shape[1] == 1 || input.shape.back() == 1)) {
    Ints shape = given;
    shape.insert(input.shape[1] == 1 ? shape.begin() + 1 : shape.end(), 1);
    field = field.reshaped(shape);
  } else if (rank > 0 && rank == std::ssize(given) - 1 && given[1] == 1) {
    Ints shape = given;
    shape.erase(shape.begin() + 1);
    field = field.reshaped(shape);
  }
  bool fits = rank == std::ssize(field.shape());
  for (std::int64_t axis = 1; fits && axis < rank; ++axis) {
    const Dim& size = input.shape[axis];
    fits = !size.is_known() || size == -1 || size == field.shape()[axis];
  }
  if (!fits) {
    fail("the input '{}' is {}, but a sample is {}", input.name, to_string(input.shape),
         to_string(Ints(given.begin() + 1, given.end())));
  }
  try {
    return field.dtype() == input.dtype ? field : field.converted(input.dtype);
  } catch (const Error& error) {
    fail("the input '{}': {}", input.name, error.what());
  }
}

/// Another data set, in the shapes and dtypes of a model's inputs.
class Fitted : public io::Dataset {
 public:
  Fitted(io::DatasetPtr data, std::vector<InputSpec> inputs, bool images)
      : data_(std::move(data)),
        inputs_(std::move(inputs)),
        transposes_(images && has_channels_last(inputs_.front().shape)),
        unscales_(images && inputs_.front().dtype == uint8) {}
  std::int64_t size() const override { return data_->size(); }

  io::Fields batch(const Ints& indices) const override {
    io::Fields fields = data_->batch(indices);
    if (transposes_) fields[0] = to_channels_last(fields[0]);
    if (unscales_) fields[0] = to_bytes(fields[0]);
    for (std::size_t i = 0; i < inputs_.size(); ++i) fields[i] = fitted(fields[i], inputs_[i]);
    return fields;
  }

 private:
  io::DatasetPtr data_;
  std::vector<InputSpec> inputs_;
  bool transposes_;
  bool unscales_;
};

std::optional<std::int64_t> fixed_size(const Dim& size) {
  return size.is_known() && size != -1 ? std::optional(size.value()) : std::nullopt;
}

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

bool same_scaling(const io::Normalization& a, const io::Normalization& b) {
  return a.mean == b.mean && a.std == b.std;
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
  }
  if (!tuner.schema) return;
  if (options.scaling && !same_scaling(*options.scaling, tuner.schema->scaling)) {
    fail("the model was trained with another scaling, which it carries; drop the mean and std");
  }
  options.schema = tuner.schema;
  if (!options.inputs.empty()) options.schema->columns = options.inputs;
}

void set_up_arrays(const std::string& path, const std::vector<InputSpec>& inputs,
                   io::DataOptions& options) {
  if (options.inputs.empty()) options.inputs = names_of(inputs);
  if (options.schema && options.label.empty() && path.ends_with(".npz") &&
      std::ranges::count(io::npz_names(path), options.schema->label) > 0) {
    options.label = options.schema->label;
  }
  const bool scaled = options.scaling || (options.schema && !options.schema->image_shape.empty());
  options.as_images |= scaled && inputs.front().shape.size() > 2;
}

void expect_kind(const std::string& path, DataKind kind, const std::vector<InputSpec>& inputs,
                 bool tokenized) {
  if (inputs.empty()) fail("the model has no inputs");
  const bool takes_ids = inputs[0].shape.size() == 2 && is_integer(inputs[0].dtype);
  const bool takes_text = takes_ids && (inputs.size() > 1 || !fixed_size(inputs[0].shape[1]));
  if (kind == DataKind::arrays || tokenized) return;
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

/// Some things show only once the data is open. True if it must be opened again.
bool adjust(const Tuner& tuner, DataKind kind, const io::Data& data, io::DataOptions& options,
            std::vector<std::string>& notes) {
  const InputSpec& input = tuner.inputs().front();
  if (options.text) return shorten_for_model(tuner, *data.dataset, *options.text, notes);
  if (kind == DataKind::images && !(options.schema && !options.schema->image_shape.empty())) {
    options.image_shape = image_shape_for(input, data.schema.image_shape);
    return options.image_shape != data.schema.image_shape;
  }
  if (kind != DataKind::arrays || options.as_images || input.shape.size() != 4) return false;
  options.as_images = data.dataset->sample(0)[0].dtype() == uint8 && is_floating(input.dtype);
  if (options.as_images) notes.emplace_back("the uint8 pixels are divided by 255");
  return options.as_images;
}

void check_labels(const TunerState& tuner, const Tensor& labels, io::Data& data) {
  if (tuner.options.loss != "cross_entropy") return;
  const ProgramGuard guard(Program(), Program{});
  const Variable scores = tuner.ending.trained->call(declare(tuner.original.inputs())).front();
  Shape shape(labels.shape().begin(), labels.shape().end());
  shape.front() = -1;
  const Variable label = oarlock::data("@label", shape, labels.dtype());
  const Dim classes = with_classes_last(scores, label, tuner.ending.class_axis).scores.dim(-1);
  if (!classes.is_known()) return;
  if (data.classes > classes.value()) {
    fail("the labels have {0} classes, but the model has {1}: give it a new head (--classes {0})",
         data.classes, classes.value());
  }
  const std::vector<std::string>& names = data.schema.classes;
  if (names.empty() || tuner.schema) return;
  if (tuner.options.classes == 0 || std::ssize(names) < classes.value()) {
    data.notes.push_back(fmt::format("the first {} of the model's {} classes are taken to be {}",
                                     names.size(), classes.value(), io::listed(names)));
  }
}

/// Copies `part` into `whole` from position `first` of the axis `along` on.
void place(const Tensor& part, const Tensor& whole, std::int64_t along, std::int64_t first) {
  if (part.size() == 0) return;
  const Ints& shape = part.shape();
  const std::size_t element = part.bytes() / part.size();
  for (std::int64_t start = 0; start < part.size(); start += shape.back()) {
    std::int64_t target = 0;
    std::int64_t stride = 1;
    for (std::int64_t rest = start, axis = std::ssize(shape) - 1; axis >= 0; --axis) {
      target += (rest % shape[axis] + (axis == along ? first : 0)) * stride;
      rest /= shape[axis];
      stride *= whole.shape()[axis];
    }
    std::memcpy(static_cast<char*>(whole.data()) + target * element,
                static_cast<const char*>(part.data()) + start * element, shape.back() * element);
  }
}

/// A recurrent layer has the samples on axis 1. `declared` has -1 for each free size.
std::int64_t axis_of_samples(const std::vector<Tensor>& batches, const Ints& counts,
                             const Ints& declared) {
  for (std::int64_t axis = 0; axis < std::ssize(declared); ++axis) {
    const auto size = [&](const Tensor& batch) { return batch.shape()[axis]; };
    if (declared[axis] == -1 && std::ranges::equal(batches, counts, {}, size)) return axis;
  }
  return 0;
}

Tensor joined(std::vector<Tensor> batches, std::int64_t axis) {
  Ints shape(std::max<std::size_t>(batches.front().shape().size(), 1));
  for (Tensor& batch : batches) {
    if (batch.shape().empty()) batch = batch.reshaped({1});
    for (std::int64_t i = 0; i < std::ssize(shape); ++i)
      shape[i] = i == axis ? shape[i] + batch.shape()[i] : std::max(shape[i], batch.shape()[i]);
  }
  Tensor whole(shape, batches.front().dtype());
  std::int64_t first = 0;
  for (const Tensor& batch : batches) {
    place(batch, whole, axis, first);
    first += batch.shape()[axis];
  }
  return whole;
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
  if (options.standardize && !state_->schema &&
      (kind != DataKind::table || state_->options.tokenizer)) {
    fail("only a table of numbers can be standardised, and {} is none", path);
  }
  if (state_->options.tokenizer && kind != DataKind::arrays) options.text = text_options(*state_);
  expect_kind(path, kind, inputs(), options.text.has_value());
  apply_schema(*state_, kind, options);
  if (kind == DataKind::arrays) set_up_arrays(path, inputs(), options);
  if (kind == DataKind::text && !options.text) {
    const auto fixed = fixed_size(inputs()[0].shape[1]);
    options.text_length = fixed ? *fixed : usable_length(options.text_length);
  }

  io::Data data = io::open_data(path, options);
  std::vector<std::string> notes;
  if (options.standardize && same_scaling(data.schema.scaling, {})) {
    notes.emplace_back("it is not standardised, since the model was trained without scaling");
  }
  if (adjust(*this, kind, data, options, notes)) data = io::open_data(path, options);
  for (const std::string& note : notes) data.notes.push_back(path + ": " + note);
  if (data.schema.label.empty()) data.schema.label = options.label;
  try {
    const std::size_t arrays = data.dataset->sample(0).size() - (labelled ? 1 : 0);
    if (arrays != inputs().size()) {
      fail("the model takes {}, but there are {} inputs", io::listed(names_of(inputs())), arrays);
    }
    const bool images = kind == DataKind::idx || kind == DataKind::images || options.as_images;
    data.dataset = std::make_shared<Fitted>(data.dataset, inputs(), images);
    if (const auto fixed = fixed_batch_size();
        fixed && *fixed > 0 && data.dataset->size() % *fixed != 0) {
      fail("the model takes only batches of {}, which {} samples do not fill", *fixed,
           data.dataset->size());
    }
    const io::Fields first = data.dataset->batch({0});
    if (labelled) check_labels(*state_, first.back(), data);
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
  if (labelled && !state_->schema) state_->schema = data.schema;
  return data;
}

io::DatasetPtr Tuner::texts(const std::vector<std::vector<std::string>>& columns,
                            const Tensor& labels) const {
  io::TextOptions options = text_options(*state_);
  auto texts = std::make_shared<io::Texts>(columns, labels, options);
  std::vector<std::string> notes;
  if (shorten_for_model(*this, *texts, options, notes)) {
    texts = std::make_shared<io::Texts>(columns, labels, options);
  }
  return std::make_shared<Fitted>(texts, inputs(), false);
}

std::vector<Tensor> Tuner::example(std::int64_t batch_size, std::int64_t length) const {
  // Some models give padding no position, so it would show nothing of their limit.
  const auto& tokenizer = state_->options.tokenizer;
  const double id = tokenizer && tokenizer->pad_id() == 0 ? 1 : 0;
  std::vector<Tensor> tensors;
  for (const InputSpec& input : inputs()) {
    Ints shape;
    for (const Dim& size : input.shape) {
      shape.push_back(fixed_size(size).value_or(shape.empty() ? batch_size : length));
    }
    const io::TokenField field = field_of(input.name);
    const double value = field == io::TokenField::input_ids        ? id
                         : field == io::TokenField::attention_mask ? 1
                                                                   : 0;
    tensors.push_back(Tensor::full(shape, value, input.dtype));
  }
  return tensors;
}

std::int64_t Tuner::usable_length(std::int64_t wanted) const {
  TunerState& tuner = *state_;
  const auto is_settled = [&] {
    return wanted <= tuner.good_length || tuner.bad_length == tuner.good_length + 1;
  };
  if (is_settled()) return std::min(wanted, tuner.good_length);
  const Program program;
  const ProgramGuard guard(program, Program());
  const Variables feeds = declare(inputs());
  const Variable output = network()->call(feeds).front();
  std::vector<Target> kept(feeds.begin(), feeds.end());
  kept.emplace_back(output);
  const Program trial = program.clone(true).prune(kept);
  const Executor executor(CPUPlace(tuner.options.threads));
  std::string problem;
  // A limit is mostly a round number, so the length just above a good one is tried at once.
  for (bool tried_next = tuner.bad_length.has_value(); !is_settled();) {
    std::int64_t length = std::min(wanted, std::max(kUsualLength, 2 * tuner.good_length));
    if (tuner.bad_length) {
      length = std::exchange(tried_next, true)
                   ? std::min(wanted, (tuner.good_length + *tuner.bad_length) / 2)
                   : tuner.good_length + 1;
      if (tuner.good_length == 0) length = *tuner.bad_length / 2;
    }
    Feed feed;
    for (const Tensor& tensor : example(1, length))
      feed.emplace(inputs()[feed.size()].name, tensor);
    try {
      executor.run(trial, feed, {output});
      tuner.good_length = length;
    } catch (const InternalError&) {
      throw;
    } catch (const Error& error) {
      problem = error.what();
      tuner.bad_length = length;
    }
  }
  if (tuner.good_length > 0) return std::min(wanted, tuner.good_length);
  tuner.bad_length.reset();
  fail("the model does not run with free sizes of up to {}: {}", wanted, problem);
}

std::vector<Tensor> predict(const inference::Predictor& predictor, const io::Dataset& data,
                            std::int64_t batch_size) {
  if (data.size() == 0) fail("there are no samples to predict");
  std::vector<std::vector<Tensor>> batches(predictor.get_output_names().size());
  Ints counts;
  for (const Ints& indices : io::epoch_batches(data.size(), {.batch_size = batch_size})) {
    counts.push_back(std::ssize(indices));
    io::Fields fields = data.batch(indices);
    fields.resize(std::min(fields.size(), predictor.inputs().size()));
    const std::vector<Tensor> outputs = predictor.run(fields);
    for (std::size_t i = 0; i < outputs.size(); ++i) batches[i].push_back(outputs[i]);
  }
  std::vector<Tensor> outputs;
  for (const std::string& name : predictor.get_output_names()) {
    std::vector<Tensor>& parts = batches[outputs.size()];
    // A clone's handles hold no value, so they give the declared shape.
    const Ints declared = predictor.clone().get_output_handle(name).shape();
    const std::int64_t axis = axis_of_samples(parts, counts, declared);
    outputs.push_back(joined(std::move(parts), axis));
  }
  return outputs;
}

}  // namespace oarlock::fine_tune
