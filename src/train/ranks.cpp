#include "train/ranks.h"

#include <algorithm>
#include <exception>

#include "base/error.h"
#include "base/file_pages.h"
#include "comm/group.h"

namespace oarlock::train {
namespace {

using Exchange = Communicator::Exchange;

/// Bytes that are read in the order in which they were written.
class Packet {
 public:
  Packet() = default;
  explicit Packet(std::vector<std::byte> bytes) : bytes_(std::move(bytes)) {}

  std::span<const std::byte> bytes() const { return bytes_; }
  bool has_more() const { return position_ < bytes_.size(); }

  void put(const void* data, std::size_t size) {
    const auto* first = static_cast<const std::byte*>(data);
    bytes_.insert(bytes_.end(), first, first + size);
  }
  void take(void* data, std::size_t size) {
    if (size > bytes_.size() - position_) fail("the ranks are out of step");
    std::copy_n(bytes_.data() + position_, size, static_cast<std::byte*>(data));
    position_ += size;
  }

  void put_number(std::int64_t number) { put(&number, sizeof number); }
  std::int64_t take_number() {
    std::int64_t number = 0;
    take(&number, sizeof number);
    return number;
  }

  void put_text(std::string_view text) {
    put_number(std::ssize(text));
    put(text.data(), text.size());
  }
  std::string take_text() {
    std::string text(take_number(), '\0');
    take(text.data(), text.size());
    return text;
  }

  void put_type(const Tensor& tensor) {
    put_number(static_cast<std::int64_t>(tensor.dtype()));
    put_number(std::ssize(tensor.shape()));
    for (const std::int64_t size : tensor.shape()) put_number(size);
  }
  /// Returns an uninitialised tensor of the type that `put_type` wrote.
  Tensor take_type() {
    const auto dtype = static_cast<DType>(take_number());
    Ints shape(take_number());
    for (std::int64_t& size : shape) size = take_number();
    return Tensor::uninitialized(shape, dtype);
  }

 private:
  std::vector<std::byte> bytes_;
  std::size_t position_ = 0;
};

void broadcast(void* data, std::size_t bytes) {
  if (!has_other_ranks()) return;
  comm::processes().run({Exchange::Kind::broadcast, data, static_cast<std::int64_t>(bytes), uint8});
}

Packet from_first_rank(const Packet& own) {
  std::vector<std::byte> bytes(own.bytes().begin(), own.bytes().end());
  bytes.resize(train::from_first_rank(std::ssize(bytes)));
  broadcast(bytes.data(), bytes.size());
  return Packet(std::move(bytes));
}

}  // namespace

bool has_other_ranks() { return comm::process_count() > 1; }
bool is_first_rank() { return comm::process_rank() == 0; }

std::int64_t sum_over_ranks(std::int64_t own) {
  if (has_other_ranks()) comm::processes().run({.data = &own, .count = 1, .dtype = int64});
  return own;
}

Ints max_over_ranks(Ints own) {
  if (!has_other_ranks()) return own;
  comm::processes().run({.data = own.data(),
                         .count = std::ssize(own),
                         .dtype = int64,
                         .combine = Communicator::Combine::max});
  return own;
}

std::int64_t from_first_rank(std::int64_t own) {
  broadcast(&own, sizeof own);
  return own;
}

Tensor from_first_rank(const Tensor& own) {
  Tensor copy = own.clone();
  broadcast(copy.data(), copy.bytes());
  return copy;
}

std::vector<std::vector<Tensor>> gather_from_ranks(const std::vector<Tensor>& own) {
  if (!has_other_ranks()) return {own};
  Packet sent;
  for (const Tensor& tensor : own) {
    sent.put_type(tensor);
    sent.put(tensor.data(), tensor.bytes());
  }
  std::vector<std::vector<Tensor>> all;
  for (std::vector<std::byte>& bytes : comm::processes().all_gather(sent.bytes())) {
    std::vector<Tensor>& tensors = all.emplace_back();
    for (Packet packet(std::move(bytes)); packet.has_more();) {
      const Tensor& tensor = tensors.emplace_back(packet.take_type());
      packet.take(tensor.data(), tensor.bytes());
    }
  }
  return all;
}

void on_first_rank(FunctionRef<void()> action) {
  if (!has_other_ranks()) return action();
  Packet message;
  std::exception_ptr error;
  try {
    if (is_first_rank()) action();
  } catch (const std::exception& caught) {
    message.put_text(caught.what());
    error = std::current_exception();
  }
  message = from_first_rank(message);
  if (error) std::rethrow_exception(error);
  if (message.has_more()) fail("on rank 0: {}", message.take_text());
}

Checkpoint read_on_first_rank(const std::string& path) {
  Checkpoint file;
  on_first_rank([&] { file = read_checkpoint(path); });
  if (!has_other_ranks()) return file;
  Packet index;
  index.put_number(file.layout ? static_cast<std::int64_t>(*file.layout) : -1);
  index.put_number(std::ssize(file.metadata));
  for (const auto& [key, value] : file.metadata) {
    index.put_text(key);
    index.put_text(value);
  }
  for (const auto& [name, tensor] : file.tensors) {
    index.put_text(name);
    index.put_type(tensor);
  }
  index = from_first_rank(index);
  if (!is_first_rank()) {
    if (const std::int64_t layout = index.take_number(); layout >= 0) {
      file.layout = static_cast<WeightLayout>(layout);
    }
    for (std::int64_t left = index.take_number(); left > 0; --left) {
      const std::string key = index.take_text();
      file.metadata[key] = index.take_text();
    }
    while (index.has_more()) {
      const std::string name = index.take_text();
      file.tensors[name] = index.take_type();
    }
  }
  for (const auto& [name, tensor] : file.tensors) {
    broadcast(tensor.data(), tensor.bytes());
    release_file_pages(tensor.data(), tensor.bytes());
  }
  return file;
}

}  // namespace oarlock::train
