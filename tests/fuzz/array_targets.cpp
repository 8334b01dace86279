// The files that hold tensors. What is read must also survive being written and read again.

#include <zip.h>

#include <algorithm>
#include <cstring>

#include "data/files.h"
#include "formats/npy.h"
#include "fuzz/target.h"
#include "oarlock/checkpoint.h"
#include "oarlock/io/data.h"
#include "oarlock/io/npy.h"

namespace oarlock::fuzz {
namespace {

using namespace std::string_literals;

std::string content_of(const Tensor& tensor) { return formats::encode_npy(tensor); }

void check_round_trip(const Tensor& tensor) {
  // The sizes of an empty one may pass the limit once its type is widened.
  if (tensor.size() == 0) return;
  const std::string bytes = content_of(tensor);
  expect(content_of(formats::decode_npy(bytes, "a copy")) == bytes, "an array has changed");
}

void open_and_sample(const std::string& path, const io::DataOptions& options) {
  io::Data data;
  if (!succeeds([&] { data = io::open_data(path, options); }, path)) return;
  succeeds([&] { data.dataset->batch({0, data.dataset->size() - 1}); });
}

std::string counting(std::size_t bytes) {
  std::string text;
  while (text.size() < bytes) text += static_cast<char>(text.size() % 3);
  return text;
}

template <class Number>
std::string little_endian(std::size_t value) {
  const auto number = static_cast<Number>(value);
  return {reinterpret_cast<const char*>(&number), sizeof(Number)};
}

template <class Number>
std::size_t number_at(const std::string& bytes, std::size_t at) {
  Number number = 0;
  if (at + sizeof(Number) <= bytes.size()) std::memcpy(&number, &bytes[at], sizeof(Number));
  return number;
}

Files npy_seeds() {
  Files files = {npy("<f4", "", 4), npy("|u1", "1, 5, 2, 3", 30), npy("<f8", "0, 3", 0),
                 content_of(Tensor({2, 3}, float32))};
  for (const std::string type : {"<f2", ">f4", "<i8", ">i4", "|b1", "|i1", "<u2", "<u4", "<u8"}) {
    files.push_back(npy(type, "2, 1L, 2", 4 * (type[2] - '0'), files.size() % 2 == 0));
  }
  return files;
}

void read_npy(const std::string& path) {
  // A sanitizer sees the end of a block on the heap, but not that of a mapped file.
  const std::string bytes = bytes_of(path);
  const std::vector<char> exact(bytes.begin(), bytes.end());
  succeeds([&] { formats::decode_npy({exact.data(), exact.size()}, path); });
  check_round_trip(io::read_npy(path));
  open_and_sample(path, {.labels = io::Labels::none, .as_images = true});
  open_and_sample(path, {.labels = io::Labels::none, .scaling = io::Normalization{{1}, {2}}});
}

std::string mutate_npy(const std::string& file, Mutator& mutator) {
  constexpr std::size_t kPrefix = 10;
  const std::size_t length = number_at<std::uint16_t>(file, kPrefix - 2);
  if (file.size() < kPrefix + length || mutator.one_in(4)) return mutator.bytes(file);
  const std::string header = mutator.text(file.substr(kPrefix, length));
  std::string result = file.substr(0, kPrefix - 2) + little_endian<std::uint16_t>(header.size()) +
                       header + file.substr(kPrefix + length);
  succeeds([&] { result.resize(std::min<std::int64_t>(formats::npy_length(result, ""), 2048)); });
  return result;
}

Files npz_seeds() {
  return {zipped(npy("<f4", "2, 3", 24), npy("|u1", "2,", 2), false),
          zipped(npy("|u1", "1, 5, 2, 3", 30), npy("<f2", "1, 2", 4), false),
          zipped(npy(">i2", "2, 2, 2", 16), npy("<i8", "2, 1", 16), true)};
}

void read_npz(const std::string& path) {
  for (const auto& [name, array] : io::read_npz(path)) check_round_trip(array);
  open_and_sample(path, {.as_images = true});
  open_and_sample(path, {.labels = io::Labels::values, .scaling = io::Normalization{{1}, {2}}});
}

/// Half of the time the arrays change inside a sound archive, whose checksums let them be read.
std::string mutate_npz(const std::string& file, Mutator& mutator) {
  if (mutator.one_in(2)) return mutator.bytes(file);
  Files arrays;
  succeeds([&] {
    for (const auto& entry : io::read_npz(write_scratch("parent.npz", file))) {
      arrays.push_back(content_of(entry.second));
    }
  });
  static const Files others = npy_seeds();
  while (arrays.size() < 2) arrays.push_back(mutator.among(others));
  std::string& changed = arrays[mutator.below(2)];
  changed = mutate_npy(changed, mutator);
  return zipped(arrays[0], arrays[1], mutator.one_in(4));
}

Files idx_seeds() {
  using io_test::idx;
  return {idx({2, 2, 3}, counting(12)),       gzipped(idx({2, 1, 2, 2}, counting(8))),
          idx({2}, counting(2), 0x09),        idx({2, 1, 1}, counting(4), 0x0B),
          idx({2}, counting(8), 0x0C),        idx({2, 1, 2}, counting(16), 0x0D),
          gzipped(idx({}, counting(8), 0x0E))};
}

void read_idx(const std::string& path) {
  const Tensor array = io::read_idx(path);
  check_round_trip(array);
  succeeds([&] { io::LabelledImages(array, Tensor({2}, uint8)).batch({1}); });
  succeeds([&] { io::LabelledImages(Tensor({2, 1, 1}, uint8), array).batch({1}); });
}

std::string mutate_idx(const std::string& file, Mutator& mutator) {
  if (mutator.one_in(16)) return gzipped(file);
  if (!mutator.one_in(4)) return mutator.bytes(file);
  std::vector<std::uint32_t> shape(mutator.below(6));
  const char type = mutator.among("\x08\x09\x0B\x0C\x0D\x0E"s);
  std::uint64_t bytes = type < 0x0B ? 1 : (type == 0x0B ? 2 : (type == 0x0E ? 8 : 4));
  for (std::uint32_t& size : shape) bytes *= size = mutator.integer();
  return io_test::idx(shape, counting(bytes % 1024), type);
}

Files safetensors_seeds() {
  const std::string path = scratch_path("seed.safetensors");
  save({{"w", Tensor::full({2, 2}, 1)}, {"n", Tensor({1}, int64)}}, path, {{"key", "value"}});
  return {bytes_of(path),
          safetensors(R"({"a":{"dtype":"BOOL","shape":[1],"data_offsets":[0,1]},)"
                      R"("b":{"dtype":"F16","shape":[2,1],"data_offsets":[1,5]},)"
                      R"("c":{"dtype":"F64","shape":[0,3],"data_offsets":[5,5]}})",
                      counting(5)),
          safetensors(R"({"__metadata__":{"format":"pt"},)"
                      R"("a":{"dtype":"BF16","shape":[],"data_offsets":[0,2]},)"
                      R"("b":{"dtype":"I32","shape":[1],"data_offsets":[2,6]},)"
                      R"("c":{"dtype":"U8","shape":[2],"data_offsets":[6,8]}})",
                      counting(8)),
          safetensors(R"( {"a":{"dtype":"F4","shape":[1,2],"data_offsets":[0,1]},)"
                      R"("b":{"dtype":"U64","shape":[1],"data_offsets":[1,9]},)"
                      R"("c":{"dtype":"F8_E4M3","shape":[2],"data_offsets":[9,11]}})",
                      counting(11))};
}

void read_safetensors(const std::string& path) {
  std::size_t bytes = 0;
  for (const auto& [name, tensor] : read_checkpoint(path).tensors) {
    check_round_trip(tensor);
    bytes += tensor.bytes();
  }
  // Four bits that become a float32 grow the most.
  expect(bytes < 8 * std::filesystem::file_size(path), "the tensors outgrow their file");
}

std::string mutate_safetensors(const std::string& file, Mutator& mutator) {
  constexpr std::size_t kPrefix = 8;
  const std::size_t length = number_at<std::uint64_t>(file, 0);
  if (file.size() < kPrefix || length > file.size() - kPrefix || mutator.one_in(4)) {
    return mutator.bytes(file);
  }
  return safetensors(mutator.json(file.substr(kPrefix, length)), file.substr(kPrefix + length));
}

}  // namespace

std::string npy(const std::string& type, const std::string& shape, std::size_t bytes,
                bool fortran) {
  const std::string header = "{'descr': '" + type +
                             "', 'fortran_order': " + (fortran ? "True" : "False") +
                             ", 'shape': (" + shape + "), }\n";
  return "\x93NUMPY\1\0"s + little_endian<std::uint16_t>(header.size()) + header + counting(bytes);
}

std::string zipped(const std::string& inputs, const std::string& labels, bool deflate) {
  const std::string path = scratch_path("packed.zip");
  zip_t* archive = zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  for (const auto& [name, bytes] : {std::pair{"x.npy", &inputs}, std::pair{"label.npy", &labels}}) {
    const zip_int64_t index =
        zip_file_add(archive, name, zip_source_buffer(archive, bytes->data(), bytes->size(), 0), 0);
    zip_set_file_compression(archive, index, deflate ? ZIP_CM_DEFLATE : ZIP_CM_STORE, 0);
    zip_file_set_mtime(archive, index, 1'000'000'000, 0);
  }
  zip_close(archive);
  return bytes_of(path);
}

std::string safetensors(const std::string& header, const std::string& data) {
  return little_endian<std::uint64_t>(header.size()) + header + data;
}

const Target kIdx{"idx", "images-idx3-ubyte", read_idx, idx_seeds, mutate_idx};
const Target kNpy{"npy", "array.npy", read_npy, npy_seeds, mutate_npy};
const Target kNpz{"npz", "arrays.npz", read_npz, npz_seeds, mutate_npz};
const Target kSafetensors{"safetensors", "weights.safetensors", read_safetensors, safetensors_seeds,
                          mutate_safetensors};

}  // namespace oarlock::fuzz
