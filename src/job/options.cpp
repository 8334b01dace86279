#include "job/options.h"

#include <algorithm>
#include <filesystem>
#include <functional>

#include "base/error.h"
#include "fine_tune/state.h"
#include "train/output_checks.h"

namespace oarlock::job {
namespace {

std::optional<io::Normalization> scaling_of(const DataOptions& data) {
  if (data.mean.empty() && data.std.empty()) return std::nullopt;
  io::Normalization scaling;
  if (!data.mean.empty()) scaling.mean = data.mean;
  if (!data.std.empty()) scaling.std = data.std;
  return scaling;
}

}  // namespace

bool is_first_rank() { return train::writes_outputs(); }

void tell(const Observer& observer, const std::vector<std::string>& notes) {
  if (observer.on_note) std::ranges::for_each(notes, std::cref(observer.on_note));
}

std::optional<nn::LoraOptions> lora_of(const ModelOptions& model) {
  if (model.lora != 0) {
    return nn::LoraOptions{model.lora, model.lora_alpha, model.lora_dropout.value_or(0),
                           model.rslora, model.lora_targets};
  }
  if (model.lora_alpha || model.lora_dropout || model.rslora || !model.lora_targets.empty())
    throw UsageError("--lora-alpha, --lora-dropout, --lora-targets and --rslora need --lora");
  return std::nullopt;
}

fine_tune::Tuner open_tuner(const ModelOptions& model, const std::string& resumes, bool keep_head) {
  if (model.name.empty()) throw UsageError("a job needs a model");
  if (model.batch_size.value_or(1) < 1) {
    throw UsageError(fmt::format("--batch-size must be positive, not {}", *model.batch_size));
  }
  fine_tune::Options options{.output = model.output,
                             .pool = model.pool,
                             .classes = model.classes,
                             .loss = model.loss,
                             .max_length = model.max_length,
                             .update_statistics = model.update_statistics,
                             .trainable = model.trainable,
                             .weights = model.weights,
                             .place = model.place,
                             .resumes = resumes,
                             .keep_head = keep_head,
                             .lora = lora_of(model),
                             .adapter = model.adapter,
                             .quantize = nn::parse_quantization(model.quantize)};
  if (!model.tokenizer.empty()) options.tokenizer = io::Tokenizer::from_file(model.tokenizer);
  if (!model.layout.empty()) options.layout = parse_weight_layout(model.layout);
  return fine_tune::Tuner(model.name, options);
}

fine_tune::Tuner open_trained(const ModelOptions& model, const Observer& observer) {
  if (model.weights.empty() && is_ready_network(model.name)) {
    tell(observer, {"No --weights: the network is untrained."});
  } else if (model.weights.empty() && model.classes > 0) {
    tell(observer, {"No --weights: the head is untrained."});
  }
  fine_tune::Tuner tuner = open_tuner(model, "", /*keep_head=*/true);
  tell(observer, tuner.take_notes());
  return tuner;
}

fine_tune::Tuner open_model(const ModelOptions& model) { return open_tuner(model, ""); }

io::Data open_data(const fine_tune::Tuner& tuner, const DataOptions& data, io::Split split,
                   bool labelled, const Observer& observer) {
  const io::Labels labels = labelled ? io::Labels::classes : io::Labels::none;
  return open_data(tuner, data, {.labels = labels, .keep_bad_samples = !labelled, .split = split},
                   observer);
}

io::Data open_data(const fine_tune::Tuner& tuner, const DataOptions& data, io::DataOptions reading,
                   const Observer& observer) {
  if (data.path.empty()) throw UsageError("a job needs data");
  if (std::error_code error; !std::filesystem::exists(data.path, error) && !error) {
    fail("there is no file or folder {}", data.path);
  }
  reading.label = data.label;
  reading.inputs = data.columns;
  reading.scaling = scaling_of(data);
  reading.standardize = data.standardize;
  reading.encoding = data.encoding;
  io::Data opened = tuner.open_data(data.path, reading);
  tell(observer, opened.notes);
  return opened;
}

std::vector<std::string> parts_of(const fine_tune::Tuner& tuner) {
  const fine_tune::TunerState& state = fine_tune::TunerState::of(tuner);
  std::vector<std::filesystem::path> parts = state.adaptation.files();
  const std::vector<std::filesystem::path>& files = state.info.files;
  if (!files.empty()) parts.insert(parts.end(), files.begin() + 1, files.end());
  return {parts.begin(), parts.end()};
}

bool is_ready_network(const std::string& name) {
  return std::ranges::count(fine_tune::ready_networks(), name) > 0;
}

void expect_amp_applies(const nn::Layer& network) {
  const std::vector<Parameter> weights = network.parameters();
  if (!weights.empty() && std::ranges::count(weights, float32, &Parameter::dtype) == 0) {
    fail("--amp has no effect, since the model computes in float64");
  }
}

}  // namespace oarlock::job
