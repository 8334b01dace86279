// Chat templates and their samples, as the tests compare them with jinja2 and Transformers.

#include "data/chat/token_samples.h"
#include "data/jinja/parse_json.h"
#include "data/jinja/template.h"
#include "module.h"
#include "readers.h"

namespace oarlock::python {
namespace {

std::string render_template(const std::string& source, const std::string& variables) {
  const io::jinja::Value given = io::jinja::parse_json(variables);
  return std::string(io::jinja::Template(source).render(given.entries()).view());
}

io::ChatFormat chat_format(const io::Tokenizer& tokenizer, const std::string& source,
                           const std::string& bos, const std::string& eos, const Ints& stop_ids) {
  return io::ChatFormat({.tokenizer = tokenizer,
                         .templates = {{"default", source}},
                         .special_tokens = {{"bos_token", bos}, {"eos_token", eos}},
                         .stop_ids = stop_ids});
}

/// The ids and the marks of each sample.
nb::object chat_samples(nb::handle format, const std::string& path, std::int64_t max_length) {
  const auto samples =
      io::open_token_samples(path, unwrap<io::ChatFormat>(format, "a chat format"), {max_length})
          .samples;
  nb::list all;
  for (std::int64_t i = 0; i < samples->size(); ++i) {
    const auto [ids, trained] = samples->at(i);
    all.append(to_tuple(ids, Ints(trained.begin(), trained.end())));
  }
  return all;
}

}  // namespace

void bind_chat(const Module& m) {
  m.def("render_template", render_template);
  m.def("chat_format", chat_format);
  m.def("chat_samples", chat_samples);
}

}  // namespace oarlock::python
