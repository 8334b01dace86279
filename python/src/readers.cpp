#include "readers.h"

#include "base/error.h"
#include "module.h"
#include "oarlock/io/image.h"
#include "oarlock/io/npy.h"
#include "options.h"
#include "without_gil.h"

namespace oarlock::python {
namespace {

using Names = std::vector<std::string>;
using Numbers = std::vector<double>;

std::optional<char> character(const std::optional<std::string>& text) {
  if (text && text->size() != 1) fail("expected one ASCII character, not '{}'", *text);
  return text ? std::optional(text->front()) : std::nullopt;
}

nb::object open_data(const std::string& path, bool table, nb::handle dict) {
  const io::DataOptions options = data_options(dict);
  return fields_of(
      without_gil([&] { return (table ? io::read_table : io::open_data)(path, options); }));
}

void write_npz(const std::string& path, const Names& names, const std::vector<Tensor>& values) {
  io::NamedTensors arrays;
  for (std::size_t i = 0; i < names.size(); ++i) arrays.emplace_back(names[i], values.at(i));
  without_gil([&] { io::write_npz(path, arrays); });
}

void write_csv(const std::string& path, const Names& names, const std::vector<nb::handle>& values) {
  std::vector<io::CsvColumn> columns;
  for (const nb::handle given : values) {
    io::CsvColumn& column = columns.emplace_back(names.at(columns.size()));
    if (nb::isinstance<nb::list>(given)) {
      column.values = from<Names>(given);
    } else {
      column.values = from<Tensor>(given);
    }
  }
  without_gil([&] { io::write_csv(path, columns); });
}

}  // namespace

static io::TokenField from_python(nb::handle object, As<io::TokenField>) {
  return choice<io::TokenField>(
      object, "a field",
      {"input_ids", "attention_mask", "token_type_ids", "position_ids", "key_padding_mask"});
}

static io::PaddingSide from_python(nb::handle object, As<io::PaddingSide>) {
  return choice<io::PaddingSide>(object, "padding_side", {"right", "left"});
}

io::TextOptions text_options(nb::handle dict) {
  io::TextOptions options{.tokenizer = from<io::Tokenizer>(dict["tokenizer"])};
  const Fields read(dict);
  read("fields", options.fields)("max_length", options.max_length);
  read("fixed_length", options.fixed_length)("padding_side", options.padding_side);
  return options;
}

io::DataOptions data_options(nb::handle dict) {
  io::DataOptions options;
  int labels = 0;
  bool test = false;
  std::optional<std::string> schema, delimiter, decimal;
  std::optional<Numbers> mean, deviation;
  const Fields fields(dict);
  fields("labels", labels)("label", options.label)("inputs", options.inputs)("schema", schema);
  fields("mean", mean)("std", deviation)("test", test)("image_shape", options.image_shape);
  fields("channels_last", options.channels_last)("crop_images", options.crop_images);
  fields("as_images", options.as_images)("text_length", options.text_length);
  fields("standardize", options.standardize)("header", options.header);
  fields("delimiter", delimiter)("decimal", decimal)("encoding", options.encoding);
  options.labels = static_cast<io::Labels>(labels);
  options.split = test ? io::Split::test : io::Split::train;
  if (schema) options.schema = io::Schema::from_text(*schema);
  if (mean || deviation)
    options.scaling = {mean.value_or(Numbers{0}), deviation.value_or(Numbers{1})};
  options.delimiter = character(delimiter);
  options.decimal = character(decimal);
  if (nb::cast<nb::dict>(dict).contains("tokenizer")) options.text = text_options(dict);
  return options;
}

nb::object fields_of(const io::Data& data) {
  // A file's name need not be UTF-8.
  const auto decoded = [](const Names& texts) {
    nb::list list;
    for (const std::string& text : texts)
      list.append(nb::steal(PyUnicode_DecodeFSDefault(text.c_str())));
    return list;
  };
  return nb::make_tuple(to_handle(data.dataset), data.classes, to_python(data.schema.to_text()),
                        decoded(data.sample_names), decoded(data.notes));
}

void bind_readers(const Module& module) {
  module.def("open_data", open_data);
  module.def("read_idx", io::read_idx);
  module.def("read_npy", io::read_npy);
  module.def("read_npz", io::read_npz);
  module.def("read_image", [](const std::string& path, std::int64_t channels) {
    return without_gil([&] { return io::read_image(path, channels); });
  });
  module.def("write_npy", io::write_npy);
  module.def("write_npz", write_npz);
  module.def("write_csv", write_csv);

  module.def("image_resize", io::resize);
  module.def("image_center_crop", io::center_crop);
  module.def("image_random_crop", io::random_crop);
  module.def("image_horizontal_flip", io::random_horizontal_flip);
  module.def("image_vertical_flip", io::random_vertical_flip);
  module.def("image_normalize", [](const Numbers& mean, const Numbers& deviation) {
    return io::normalize({mean, deviation});
  });
  module.def("image_transform", [](nb::handle handle, const Tensor& image) {
    const auto transform = unwrap<io::Transform>(handle, "a transform");
    return without_gil([&] { return transform(image); });
  });
}

}  // namespace oarlock::python
