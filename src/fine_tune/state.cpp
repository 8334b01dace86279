// Opens a model's source, and builds the network with its head and its weights.

#include "fine_tune/state.h"

#include <algorithm>
#include <utility>

#include "base/error_context.h"
#include "fine_tune/contrastive.h"
#include "fine_tune/folder_checksums.h"
#include "fine_tune/head.h"
#include "fine_tune/longest_input.h"
#include "fine_tune/metadata.h"
#include "fine_tune/table_network.h"
#include "ir/builder.h"
#include "ir/graph.h"
#include "nn/origin.h"

namespace oarlock::fine_tune {
namespace {

/// Empty if there is none, or if it is damaged: resuming refuses that, and knows the way on.
Checkpoint resumed_checkpoint(const std::filesystem::path& path) {
  if (std::error_code absent; !std::filesystem::exists(path, absent)) return {};
  try {
    return read_checkpoint(path);
  } catch (const Error&) {
    return {};
  }
}

/// The schema of a run that standardised its table over all rows, the held-out ones too, and left
/// its ids in. Reading the table afresh would give other numbers, so such a run keeps its schema.
std::optional<io::Schema> released_table_schema(const Checkpoint& resumed) {
  if (!describes_data(resumed) || !resumed.metadata.contains("schema")) return std::nullopt;
  io::Schema schema = io::Schema::from_text(resumed.metadata.at("schema"));
  const bool is_table = !schema.columns.empty() && !resumed.metadata.contains("tokenizer");
  return is_table && !schema.table ? std::optional(std::move(schema)) : std::nullopt;
}

bool has_head(const Checkpoint& file) {
  return describes_head(file) && count_at(file.metadata, "classes") > 0;
}

std::unique_ptr<Source> open_source(const SourceRequest& request) {
  for (SourceOpener* open : source_openers()) {
    if (std::unique_ptr<Source> source = open(request)) return source;
  }
  throw_internal("the last source takes any name");
}

void refuse_head_options(const ModelInfo& model, const Options& given) {
  const bool is_fixed = !model.fits_head;
  const std::initializer_list<std::pair<const char*, bool>> flags = {
      {"--output", !given.output.empty()},
      {"--pool", !given.pool.empty()},
      {"--classes", is_fixed && given.classes != 0},
      {"--tokenizer", given.tokenizer.has_value()},
      {"--max-length", is_fixed && given.max_length.has_value()},
      {"--update-statistics", is_fixed && given.update_statistics},
      {"--trainable", !given.trainable.empty()}};
  for (const auto& [flag, is_given] : flags) {
    if (is_given)
      throw UsageError(fmt::format("{} is for ONNX files, not for {}", flag, model.name));
  }
}

void expect_pretrained(const ModelInfo& model, const Options& options, const char* consequence) {
  if (!model.files.empty() || !options.weights.empty()) return;
  fail("{} starts from random weights, so {}: give it trained ones (--weights)", model.name,
       consequence);
}

/// Refuses those of the user's options that can have no effect.
void expect_effect(const Options& given, const Body& body, const DataSpec& spec) {
  const std::vector<onnx::Verdict>& verdicts = body.verdicts;
  const std::vector<InputSpec>& inputs = body.inputs;
  const auto has_that_length = [&](const InputSpec& input) {
    return !input.shape.empty() &&
           std::count(input.shape.begin() + 1, input.shape.end(), Dim(*given.max_length)) > 0;
  };
  if (given.max_length && !spec.tokenizer && std::ranges::none_of(inputs, has_that_length)) {
    fail("a greatest length needs a tokenizer, or a model with loops over a free length");
  }
  if (given.tokenizer && std::ranges::none_of(inputs, is_integer, &InputSpec::dtype)) {
    fail("a tokenizer gives ids, but the model takes no integers: leave out --tokenizer");
  }
  const auto is_state = [](const auto& entry) { return !entry.second.is_weight(); };
  const bool has_statistics =
      verdicts.empty()
          ? std::ranges::any_of(body.layer->named_state(), is_state)
          : std::ranges::count(verdicts, onnx::Verdict::Kind::statistic, &onnx::Verdict::kind) > 0;
  if (given.update_statistics && !has_statistics) {
    fail(
        "--update-statistics has no effect, since the trained part of the model has no batch norm. "
        "Exporters fold those into the layers before them: export in training mode, or without "
        "constant folding, or leave the option out");
  }
  for (const std::string& name : given.trainable) {
    const auto is_named = [&](const onnx::Verdict& one) { return goes_by(one, name); };
    if (std::ranges::none_of(verdicts, is_named)) {
      fail("--trainable {} has no effect, since the trained output does not depend on it", name);
    }
  }
}

}  // namespace

TunerState::TunerState(const std::string& name, const Options& given) : given_(given) {
  if (given.layout && given.weights.empty()) fail("a layout needs a file of weights");
  if (!given.weights.empty()) weights_ = read_checkpoint(given.weights);
  adaptation = Adaptation(given, weights_);
  has_rounded_base_ = adaptation.is_in_weights() && weights_.metadata.contains("quantize") &&
                      !weights_.metadata.contains(kBaseKey);
  has_changed_base_ = !given.weights.empty() &&
                      !(adaptation.is_in_weights() && weights_.metadata.contains(kBaseKey));
  const Checkpoint described = adaptation.description(weights_);
  options = with_head_of(described, given);
  const auto resumed = resumed_checkpoint(given.resumes);
  source = open_source({name, options, described, resumed, adaptation.is_wanted()});
  info = source->info(notes);
  if (!info.takes_head) {
    refuse_head_options(info, given);
    options = given;
  }
  if (options.threads != 0) options.place.threads = options.threads;
  if (options.classes > 0) info.class_labels.clear();

  saved_head_ = options.classes > 0 && has_head(described);
  const bool new_head = options.classes > 0 && !saved_head_;
  spec = overridden(describes_data(described) ? spec_from_metadata(described.metadata) : info.data,
                    options, new_head);
  if (source->decoder_folder() != nullptr) record_folder(described);
  if (resumed.metadata.contains("schema"))
    info.resumed_schema = io::Schema::from_text(resumed.metadata.at("schema"));
  if (resumed.metadata.contains("tokenizer"))
    spec.padding_side = stored_padding_side(resumed.metadata);
  if (!spec.schema) spec.schema = released_table_schema(resumed);
  if (spec.loss.empty()) spec.loss = new_head ? "cross_entropy" : info.loss;
  labels_for(spec.loss);
  if (info.predicts_bytes && spec.loss != "cross_entropy") {
    throw UsageError(fmt::format("{} predicts bytes, so its loss is cross_entropy", name));
  }
  expect_valid_head(options, spec.loss);
  if (spec.loss == kContrastive) {
    if (!spec.tokenizer) fail("the loss contrastive needs a model of text, and its tokenizer");
    pair_inputs = as_pairs(model_inputs());
  }
  if (!info.waits_for_data) network();
  if (new_head) source->kept_metadata(spec, notes);
}

void TunerState::record_folder(const Checkpoint& described) {
  spec.tokenizer = info.data.tokenizer;
  folder_checksums = fine_tune::folder_checksums(info.name);
  if (const std::string file = changed_file(described.metadata, folder_checksums); !file.empty()) {
    notes.push_back(fmt::format("{} was trained with another {} than {} has",
                                origin_of_head(options), file, info.name));
  }
}

Body TunerState::body() {
  if (!info.standardizes || !encodes_table(spec.schema))
    return source->body(spec, data_shape, notes);
  const io::TableFormat& table = *spec.schema->table;
  DataShape features = data_shape.value_or(DataShape{});
  features.sample = {feature_count(table)};
  return with_table_encoding(source->body(spec, features, notes), table);
}

const Network& TunerState::network() {
  if (network_) return *network_;
  // Without a startup program, new weights own their values, whatever guard the caller is under.
  const Program scratch;
  const ir::BuildScope scope({.main = ir::Access::graph(scratch).shared_from_this()});
  const Options added = info.fits_head ? Options() : options;
  Network built = with_head(body(), added, spec, notes);
  if (built.body.has_new_head) {
    info.class_labels.clear();
    info.lacks_head = false;
  }
  expect_effect(given_, built.body, spec);
  folders::PeftBase peft = source->peft_base();
  peft.name = info.name;
  const bool may_leave_out =
      adaptation.is_wanted() || options.quantize != nn::Quantization::none || peft.is_decoder;
  base = FrozenBase(*built.trained, built.body.stored, may_leave_out);
  if (!options.weights.empty() && !adaptation.is_in_weights()) load_weights(built);
  if (adaptation.is_wanted()) adapt(built, peft);
  weights_ = {};
  network_ = std::move(built);
  options.keep_head ? settle_quantization(/*trains=*/false) : quantize_frozen();
  return *network_;
}

void TunerState::adapt(const Network& built, const folders::PeftBase& peft) {
  if (adaptation.is_from_folder()) expect_pretrained(info, options, "an adapter cannot fit it");
  adaptation.apply(built, base, peft, options.keep_head);
  notes.insert(notes.end(), adaptation.notes().begin(), adaptation.notes().end());
  if (adaptation.is_in_weights()) load_weights(built);
  const NamedParameters saved = base.saved(built.trained->named_state());
  has_changed_base_ = std::ranges::any_of(saved, [&](const auto& entry) {
    const auto& [name, parameter] = entry;
    return base.is_from_files(name) && parameter.is_weight() && !parameter.attr().trainable;
  });
  // The adapter may have brought layers of its own, which must be saved even if they are frozen.
  base.forget(saved);
}

void TunerState::quantize_frozen() {
  const Network& built = network();
  base.quantize(*built.trained, built.body.inputs, options.quantize);
}

void TunerState::settle_quantization(bool trains) {
  if (options.quantize == nn::Quantization::none) return;
  quantize_frozen();
  if (!base.is_quantized() && !trains) {
    network().trained->freeze();
    quantize_frozen();
  }
  if (base.is_quantized()) return;
  if (!trains) fail("--quantize has no effect, since no product or lookup reads a float32 matrix");
  fail(
      "--quantize has no effect, since it stores frozen matrices in fewer bits, and none is "
      "frozen: add --lora or --freeze");
}

void TunerState::expect_mergeable() const {
  if (options.quantize == nn::Quantization::none && !has_rounded_base_) return;
  fail(
      "the whole model would be written from the rounded weights of --quantize. Write only what "
      "trains ({}), and then export the model with that, and without --quantize",
      adaptation.is_wanted() ? "--out DIR, for --adapter"
                             : "--out FILE.safetensors, for --weights");
}

void TunerState::expect_writable(const std::filesystem::path& path) const {
  if (path.string().ends_with(".safetensors")) return;
  if (path.string().ends_with(".onnx")) return expect_mergeable();
  if (!adaptation.is_wanted()) {
    expect_mergeable();
    return source->expect_writable(path);
  }
  expect_pretrained(info, options, "its adapter alone would be of no use");
  if (has_changed_base_ && !info.files.empty()) {
    fail(
        "a PEFT folder would pass for an adapter of {} itself, whose weights --weights has "
        "changed. "
        "Export the model with those weights first and adapt that, or write FILE.safetensors",
        info.name);
  }
  folders::expect_room_for_peft_folder(path);
}

void TunerState::load_weights(const Network& built) {
  const std::string context = "cannot load '" + options.weights.string() + "'";
  nn::Layer wanted = saved_head_ && has_head(weights_) ? *built.trained : *built.body.layer;
  if (adaptation.is_in_weights() || (weights_.layout && weights_.metadata.contains(kBaseKey))) {
    wanted = nn::Layer();
    for (const auto& [name, parameter] : with_context(
             context, [&] { return base.expected_in(weights_, built.trained->named_state()); })) {
      if (saved_head_ || built.head.empty() || !nn::lies_in(name, {built.head}))
        wanted.add_parameter(name, parameter);
    }
  }
  const NamedParameters state = wanted.named_state();
  // The file need not have what the body leaves out, and may have it.
  for (const auto& [name, parameter] : built.body.stored) {
    if (std::ranges::count(state, name, &NamedParameters::value_type::first) > 0) continue;
    weights_.tensors.erase(name);
    if (const Origin* origin = origin_of(parameter)) weights_.tensors.erase(origin->stored_name);
  }
  with_context(context,
               [&] { oarlock::load_weights(wanted, weights_, {.layout = options.layout}); });
  base.forget(state);
}

bool TunerState::has_new_head() {
  const Network& built = network();
  if (adaptation.is_from_folder() && !adaptation.has_untrained_layers()) return false;
  return built.head.empty() ? built.body.has_new_head && options.weights.empty() : !saved_head_;
}

std::optional<std::int64_t> TunerState::longest() {
  if (info.longest || info.waits_for_data) return info.longest;
  if (!longest_) {
    longest_ = longest_input(*network().trained, network().body.inputs, spec, kAnyLength);
  }
  return longest_ == kAnyLength ? std::nullopt : longest_;
}

Metadata TunerState::checkpoint_metadata() {
  Metadata all = to_metadata(spec);
  if (!folder_checksums.empty()) all.erase("tokenizer");
  all.insert(folder_checksums.begin(), folder_checksums.end());
  all.insert(network().body.metadata.begin(), network().body.metadata.end());
  all.merge(adaptation.metadata());
  if (options.quantize != nn::Quantization::none)
    all["quantize"] = options.quantize == nn::Quantization::int8 ? "int8" : "int4";
  if (info.takes_head) {
    all.insert({{"output", options.output},
                {"pool", options.pool},
                {"classes", std::to_string(options.classes)}});
  }
  return all;
}

Metadata TunerState::onnx_metadata() {
  Metadata ours = to_metadata(spec);
  // Only a model that can be cut has a choice of outputs.
  if (info.takes_head) ours["output"] = network().body.trained_output;
  Metadata all = with_prefix(ours);
  Notes told_already;
  all.merge(source->kept_metadata(spec, told_already));
  return all;
}

void TunerState::export_onnx(const std::filesystem::path& path, Metadata more) {
  expect_mergeable();
  more.merge(onnx_metadata());
  source->export_onnx(network(), path, more);
}

}  // namespace oarlock::fine_tune
