#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "base/error.h"
#include "base/interrupt.h"
#include "data/draws.h"
#include "data/fingerprint.h"
#include "module.h"
#include "oarlock/io.h"
#include "without_gil.h"

namespace oarlock::python {
namespace {

std::atomic<int> threads_in_python{0};
std::atomic<std::thread::id> exiting_thread;

/// Takes the GIL on any thread. Once the interpreter is ending that would kill the thread, so it
/// is refused.
class WithGil {
 public:
  WithGil() {
    ++threads_in_python;
    const std::thread::id exiting = exiting_thread;
    if (exiting != std::thread::id() && exiting != std::this_thread::get_id()) {
      --threads_in_python;
      fail("a data set cannot be read while Python exits");
    }
    state_ = PyGILState_Ensure();
  }
  ~WithGil() {
    PyGILState_Release(state_);
    --threads_in_python;
  }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;

 private:
  PyGILState_STATE state_;
};

void let_workers_finish() {
  exiting_thread = std::this_thread::get_id();
  const WithoutGil unlocked;
  while (threads_in_python > 0) usleep(1000);
}

/// A reference that any thread may drop.
std::shared_ptr<PyObject> shared(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* kept) {
            try {
              const WithGil locked;
              Py_DECREF(kept);
            } catch (const Error&) {
              // The process is ending, and the object with it.
            }
          }};
}

std::int64_t length_of(nb::handle object) {
  const WithGil locked;
  return static_cast<std::int64_t>(nb::len(object));
}

/// As in Python, whatever `except Exception` lets pass.
bool is_python_interrupt(const std::exception& error) {
  const auto* raised = dynamic_cast<const nb::python_error*>(&error);
  if (raised == nullptr) return false;
  const WithGil locked;
  return !raised->matches(PyExc_Exception);
}

/// Over an `oarlock.io.loader._Source`.
class PythonDataset : public io::SampleDataset, public io::Rewindable {
 public:
  explicit PythonDataset(nb::handle source) : source_(shared(source)) {}

  std::int64_t size() const override { return length_of(source_.get()); }

  io::Fields sample(std::int64_t index) const override {
    const WithGil locked;
    return from<io::Fields>(member("sample")(index));
  }

  io::Fields batch(const Ints& indices) const override {
    const WithGil locked;
    if (member("collate_fn").is_none()) return SampleDataset::batch(indices);
    nb::list samples;
    for (const std::int64_t index : indices) {
      const io::DrawGuard draws(index);
      samples.append(member("dataset")[nb::int_(index)]);
    }
    return from<io::Fields>(member("collate")(samples));
  }

  std::optional<std::uint32_t> checksum() const override {
    const WithGil locked;
    const nb::object sum = member("checksum")();
    if (sum.is_none()) return std::nullopt;
    return static_cast<std::uint32_t>(from<std::int64_t>(sum));
  }

  void rewind_after(FunctionRef<void()> read) const override {
    const WithGil locked;
    const nb::object rewind = member("remember_generators")();
    read();
    rewind();
  }

 private:
  nb::object member(const char* name) const { return nb::getattr(source_.get(), name); }

  std::shared_ptr<PyObject> source_;
};

class PythonSampler : public io::BatchSampler {
 public:
  explicit PythonSampler(nb::handle sampler) : sampler_(shared(sampler)) {}

  std::int64_t size() const override { return length_of(sampler_.get()); }

  std::vector<Ints> batches(std::int64_t epoch) const override {
    const WithGil locked;
    const nb::handle sampler(sampler_.get());
    if (nb::hasattr(sampler, "set_epoch")) sampler.attr("set_epoch")(epoch);
    return from<std::vector<Ints>>(nb::list(sampler));
  }

 private:
  std::shared_ptr<PyObject> sampler_;
};

io::DatasetPtr dataset_of(nb::handle source) {
  const nb::object native = source.attr("native");
  if (native.is_none()) return std::make_shared<PythonDataset>(source);
  return unwrap<io::DatasetPtr>(native, "a data set");
}

using SharedBatches = std::shared_ptr<io::Batches>;

SharedBatches start_epoch(nb::handle handle, std::int64_t epoch, std::int64_t first) {
  const auto loader = unwrap<io::DataLoader>(handle, "a DataLoader");
  // Its workers may be waiting for the GIL.
  const auto stop = [](io::Batches* batches) {
    const WithoutGil unlocked;
    delete batches;
  };
  const WithoutGil unlocked;
  return {new io::Batches(loader.epoch(epoch, first)), stop};
}

nb::object next_batch(nb::handle handle) {
  const auto batches = unwrap<SharedBatches>(handle, "batches");
  const std::optional<io::Fields> batch = without_gil([&] { return batches->next(); });
  return batch ? to_python(*batch) : nb::none();
}

io::DatasetPtr tensor_dataset(const std::vector<nb::handle>& arrays) {
  const auto keep = std::make_shared<std::vector<std::shared_ptr<void>>>();
  io::Fields fields;
  for (const nb::handle array : arrays) {
    const Tensor view = view_array(array, *keep);
    fields.push_back(Tensor::borrow(view.data(), view.shape(), view.dtype(), keep));
  }
  return std::make_shared<io::TensorDataset>(std::move(fields));
}

/// Whoever waits for its workers must not hold the GIL.
io::DataLoader new_loader(nb::handle source, nb::handle sampler, nb::handle dict) {
  io::LoaderOptions options;
  std::optional<std::int64_t> seed;
  const Fields fields(dict);
  fields("batch_size", options.batch_size)("shuffle", options.shuffle);
  fields("drop_last", options.drop_last)("num_workers", options.num_workers);
  fields("prefetch_factor", options.prefetch_factor)("seed", seed);
  options.seed = seed;
  if (!sampler.is_none()) options.batch_sampler = std::make_shared<PythonSampler>(sampler);
  return io::DataLoader(dataset_of(source), options);
}

}  // namespace

void bind_data(const Module& module) {
  pthread_atfork(nullptr, nullptr, [] { threads_in_python = 0; });
  set_interrupt_test(is_python_interrupt);
  module.def("let_workers_finish", let_workers_finish);
  module.def("tensor_dataset", tensor_dataset);
  module.def("dataset_size", [](nb::handle dataset) {
    return unwrap<io::DatasetPtr>(dataset, "a data set")->size();
  });
  module.def("dataset_checksum", [](nb::handle handle) {
    const auto dataset = unwrap<io::DatasetPtr>(handle, "a data set");
    const std::optional<std::uint32_t> sum = without_gil([&] { return dataset->checksum(); });
    return sum ? to_python(std::int64_t{*sum}) : nb::none();
  });
  module.def("dataset_sample", [](nb::handle handle, std::int64_t index) {
    const auto dataset = unwrap<io::DatasetPtr>(handle, "a data set");
    const WithoutGil unlocked;
    return dataset->sample(index);
  });
  module.def("new_loader", new_loader);
  module.def("loader_size", [](nb::handle loader) {
    return unwrap<io::DataLoader>(loader, "a DataLoader").size();
  });
  module.def("start_epoch", start_epoch);
  module.def("next_batch", next_batch);
  module.def("random_bits", [] { return static_cast<std::int64_t>(io::random_bits() >> 1U); });
}

}  // namespace oarlock::python
