// An operand whose tile lies in memory just as it would in a register is used where it lies. Only
// the others, and the values in between, get registers.
#include "backends/cpu/loop_assembler.h"

#include <map>

#include "base/memory.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;
using Instruction = LoopProgram::Instruction;

class Assembler {
 public:
  Assembler(const LoopProgram& program, const LoopOperands& operands, Loop& loop)
      : program_(program), operands_(operands), loop_(loop), values_(program.code.size()) {
    int stream = 0;
    for (int i = 0; i < std::ssize(values_); ++i) {
      values_[i].last_reader = i;
      if (program.code[i].op == LoopOp::load) values_[i].loaded_from = stream++;
      for (const int argument : program.code[i].arguments) values_[argument].last_reader = i;
    }
    for (const LoopProgram::Store& store : program.stores)
      values_[store.source].stored_to = stream++;
    first_accumulator_ = stream;
  }

  void run() {
    for (const LoopProgram::Reduction& reduction : program_.reductions) {
      const DType dtype = program_.code[reduction.source].dtype;
      loop_.reductions.push_back({reducer_for(reduction.kind, dtype), reduction.output,
                                  static_cast<int64_t>(size_of(dtype))});
    }
    for (int i = 0; i < std::ssize(values_); ++i) {
      if (is_plain_copy(i)) {
        emit_move(values_[i].loaded_from, values_[i].stored_to, program_.code[i].dtype);
        continue;
      }
      if (is_narrowing_store(i)) {
        const int source = program_.code[i].arguments[0];
        emit_move(values_[source].slot, values_[i].stored_to, float32);
        release_if_dead(source, i);
        continue;
      }
      program_.code[i].op == LoopOp::load ? emit_load(i) : emit_instruction(i);
      emit_results(i);
      release_if_dead(i, i);
    }
    find_in_place_pairs();
  }

 private:
  /// What is known of one of the program's registers. Streams are given by their slots.
  struct Value {
    int slot = -1;
    int last_reader = 0;
    int loaded_from = -1;
    int stored_to = -1;
    /// Its slot is a register that can be used again.
    bool borrowed = false;
  };

  bool is_stream(int slot) const { return slot < std::ssize(loop_.streams); }

  DType dtype_of_stream(int slot) const {
    const Loop::Stream& stream = loop_.streams[slot];
    const bool input = stream.place == Loop::Stream::Place::input;
    return (input ? operands_.inputs : operands_.outputs)[stream.index].dtype;
  }

  Pitch pitch_of(int slot) const {
    const Loop::Index& strides = loop_.streams[slot].strides;
    return {strides[loop_.rank - 2], strides[loop_.rank - 1]};
  }

  bool serves_as_register(int stream, DType dtype) const {
    if (stream < 0 || dtype_of_stream(stream) != register_dtype(dtype)) return false;
    const int64_t rows = loop_.tile[loop_.rank - 2];
    const int64_t columns = loop_.tile[loop_.rank - 1];
    return pitch_of(stream).is_packed(rows, columns) &&
           (rows == 1 || columns == loop_.shape[loop_.rank - 1]);
  }

  bool is_plain_copy(int index) const {
    const Value& value = values_[index];
    return values_.size() == 1 && program_.reductions.empty() && value.stored_to >= 0 &&
           dtype_of_stream(value.loaded_from) == dtype_of_stream(value.stored_to);
  }

  /// The move rounds by itself, so a 16-bit value that is only stored needs no register.
  bool is_narrowing_store(int index) const {
    const Instruction& instruction = program_.code[index];
    return instruction.op == LoopOp::cast && is_half(instruction.dtype) &&
           values_[index].last_reader == index && values_[index].stored_to >= 0;
  }

  int new_register(DType dtype) {
    const int64_t elements = loop_.tile[loop_.rank - 2] * loop_.tile[loop_.rank - 1];
    loop_.register_offsets.push_back(loop_.register_bytes);
    loop_.register_bytes += round_up(elements * static_cast<int64_t>(size_of(dtype)), kAlignment);
    return static_cast<int>(loop_.streams.size() + loop_.register_offsets.size()) - 1;
  }

  int place(int index) {
    Value& value = values_[index];
    const DType dtype = register_dtype(program_.code[index].dtype);
    if (serves_as_register(value.stored_to, dtype)) return value.slot = value.stored_to;
    value.borrowed = true;
    std::vector<int>& spare = spare_registers_[dtype];
    if (spare.empty()) return value.slot = new_register(dtype);
    value.slot = spare.back();
    spare.pop_back();
    return value.slot;
  }

