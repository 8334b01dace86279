// A Transformers folder of a causal language model as a model source.

#include "base/error.h"
#include "fine_tune/metadata.h"
#include "fine_tune/source.h"
#include "folders/decoder_folder.h"
#include "nn/adapter.h"

namespace oarlock::fine_tune {
namespace {

/// What a checkpoint calls the network.
constexpr const char* kNetwork = "a language model";

void expect_no_other_task(const SourceRequest& request) {
  const Options& options = request.options;
  if (options.classes > 0 || (!options.loss.empty() && options.loss != "cross_entropy")) {
    throw UsageError(fmt::format("{} predicts the next token, so leave out {}", request.name,
                                 options.classes > 0 ? "--classes" : "--loss"));
  }
  if (describes_data(request.weights) && text_at(request.weights.metadata, "network") != kNetwork)
    fail("{} was not trained from a language model", options.weights.string());
}

class LanguageSource : public Source {
 public:
  explicit LanguageSource(const SourceRequest& request)
      : name_(request.name), has_adapter_(request.has_adapter), folder_(request.name) {
    expect_no_other_task(request);
  }

  ModelInfo info(Notes& /*notes*/) const override {
    const double rate = has_adapter_ ? 2e-4 : 2e-5;
    ModelInfo info{
        .name = name_,
        .inputs = inputs(),
        // The data and the memory are checked before any weight is read.
        .waits_for_data = true,
        .takes_head = false,
        .fits_head = true,
        .files = folder_.files(),
        .data = {.loss = "cross_entropy", .tokenizer = folder_.chat().settings().tokenizer},
        .longest = folder_.decoder()->sizes().max_positions,
        .defaults = {.batch_size = 8, .learning_rate = rate, .adam_rate = rate}};
    info.files.insert(info.files.begin(), name_);
    return info;
  }

  Body body(const DataSpec& /*spec*/, const std::optional<DataShape>& /*data*/,
            Notes& /*notes*/) override {
    return {.inputs = inputs(),
            .layer = folder_.decoder(),
            .value = "logits",
            .output_names = {"logits"},
            .trained_output = "logits",
            .stored = folder_.load(),
            .metadata = {{"network", kNetwork},
                         {"outputs", std::to_string(folder_.decoder()->sizes().vocabulary)}}};
  }

  void expect_writable(const std::filesystem::path& path) const override {
    folder_.expect_writable(path);
  }

  void write(const Network& network, const std::filesystem::path& path,
             const DataSpec& /*spec*/) const override {
    folder_.save(nn::base_state(*network.body.layer), path);
  }

  folders::PeftBase peft_base() const override { return {.is_decoder = true}; }
  const folders::DecoderFolder* decoder_folder() const override { return &folder_; }

 private:
  static std::vector<InputSpec> inputs() {
    return {{.name = "input_ids", .shape = {"batch", "length"}, .dtype = int64}};
  }

  std::string name_;
  bool has_adapter_;
  folders::DecoderFolder folder_;
};

}  // namespace

std::unique_ptr<Source> open_language_model(const SourceRequest& request) {
  return folders::is_decoder_folder(request.name) ? std::make_unique<LanguageSource>(request)
                                                  : nullptr;
}

}  // namespace oarlock::fine_tune
