// Makes data from tensors, texts and files.

#include "c_api/handles.h"

namespace ol = oarlock;
using namespace oarlock::c_api;

ol::io::DataOptions ol::c_api::reading_of(const oarlock_data_options& options) {
  using namespace ol::io;
  DataOptions reading{.labels = options.unlabelled != 0 ? Labels::none : Labels::classes,
                      .label = text_of(options.label),
                      .split = options.test_split != 0 ? Split::test : Split::train,
                      .standardize = options.standardize != 0,
                      .encoding = text_of(options.encoding)};
  for (std::int64_t i = 0; i < count_or(options.column_count, 0, "column_count"); ++i) {
    reading.inputs.emplace_back(given(given(options.columns, "columns")[i], "a column"));
  }
  const std::int64_t count = count_or(options.scaling_count, 0, "scaling_count");
  require((count > 0) == (options.mean != nullptr || options.std != nullptr),
          "mean and std go with a scaling_count");
  if (count == 0) return reading;
  Normalization& scaling = reading.scaling.emplace();
  if (options.mean != nullptr) scaling.mean.assign(options.mean, options.mean + count);
  if (options.std != nullptr) scaling.std.assign(options.std, options.std + count);
  return reading;
}

oarlock_status* oarlock_data_from_tensors(const oarlock_tensor* tensors, int64_t count,
                                          oarlock_data** data) {
  return guarded([&] {
    oarlock_data*& result = cleared(data, "data");
    require(count > 0, "data needs at least one tensor");
    ol::io::Fields fields;
    for (int64_t i = 0; i < count; ++i) fields.push_back(copy_of(given(tensors, "tensors")[i]));
    result = new oarlock_data{std::make_shared<ol::io::TensorDataset>(fields), fields.back()};
  });
}

oarlock_status* oarlock_data_from_texts(oarlock_model* model, const char* const* texts,
                                        int64_t count, const oarlock_tensor* labels,
                                        oarlock_data** data) {
  if (data != nullptr) *data = nullptr;
  return with_tuner(model, [&] {
    require(count > 0, "data needs at least one text");
    std::vector<std::string> column;
    for (int64_t i = 0; i < count; ++i)
      column.emplace_back(given(given(texts, "texts")[i], "a text"));
    oarlock_data*& result = cleared(data, "data");
    result = new oarlock_data{
        model->tuner.texts({column}, labels == nullptr ? ol::Tensor() : copy_of(*labels)),
        {},
        model->tuner.loss()};
  });
}

oarlock_status* oarlock_data_open(oarlock_model* model, const char* path,
                                  const oarlock_data_options* options, oarlock_data** data) {
  if (data != nullptr) *data = nullptr;
  return with_tuner(model, [&] {
    oarlock_data*& result = cleared(data, "data");
    const ol::io::Data opened =
        model->tuner.open_data(given(path, "path"), reading_of(options_of(options)));
    model->data_notes.insert(model->data_notes.end(), opened.notes.begin(), opened.notes.end());
    result = new oarlock_data{opened.dataset, {}, model->tuner.loss()};
  });
}

int64_t oarlock_data_size(const oarlock_data* data) {
  return data == nullptr ? 0 : data->samples->size();
}

void oarlock_data_free(oarlock_data* data) { delete data; }
