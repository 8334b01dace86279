#pragma once

#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "oarlock/tensor.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock::io {

/// The tensors of one sample, or of a batch: inputs, then labels.
using Fields = std::vector<Tensor>;

/// Samples that can be read in any order, by several threads at once. Each has the same fields.
class Dataset {
 public:
  virtual ~Dataset() = default;
  virtual std::int64_t size() const = 0;
  /// One tensor for each field, with these samples along its first axis.
  virtual Fields batch(const Ints& indices) const = 0;
  /// One sample, without that axis.
  virtual Fields sample(std::int64_t index) const;
  /// Of everything that the samples are made from. Checkpoints and ranks recognise their data by
  /// it; a data set without one is recognised only by its size and a few of its samples.
  virtual std::optional<std::uint32_t> checksum() const { return std::nullopt; }
};

using DatasetPtr = std::shared_ptr<const Dataset>;

/// The base for a data set that makes one sample at a time: define `size` and `sample`.
class SampleDataset : public Dataset {
 public:
  Fields sample(std::int64_t index) const override = 0;
  Fields batch(const Ints& indices) const override;
};

/// Draws for augmentation. While a DataLoader makes a sample, they depend on its seed, the epoch
/// and the sample's index alone. Anywhere else they follow `oarlock::seed`.
std::uint64_t random_bits();
/// In [0, 1).
double random_uniform();

/// Sample i is row i of each tensor. The storage is shared, not copied.
class TensorDataset : public Dataset {
 public:
  explicit TensorDataset(Fields fields);
  std::int64_t size() const override;
  Fields batch(const Ints& indices) const override;
  std::optional<std::uint32_t> checksum() const override;

 private:
  Fields fields_;
};

/// Some samples of another data set.
class Subset : public Dataset {
 public:
  Subset(DatasetPtr dataset, Ints indices);
  std::int64_t size() const override;
  Fields batch(const Ints& indices) const override;
  std::optional<std::uint32_t> checksum() const override;

 private:
  DatasetPtr dataset_;
  Ints indices_;
};

/// 0 to `count - 1` in an order that depends on the arguments alone, on every platform.
Ints permutation(std::int64_t count, std::uint64_t seed, std::int64_t epoch = 0);

/// How many of `samples` an `eval_split` of this share takes. An error if that is none or all.
std::int64_t held_out_count(std::int64_t samples, double share);

/// Chooses the samples of each batch, in place of `batch_size`, `shuffle` and `drop_last`.
class BatchSampler {
 public:
  virtual ~BatchSampler() = default;
  /// Batches in an epoch.
  virtual std::int64_t size() const = 0;
  virtual std::vector<Ints> batches(std::int64_t epoch) const = 0;
};

struct LoaderOptions {
  std::int64_t batch_size = 1;
  bool shuffle = false;
  bool drop_last = false;
  /// Of the order and the augmentation. By default, that of the latest `oarlock::seed`.
  std::optional<std::uint64_t> seed{};
  /// Threads that make batches ahead of their use. With 0, the caller makes each when it asks.
  int num_workers = 0;
  /// How many batches each worker may be ahead.
  int prefetch_factor = 2;
  std::shared_ptr<const BatchSampler> batch_sampler{};
};

/// The batches of one epoch, in order. Destroying it stops its workers and waits for them.
class Batches {
 public:
  Batches(Batches&&) noexcept;
  Batches& operator=(Batches&&) noexcept;
  ~Batches();

  /// Nothing after the last. What a worker threw is thrown here, in the place of its batch.
  std::optional<Fields> next();

  struct Iterator {
    Batches* batches;
    std::optional<Fields> current;
    const Fields& operator*() const { return *current; }
    void operator++() { current = batches->next(); }
    bool operator==(std::default_sentinel_t) const { return !current; }
  };
  Iterator begin() { return {this, next()}; }
  std::default_sentinel_t end() const { return {}; }

 private:
  friend class DataLoader;
  class OARLOCK_HIDDEN Workers;
  explicit Batches(std::unique_ptr<Workers> workers);

  std::unique_ptr<Workers> workers_;
};

/// Cuts a data set into batches. It has no position: a batch is a function of the seed, the epoch
/// and its number, whatever the number of workers.
///
///     for (const io::Fields& batch : loader.epoch(0)) ...
class DataLoader {
 public:
  explicit DataLoader(DatasetPtr dataset, LoaderOptions options = {});

  /// Batches in an epoch.
  std::int64_t size() const;
  const DatasetPtr& dataset() const { return dataset_; }
  /// With the seed filled in.
  const LoaderOptions& options() const { return options_; }

  /// The batches before `first_batch` are skipped without being read.
  Batches epoch(std::int64_t epoch, std::int64_t first_batch = 0) const;

 private:
  DatasetPtr dataset_;
  LoaderOptions options_;
};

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
  Fields batch(const Ints& indices) const override;
  std::optional<std::uint32_t> checksum() const override { return rows_.checksum(); }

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

/// From files such as `train-images-idx3-ubyte.gz`, `t10k-labels.idx1-ubyte` or
/// `emnist-digits-test-images-idx3-ubyte`.
LabelledImages read_idx_folder(const std::string& folder, Split split,
                               const Normalization& scaling = {});

/// A file's bytes, cut into pieces of `length`. Fields, both int64: a piece, and the byte that
/// follows each of its bytes. A file too short for one piece gives a shorter one. Text with a
/// byte order mark, or in a named `encoding`, becomes UTF-8 first.
class ByteText : public Dataset {
 public:
  ByteText(const std::string& path, std::int64_t length, const std::string& encoding = "");
  std::int64_t size() const override;
  Fields batch(const Ints& indices) const override;
  std::optional<std::uint32_t> checksum() const override;
  std::int64_t length() const { return length_; }

 private:
  std::vector<std::uint8_t> bytes_;
  std::int64_t length_;
};

}  // namespace oarlock::io

OARLOCK_API_END
