#include "device/cell.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/quantization.h"

namespace oarlock {

std::uint64_t next_serial() {
  static std::atomic<std::uint64_t> serial{0};
  return serial.fetch_add(1, std::memory_order_relaxed) + 1;
}

bool DerivedForm::find(std::uint64_t version, std::vector<DeviceBuffer>& into) const {
  const std::lock_guard lock(mutex_);
  if (version_ != version) return false;
  into.insert(into.end(), buffers_.begin(), buffers_.end());
  return true;
}

std::vector<DeviceBuffer> DerivedForm::release() {
  const std::lock_guard lock(mutex_);
  version_.reset();
  if (std::ranges::any_of(buffers_, &DeviceBuffer::is_shared)) buffers_.clear();
  return std::exchange(buffers_, {});
}

void DerivedForm::store(std::uint64_t version, std::vector<DeviceBuffer> buffers) {
  const std::lock_guard lock(mutex_);
  version_ = version;
  buffers_ = std::move(buffers);
}

std::vector<DeviceBuffer> DerivedForm::buffers() const {
  const std::lock_guard lock(mutex_);
  return buffers_;
}

bool Cell::has_value() const {
  const std::lock_guard lock(mutex_);
  return type_.has_value();
}

std::optional<Cell::Type> Cell::type() const {
  const std::lock_guard lock(mutex_);
  return type_;
}

std::uint64_t Cell::version() const {
  const std::lock_guard lock(mutex_);
  return storage_.copies ? storage_.copies->whole().version() : version_;
}

Tensor Cell::get() const {
  const std::lock_guard lock(mutex_);
  if (storage_.copies) return storage_.copies->whole().get();
  return type_ ? storage_.format.widened(host_value(), type_->shape) : Tensor();
}

Tensor Cell::stored() const {
  const std::lock_guard lock(mutex_);
  return storage_.copies ? storage_.copies->whole().stored() : host_value();
}

void Cell::set_narrow(Tensor stored) {
  const WeightFormat format{stored.dtype()};
  Ints shape = stored.shape();
  set_narrow(std::move(stored), format, std::move(shape));
}

void Cell::set_narrow(Tensor stored, WeightFormat format, Ints shape) {
  replace({.host = std::move(stored), .format = format}, Type{std::move(shape), float32});
}

WeightFormat Cell::format() const {
  const std::lock_guard lock(mutex_);
  // The replicas may have widened their copies since.
  if (storage_.copies && storage_.format.is_narrow()) return storage_.copies->whole().format();
  return storage_.format;
}

bool Cell::fits(const Ints& shape, DType dtype) const {
  const std::lock_guard lock(mutex_);
  return type_ && ((type_->shape == shape && type_->dtype == dtype) || is_stored_as(shape, dtype));
}

void Cell::set(Tensor value) {
  std::optional<Type> type;
  if (value.defined()) type = {value.shape(), value.dtype()};
  replace({.host = std::move(value)}, std::move(type));
}

Cell::Resident Cell::on(const Device& device, const Ints& shape, DType dtype) {
  const std::lock_guard lock(mutex_);
  if (!type_) return {};
  const bool as_stored = is_stored_as(shape, dtype);
  if (!as_stored && (type_->shape != shape || type_->dtype != dtype)) return {};
  if (storage_.copies) return storage_.copies->whole().on(device, shape, dtype);
  if (storage_.format.is_narrow() && !as_stored) {
    storage_ = {.host = storage_.format.widened(host_value(), shape)};
    version_ = next_serial();
  }
  if (storage_.buffer.device() != &device) {
    storage_ = {.buffer = device.upload(host_value()), .format = storage_.format};
  }
  return {storage_.buffer, version_};
}

bool Cell::is_on(const Device& device) const {
  const std::lock_guard lock(mutex_);
  return storage_.copies || storage_.buffer.device() == &device ||
         (storage_.host.defined() && device.shares_host_memory());
}

void Cell::set(DeviceBuffer buffer, Type type) {
  replace({.buffer = std::move(buffer)}, std::move(type));
}

void Cell::overwritten(const DeviceBuffer& buffer) {
  const std::lock_guard lock(mutex_);
  const auto is_written = [&](const DeviceBuffer& own) {
    return own.device() == buffer.device() && own.address() == buffer.address();
  };
  if (storage_.copies && is_written(storage_.copies->whole().storage().buffer))
    storage_ = {.buffer = buffer};
  if (is_written(storage_.buffer)) version_ = next_serial();
}

std::shared_ptr<DerivedForm> Cell::form(const std::string& key) {
  const std::lock_guard lock(mutex_);
  return forms_.find_or_make(key, [] { return std::make_shared<DerivedForm>(); });
}

void Cell::distribute(std::shared_ptr<ReplicaCopies> copies, Type type, WeightFormat format) {
  {
    // Replicas derive from their own cells, so nothing would refresh these.
    const std::lock_guard lock(mutex_);
    forms_.for_each([](DerivedForm& form) { form.release(); });
  }
  replace({.copies = std::move(copies), .format = format}, std::move(type));
}

std::shared_ptr<ReplicaCopies> Cell::copies() const {
  const std::lock_guard lock(mutex_);
  return storage_.copies;
}

void Cell::drop_copies() {
  const std::lock_guard lock(mutex_);
  if (!storage_.copies) return;
  storage_ = storage_.copies->whole().storage();
  version_ = next_serial();
}

Cell::Storage Cell::storage() const {
  const std::lock_guard lock(mutex_);
  return storage_;
}

void Cell::replace(Storage storage, std::optional<Type> type) {
  const std::lock_guard lock(mutex_);
  // The old value is freed with the argument, outside the lock.
  std::swap(storage_, storage);
  type_ = std::move(type);
  version_ = next_serial();
}

Tensor Cell::host_value() const {
  if (!type_ || !storage_.buffer.defined()) return storage_.host;
  const WeightFormat& format = storage_.format;
  return storage_.buffer.device()->download(storage_.buffer, format.stored_shape(type_->shape),
                                            format.is_narrow() ? format.dtype : type_->dtype);
}

bool Cell::is_stored_as(const Ints& shape, DType dtype) const {
  const WeightFormat& format = storage_.format;
  if (!type_ || !format.is_narrow() || format.dtype != dtype) return false;
  if (!format.is_quantized()) return shape == type_->shape;
  // A steady step asks this, and must not allocate.
  return std::ranges::equal(shape, quantized_sizes(type_->shape, format.quantization, format.axis));
}

}  // namespace oarlock
