#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "oarlock/tensor.h"

namespace oarlock::io {

/// Samples that can be read in any order. Each has the same fields: inputs, then labels.
class Dataset {
 public:
  virtual ~Dataset() = default;
  virtual std::int64_t size() const = 0;
  /// One tensor for each field, with these samples along its first axis.
  virtual std::vector<Tensor> batch(const Ints& indices) const = 0;
};

using DatasetPtr = std::shared_ptr<const Dataset>;

/// Sample i is row i of each tensor. The storage is shared, not copied.
class TensorDataset : public Dataset {
 public:
  explicit TensorDataset(std::vector<Tensor> fields);
  std::int64_t size() const override;
  std::vector<Tensor> batch(const Ints& indices) const override;

 private:
  std::vector<Tensor> fields_;
};

/// Some samples of another data set.
class Subset : public Dataset {
 public:
  Subset(DatasetPtr dataset, Ints indices);
  std::int64_t size() const override;
  std::vector<Tensor> batch(const Ints& indices) const override;

 private:
  DatasetPtr dataset_;
  Ints indices_;
};

struct BatchOptions {
  std::int64_t batch_size = 1;
  bool shuffle = false;
  bool drop_last = false;
  std::uint64_t seed = 0;
};

/// 0 to `count - 1` in an order that depends on the arguments alone, on every platform.
Ints permutation(std::int64_t count, std::uint64_t seed, std::int64_t epoch = 0);

/// The indices of each batch of one epoch.
std::vector<Ints> epoch_batches(std::int64_t samples, const BatchOptions& options,
                                std::int64_t epoch = 0);

/// One IDX file, plain or gzip. Signed 8-bit and 16-bit integers become int32.
Tensor read_idx(const std::string& path);

/// Pixels are (value - mean) / std, where uint8 values are first scaled to [0, 1]. Each list has
/// one number, or one for each channel.
struct Normalization {
  std::vector<double> mean = {0};
  std::vector<double> std = {1};
};

/// Fields: a float32 image, [C, H, W], and an int64 label.
class LabelledImages : public Dataset {
 public:
  /// `images` is [N, H, W] or [N, C, H, W], and `labels` has N integers, none negative.
  LabelledImages(const Tensor& images, const Tensor& labels, const Normalization& scaling = {});
  std::int64_t size() const override { return rows_.size(); }
  std::vector<Tensor> batch(const Ints& indices) const override;

  const Ints& image_shape() const { return image_shape_; }
  /// The largest label, plus one.
  std::int64_t classes() const { return classes_; }

 private:
  TensorDataset rows_;
  Ints image_shape_;
  std::int64_t classes_ = 0;
  Normalization scaling_;
};

enum class Split : std::uint8_t { train, test };

/// Whether the folder has a file of that split, such as `train-images-idx3-ubyte.gz`,
/// `t10k-labels.idx1-ubyte` or `emnist-digits-test-images-idx3-ubyte`.
bool has_idx_split(const std::string& folder, Split split);
LabelledImages read_idx_folder(const std::string& folder, Split split,
                               const Normalization& scaling = {});

/// A file's bytes, cut into pieces of `length`. Fields, both int64: a piece, and the byte that
/// follows each of its bytes. A file too short for one piece gives a shorter one.
class ByteText : public Dataset {
 public:
  ByteText(const std::string& path, std::int64_t length);
  std::int64_t size() const override;
  std::vector<Tensor> batch(const Ints& indices) const override;
  std::int64_t length() const { return length_; }

 private:
  std::vector<std::uint8_t> bytes_;
  std::int64_t length_;
};

}  // namespace oarlock::io
