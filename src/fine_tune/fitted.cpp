#include "fine_tune/fitted.h"

#include <algorithm>
#include <cmath>

#include "base/error_context.h"
#include "base/ints.h"
#include "data/text_tasks/tagged_texts.h"
#include "fine_tune/inputs.h"

namespace oarlock::fine_tune {
namespace {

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

/// From 2^53 on, a float64 may already be another integer than the one in the file.
void expect_exact_integers(const Tensor& numbers) {
  for (const double x : numbers.span<const double>()) {
    if (std::abs(x) < 0x1p53) continue;
    fail("{:g} is too large to be read exactly as a float: store such integers as int64 in an .npz",
         x);
  }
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
  if (field.dtype() == input.dtype) return field;
  return with_context("the input '" + input.name + "'", [&] {
    if (field.dtype() == float64 && input.dtype == int64) expect_exact_integers(field);
    return field.converted(input.dtype);
  });
}

bool wants_channels_last(const Shape& input, const io::Schema& images) {
  return input.size() == 2 ? images.channels_last : has_channels_last(input);
}

class Fitted : public io::Dataset {
 public:
  Fitted(io::DatasetPtr data, std::vector<InputSpec> inputs, const io::Schema* images)
      : data_(std::move(data)),
        inputs_(std::move(inputs)),
        transposes_(images != nullptr && wants_channels_last(inputs_.front().shape, *images)),
        unscales_(images != nullptr && inputs_.front().dtype == uint8) {}
  std::int64_t size() const override { return data_->size(); }
  std::optional<std::uint32_t> checksum() const override { return data_->checksum(); }
  const io::Dataset& original() const { return *data_; }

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

class Columns : public io::Dataset {
 public:
  explicit Columns(io::DatasetPtr table) : table_(std::move(table)) {}
  std::int64_t size() const override { return table_->size(); }
  std::optional<std::uint32_t> checksum() const override { return table_->checksum(); }

  io::Fields batch(const Ints& indices) const override {
    const io::Fields whole = table_->batch(indices);
    const Tensor& rows = whole.front();
    const std::int64_t width = rows.shape()[1];
    io::Fields fields;
    for (std::int64_t column = 0; column < width; ++column) {
      std::vector<double> values;
      for (std::int64_t at = column; at < rows.size(); at += width) values.push_back(rows.at(at));
      fields.emplace_back(Ints{rows.shape()[0], 1}, values);
    }
    fields.insert(fields.end(), whole.begin() + 1, whole.end());
    return fields;
  }

 private:
  io::DatasetPtr table_;
};

}  // namespace

const io::TaggedTexts* tagged_texts_in(const io::Dataset& fitted) {
  const auto* wrapper = dynamic_cast<const Fitted*>(&fitted);
  return wrapper != nullptr ? dynamic_cast<const io::TaggedTexts*>(&wrapper->original()) : nullptr;
}

io::DatasetPtr split_into_columns(io::DatasetPtr table) {
  return std::make_shared<Columns>(std::move(table));
}

io::DatasetPtr fitted_to(const std::vector<InputSpec>& inputs, io::DatasetPtr data,
                         const io::Schema* images) {
  return std::make_shared<Fitted>(std::move(data), inputs, images);
}

}  // namespace oarlock::fine_tune
