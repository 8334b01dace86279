// The only code that links MPI. It is a library of its own, so that Oarlock runs where there is no
// MPI, and so that a cluster can build this one file against its own.

#include <mpi.h>

#include <array>
#include <cstring>
#include <stdexcept>

#include "comm/transport.h"

namespace oarlock::comm {
namespace {

constexpr const char* kOutOfStep =
    "the ranks are out of step: each must run the same programs in the same order";

void check(int code) {
  if (code == MPI_SUCCESS) return;
  int kind = 0;
  MPI_Error_class(code, &kind);
  if (kind == MPI_ERR_TRUNCATE) throw std::runtime_error(kOutOfStep);
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  throw std::runtime_error("MPI failed: " + std::string(text.data(), length));
}

/// What a function of MPI's leaves in its last argument.
template <class Result, class Function, class... Args>
Result ask(Function function, Args... args) {
  Result result{};
  check(function(args..., &result));
  return result;
}

// A request is a pointer in some MPIs and an int in others.
using Handle = std::array<MPI_Request, 1>;
static_assert(sizeof(Handle) <= sizeof(std::uintptr_t));

class Mpi final : public Transport {
 public:
  bool initialized() const override { return ask<int>(MPI_Initialized) != 0; }
  bool finalized() const override { return ask<int>(MPI_Finalized) != 0; }
  void initialize() override {
    const int granted = ask<int>(MPI_Init_thread, nullptr, nullptr, int{MPI_THREAD_SERIALIZED});
    if (granted >= MPI_THREAD_SERIALIZED) return;
    throw std::runtime_error(
        "this MPI does not grant MPI_THREAD_SERIALIZED, which Oarlock needs: use an MPI that was "
        "built with support for threads");
  }
  void finalize() override { MPI_Finalize(); }

  int rank() const override { return ask<int>(MPI_Comm_rank, MPI_COMM_WORLD); }
  int size() const override { return ask<int>(MPI_Comm_size, MPI_COMM_WORLD); }
  Request connect() override {
    any_thread_may_call_ = ask<int>(MPI_Query_thread) >= MPI_THREAD_SERIALIZED;
    check_thread();
    return begin(MPI_Comm_idup, MPI_COMM_WORLD, &channel_);
  }

  Request send(int peer, int tag, std::span<const std::byte> data) override {
    return begin(MPI_Isend, data.data(), static_cast<int>(data.size()), MPI_BYTE, peer, tag,
                 channel());
  }

  Request receive(int peer, int tag, std::span<std::byte> data) override {
    Request request = begin(MPI_Irecv, data.data(), static_cast<int>(data.size()), MPI_BYTE, peer,
                            tag, channel());
    request.bytes = data.size();
    return request;
  }

  Request barrier() override { return begin(MPI_Ibarrier, channel()); }

  bool done(Request& request) override {
    check_thread();
    Handle handle{};
    std::memcpy(handle.data(), &request.handle, sizeof(Handle));
    int complete = 0;
    const auto status = ask<MPI_Status>(MPI_Test, handle.data(), &complete);
    if (complete != 0 && request.bytes && length(status) != *request.bytes) {
      throw std::runtime_error(kOutOfStep);
    }
    return complete != 0;
  }

  std::optional<std::string> take(int tag) override {
    int found = 0;
    const auto status = ask<MPI_Status>(MPI_Iprobe, MPI_ANY_SOURCE, tag, channel(), &found);
    if (found == 0) return std::nullopt;
    std::string text(length(status), '\0');
    ask<MPI_Status>(MPI_Recv, text.data(), static_cast<int>(text.size()), MPI_BYTE,
                    status.MPI_SOURCE, tag, channel());
    return text;
  }

 private:
  template <class Function, class... Args>
  static Request begin(Function function, Args... args) {
    const Handle handle = {ask<MPI_Request>(function, args...)};
    Request request;
    std::memcpy(&request.handle, handle.data(), sizeof(Handle));
    return request;
  }

  static std::size_t length(const MPI_Status& status) {
    return ask<int>(MPI_Get_count, &status, MPI_BYTE);
  }

  /// A program that has started MPI itself may have asked for less than we would.
  void check_thread() const {
    if (any_thread_may_call_ || ask<int>(MPI_Is_thread_main) != 0) return;
    throw std::runtime_error(
        "the program has started MPI for one thread only, but another needs it here: start it with "
        "MPI_Init_thread and MPI_THREAD_SERIALIZED, or leave that to Oarlock");
  }

  MPI_Comm channel() {
    check_thread();
    // By default an error would end the process.
    if (!returns_errors_) check(MPI_Comm_set_errhandler(channel_, MPI_ERRORS_RETURN));
    returns_errors_ = true;
    return channel_;
  }

  MPI_Comm channel_ = MPI_COMM_NULL;
  bool returns_errors_ = false;
  bool any_thread_may_call_ = false;
};

}  // namespace
}  // namespace oarlock::comm

// Never destroyed: it is needed while the process exits.
extern "C" [[gnu::visibility("default")]] oarlock::comm::Transport* oarlock_transport_1() {
  return new oarlock::comm::Mpi;
}