  void release_if_dead(int index, int now) {
    Value& value = values_[index];
    if (!value.borrowed || value.last_reader != now) return;
    value.borrowed = false;
    spare_registers_[register_dtype(program_.code[index].dtype)].push_back(value.slot);
  }

  void emit(const Step& step, std::size_t argument_count) {
    const int now = static_cast<int>(loop_.steps.size());
    const auto operand = [&](int slot, Loop::Stream::Place place) {
      return is_stream(slot) && loop_.streams[slot].place == place ? loop_.streams[slot].index : -1;
    };
    for (std::size_t i = 0; i < argument_count; ++i) {
      const int input = operand(step.arguments[i], Loop::Stream::Place::input);
      if (input >= 0) last_reads_[input] = now;
    }
    const int output = operand(step.result, Loop::Stream::Place::output);
    if (output >= 0) first_writes_.try_emplace(output, now);
    loop_.steps.push_back(step);
  }

  /// A register on either side holds `dtype`.
  void emit_move(int from, int to, DType dtype) {
    const auto dtype_at = [&](int slot) {
      return is_stream(slot) ? dtype_of_stream(slot) : register_dtype(dtype);
    };
    const auto pitch_at = [&](int slot) {
      return is_stream(slot) ? pitch_of(slot) : kRegisterPitch;
    };
    emit({.function = move_step(dtype_at(from), dtype_at(to)),
          .result = to,
          .arguments = {from},
          .from = pitch_at(from),
          .to = pitch_at(to)},
         1);
  }

  bool repeats(int stream) const {
    for (int axis = 0; axis < loop_.rank; ++axis) {
      if (loop_.shape[axis] > loop_.tile[axis] && loop_.streams[stream].strides[axis] == 0)
        return true;
    }
    return false;
  }

  void emit_load(int index) {
    Value& value = values_[index];
    const DType dtype = program_.code[index].dtype;
    if (serves_as_register(value.loaded_from, dtype)) {
      value.slot = value.loaded_from;
      return;
    }
    const bool lasting = repeats(value.loaded_from);
    value.slot = lasting ? new_register(register_dtype(dtype)) : place(index);
    emit_move(value.loaded_from, value.slot, dtype);
    loop_.steps.back().lasting = lasting;
  }

  void emit_instruction(int index) {
    const Instruction& instruction = program_.code[index];
    const DType operand = program_.code[instruction.arguments.back()].dtype;
    Step step{.low = instruction.low, .high = instruction.high};
    if (instruction.op == LoopOp::cast) {
      step.function = cast_step(operand, instruction.dtype);
    } else {
      step.function =
          is_integer(operand) ? integer_step(instruction.op) : float_step(instruction.op);
    }
    for (std::size_t i = 0; i < instruction.arguments.size(); ++i) {
      step.arguments[i] = values_[instruction.arguments[i]].slot;
      release_if_dead(instruction.arguments[i], index);
    }
    step.result = place(index);
    emit(step, instruction.arguments.size());
    // Narrow integers are computed wide, and then wrapped around.
    if (instruction.op != LoopOp::cast && is_integer(instruction.dtype) && operand != int64) {
      emit({.function = cast_step(int64, operand),
            .result = step.result,
            .arguments = {step.result}},
           1);
    }
  }

  void emit_results(int index) {
    const Value& value = values_[index];
    if (value.stored_to >= 0 && value.stored_to != value.slot) {
      emit_move(value.slot, value.stored_to, program_.code[index].dtype);
    }
    for (int i = 0; i < std::ssize(program_.reductions); ++i) {
      if (program_.reductions[i].source != index) continue;
      emit({.function = loop_.reductions[i].reducer.gather,
            .result = first_accumulator_ + i,
            .arguments = {value.slot},
            .to = pitch_of(first_accumulator_ + i)},
           1);
    }
  }

  void find_in_place_pairs() {
    for (const auto& [input, read] : last_reads_) {
      for (const auto& [output, written] : first_writes_) {
        if (read <= written) loop_.in_place.push_back({input, output});
      }
    }
  }

  const LoopProgram& program_;
  const LoopOperands& operands_;
  Loop& loop_;
  std::vector<Value> values_;
  int first_accumulator_ = 0;
  std::map<DType, std::vector<int>> spare_registers_;
  /// Steps, by input and by output.
  std::map<int, int> last_reads_;
  std::map<int, int> first_writes_;
};

}  // namespace

void assemble(const LoopProgram& program, const LoopOperands& operands, Loop& loop) {
  Assembler(program, operands, loop).run();
}

}  // namespace oarlock::cpu
