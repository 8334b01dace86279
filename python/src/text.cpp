#include "oarlock/io/text.h"

#include "module.h"
#include "readers.h"

namespace oarlock::python {
namespace {

using Strings = std::vector<std::string>;

nb::object encode(const io::Tokenizer& tokenizer, const std::string& text,
                  const std::optional<std::string>& pair, bool special,
                  std::optional<std::int64_t> max_length) {
  const io::Encoding encoding = tokenizer.encode(text, pair, {special, max_length});
  return to_tuple(encoding.ids, encoding.type_ids);
}

io::DatasetPtr texts(const std::vector<Strings>& columns, const std::optional<Tensor>& labels,
                     nb::handle options) {
  return std::make_shared<io::Texts>(columns, labels.value_or(Tensor()), text_options(options));
}

}  // namespace

void bind_text(const Module& m) {
  m.def("tokenizer_from_file", io::Tokenizer::from_file);
  m.def("tokenizer_from_json",
        [](const std::string& json) { return io::Tokenizer::from_json(json); });
  m.def("tokenizer_encode", encode);
  m.def("tokenizer_token_to_id", [](const io::Tokenizer& tokenizer, const std::string& token) {
    const auto id = tokenizer.token_to_id(token);
    return id ? to_python(*id) : nb::none();
  });
  m.def("texts_dataset", texts);
}

}  // namespace oarlock::python
