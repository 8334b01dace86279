// The job that writes a model in another form.

#include "base/error.h"
#include "data/unicode.h"
#include "fine_tune/state.h"
#include "job/language.h"
#include "job/options.h"
#include "nn/adapter.h"
#include "train/output_checks.h"

namespace oarlock::job {
namespace {

void expect_sensible(const ModelOptions& model, const std::string& out) {
  if (out.empty() || out.ends_with(".safetensors"))
    throw UsageError("--out must be a folder, or end in .gguf or .onnx");
  if (!model.quantize.empty())
    throw UsageError("--quantize is for running a model; to write 8 bits, use --dtype q8_0");
  if (model.lora != 0) throw UsageError("a new adapter changes nothing yet: leave out --lora");
}

}  // namespace

void export_model(const ModelOptions& model, const std::string& out, const std::string& dtype,
                  const Observer& observer) {
  expect_sensible(model, out);
  if (!is_first_rank()) return;
  const fine_tune::Tuner tuner = open_trained(model, observer);
  // An adapter is of no use without its base, so no input may be replaced.
  const std::vector<std::filesystem::path> files = tuner.files();
  train::expect_apart(out, {files.begin(), files.end()});
  train::expect_apart(out, {model.adapter});

  fine_tune::TunerState& state = fine_tune::TunerState::of(tuner);
  const folders::DecoderFolder* folder = decoder_folder(tuner);
  const bool is_gguf = io::folded(out).ends_with(".gguf");
  const bool is_onnx = io::folded(out).ends_with(".onnx");
  if (folder == nullptr && is_gguf)
    throw UsageError(fmt::format("GGUF is for a language model, which {} is not", model.name));
  if ((folder == nullptr || is_onnx) && !dtype.empty() && dtype != "float32")
    throw UsageError("--dtype is for a language model's folder or GGUF file");
  if (is_onnx || is_gguf) {
    train::expect_room(out);
  } else {
    state.source->expect_writable(out);
  }

  const fine_tune::Network& network = state.network();
  tell(observer, tuner.take_notes());
  state.expect_mergeable();
  if (is_onnx) return tuner.export_onnx(out);
  if (folder == nullptr) return state.source->write(network, out, state.spec);
  const NamedParameters weights = nn::base_state(*folder->decoder());
  if (is_gguf) return tell(observer, folder->save_gguf(weights, out, dtype));
  folder->save(weights, out, dtype);
}

}  // namespace oarlock::job
