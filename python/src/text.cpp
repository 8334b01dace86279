#include "oarlock/io/text.h"

#include "module.h"
#include "readers.h"
#include "without_gil.h"

namespace oarlock::python {
namespace {

using Strings = std::vector<std::string>;

nb::object encode(const io::Tokenizer& tokenizer, const std::string& text,
                  const std::optional<std::string>& pair, bool special,
                  std::optional<std::int64_t> max_length) {
  const io::Encoding encoding = without_gil([&] {
    return tokenizer.encode(text, pair, {special, max_length, io::OffsetUnit::characters});
  });
  nb::list offsets;
  for (const auto [begin, end] : encoding.offsets) offsets.append(to_tuple(begin, end));
  return nb::make_tuple(to_python(encoding.ids), to_python(encoding.type_ids), offsets);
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
  m.def("tokenizer_id_to_token", [](const io::Tokenizer& tokenizer, std::int64_t id) {
    const auto token = tokenizer.id_to_token(id);
    return token ? to_python(*token) : nb::none();
  });
  m.def("tokenizer_decode", [](const io::Tokenizer& tokenizer, const Ints& ids, bool skip_special) {
    return tokenizer.decode(ids, skip_special);
  });
  m.def("tokenizer_padding", [](const io::Tokenizer& tokenizer) {
    return to_tuple(tokenizer.pad_id(), tokenizer.padding_side() == io::PaddingSide::left);
  });
  m.def("texts_dataset", texts);
}

}  // namespace oarlock::python
