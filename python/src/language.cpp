#include "oarlock/language.h"

#include "module.h"
#include "without_gil.h"

namespace oarlock::python {
namespace {

using language::LanguageModel;

LanguageModel model_of(nb::handle object) {
  constexpr const char* kExpected = "a LanguageModel";
  const auto* model = dynamic_cast<const LanguageModel*>(&*unwrap<nn::AnyLayer>(object, kExpected));
  if (model == nullptr) throw WrongType(kExpected, object);
  return *model;
}

nn::AnyLayer load(const std::string& folder, const std::string& adapter,
                  const std::string& quantize, nb::handle executor) {
  const language::LoadOptions options{adapter, nn::parse_quantization(quantize),
                                      unwrap<Executor>(executor, "an Executor").place()};
  return without_gil([&] { return language::load(folder, options); });
}

void add_lora(nb::handle model, nb::handle dict) {
  nn::LoraOptions options;
  const Fields read(dict);
  read("rank", options.rank)("alpha", options.alpha)("dropout", options.dropout);
  read("rslora", options.rslora)("targets", options.targets);
  model_of(model).add_lora(options);
}

/// The dict keeps the function alive for as long as the call runs.
language::GenerateOptions generate_options(nb::handle dict) {
  language::GenerateOptions options;
  std::optional<std::int64_t> seed;
  nb::handle on_text;
  const Fields read(dict);
  read("max_new_tokens", options.max_new_tokens)("temperature", options.temperature);
  read("top_k", options.top_k)("top_p", options.top_p)("seed", seed);
  read("repetition_penalty", options.repetition_penalty)("stop_ids", options.stop_ids);
  read("batch_size", options.batch_size)("keep_cache", options.keep_cache)("on_text", on_text);
  options.seed = seed;
  const auto cancelled = std::make_shared<bool>(false);
  if (on_text.is_valid()) {
    options.on_text = [on_text, cancelled](std::int64_t prompt, const std::string& piece) {
      const nb::gil_scoped_acquire gil;
      if (on_text(to_python(prompt), to_python(piece)).is(Py_False)) *cancelled = true;
    };
  }
  options.should_cancel = [cancelled] {
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    return *cancelled;
  };
  return options;
}

nb::object completions_of(const language::Generation& generation) {
  nb::list all;
  for (const auto& [ids, text, finish] : generation.completions)
    all.append(to_tuple(text, ids, std::string(to_string(finish))));
  return all;
}

nb::object generate(nb::handle object, const std::vector<Ints>& prompts, nb::handle dict) {
  const LanguageModel model = model_of(object);
  const language::GenerateOptions options = generate_options(dict);
  return completions_of(without_gil([&] { return model.generate_all(prompts, options); }));
}

nb::object generate_file(nb::handle object, const std::string& out, nb::handle dict) {
  const LanguageModel model = model_of(object);
  const language::GenerateOptions options = generate_options(dict);
  language::PromptFile data;
  const Fields read(dict);
  read("data", data.path)("encoding", data.encoding)("columns", data.columns);
  return completions_of(without_gil([&] { return model.generate_file(data, out, options); }));
}

}  // namespace

void bind_language(const Module& m) {
  m.def("language_load", load);
  m.def("language_tokenizer", [](nb::handle model) { return model_of(model).tokenizer(); });
  m.def("language_stop_ids", [](nb::handle model) { return model_of(model).stop_ids(); });
  m.def("language_max_positions", [](nb::handle model) { return model_of(model).max_positions(); });
  m.def("language_row_prompt",
        [](nb::handle model, const std::string& json) { return model_of(model).row_prompt(json); });
  m.def("language_notes", [](nb::handle model) { return model_of(model).notes(); });
  m.def("language_add_lora", add_lora);
  m.def("language_loss", [](nb::handle model) { return model_of(model).loss(); });
  m.def("language_generate", generate);
  m.def("language_generate_file", generate_file);
  m.def("language_save",
        [](nb::handle model, const std::string& path) { model_of(model).save(path); });
  m.def("language_save_merged",
        [](nb::handle model, const std::string& path, const std::string& dtype) {
          model_of(model).save_merged(path, dtype);
        });
}

}  // namespace oarlock::python
