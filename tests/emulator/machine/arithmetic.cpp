#include <algorithm>
#include <bit>
#include <cmath>

#include "emulator/machine/instruction.hpp"
#include "ir/values.hpp"

namespace convtune::emulator {
namespace {

using enum DataType;

u32 bits_in(DataType type) { return static_cast<u32>(8 * size_of(type)); }

// Of `kCount` values that are packed in one register.
template <DataType kTo, DataType kFrom, u32 kCount = 1>
void convert(const Instruction& instruction) {
  u32 bits = 0;
  for (u32 i = 0; i < kCount; ++i) {
    bits |= encode(kTo, decode(kFrom, instruction.word(1) >> i * bits_in(kFrom))) << i * bits_in(kTo);
  }
  instruction.set(0, bits);
}

// The first source goes to the upper half.
template <DataType kTo, bool kRelu = false>
void narrow_pair(const Instruction& instruction) {
  const auto narrowed = [&](std::size_t source) {
    const float value = std::bit_cast<float>(instruction.word(source));
    return encode(kTo, kRelu && value < 0 ? 0 : value);
  };
  instruction.set(0, narrowed(1) << bits_in(kTo) | narrowed(2));
}

void round_to_integer(const Instruction& instruction) {
  const double value = std::nearbyint(std::bit_cast<float>(instruction.word(1)));
  instruction.set(0,
                  static_cast<u32>(std::isnan(value) ? 0 : static_cast<int>(std::clamp(value, -0x1p31, 0x1p31 - 1))));
}

void pack_bytes(const Instruction& instruction) {
  const auto byte = [&](std::size_t source) { return encode(s8, static_cast<int>(instruction.word(source))); };
  instruction.set(0, instruction.word(3) << 16 | byte(1) << 8 | byte(2));
}

void larger_of_each_short(const Instruction& instruction) {
  const auto larger = [&](u32 shift) -> u32 {
    const auto half = [&](std::size_t source) { return static_cast<std::int16_t>(instruction.word(source) >> shift); };
    return static_cast<std::uint16_t>(std::max(half(1), half(2)));
  };
  instruction.set(0, larger(16) << 16 | larger(0));
}

template <DataType kType, bool kLarger = true>
void extreme_of_each(const Instruction& instruction) {
  u32 bits = 0;
  for (u32 shift = 0; shift < 32; shift += bits_in(kType)) {
    const double a = decode(kType, instruction.word(1) >> shift), b = decode(kType, instruction.word(2) >> shift);
    bits |= encode(kType, std::isnan(b) ? b : kLarger ? std::max(a, b) : std::min(a, b)) << shift;
  }
  instruction.set(0, bits);
}

// A double holds the product and the sum exactly, or so nearly that rounding them again changes nothing.
template <DataType kType>
void multiply_add_each(const Instruction& instruction) {
  u32 bits = 0;
  for (const u32 shift : {0, 16}) {
    const auto source = [&](std::size_t index) { return decode(kType, instruction.word(index) >> shift); };
    bits |= encode(kType, source(1) * source(2) + source(3)) << shift;
  }
  instruction.set(0, bits);
}

void approximate(const Instruction& instruction, float (*function)(float)) {
  const auto flushed = [](float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x; };
  instruction.set(0, std::bit_cast<u32>(flushed(function(flushed(std::bit_cast<float>(instruction.word(1)))))));
}

// The last operand is the truth table.
void look_up_bits(const Instruction& instruction) {
  u32 bits = 0;
  for (u32 i = 0; i < 32; ++i) {
    const auto bit = [&](std::size_t source) { return instruction.word(source) >> i & 1; };
    bits |= (instruction.word(4) >> (4 * bit(1) + 2 * bit(2) + bit(3)) & 1) << i;
  }
  instruction.set(0, bits);
}

void split_halves(const Instruction& instruction) {
  instruction.set(0, instruction.word(2) & 0xFFFF);
  instruction.set(1, instruction.word(2) >> 16);
}

}  // namespace

Twins arithmetic_twins() {
  return {
      {"cvt.f32.f16", convert<f32, f16>},
      {"cvt.rn.f16.f32", convert<f16, f32>},
      {"cvt.rni.s32.f32", round_to_integer},
      {"cvt.pack.sat.s8.s32.b32", pack_bytes},
      {"cvt.rn.f16x2.e4m3x2", convert<f16, e4m3, 2>},
      {"cvt.rn.f16x2.f32", narrow_pair<f16>},
      {"cvt.rn.relu.f16x2.f32", narrow_pair<f16, true>},
      {"cvt.rn.bf16x2.f32", narrow_pair<bf16>},
      {"cvt.rn.relu.bf16x2.f32", narrow_pair<bf16, true>},
      {"cvt.rn.satfinite.e4m3x2.f32", narrow_pair<e4m3>},
      {"cvt.rn.satfinite.e5m2x2.f32", narrow_pair<e5m2>},
      {"cvt.rn.satfinite.relu.e4m3x2.f32", narrow_pair<e4m3, true>},
      {"cvt.rn.satfinite.relu.e5m2x2.f32", narrow_pair<e5m2, true>},
      {"max.s16x2", larger_of_each_short},
      {"fma.rn.f16x2", multiply_add_each<f16>},
      {"fma.rn.bf16x2", multiply_add_each<bf16>},
      {"max.NaN.f16x2", extreme_of_each<f16>},
      {"max.NaN.bf16x2", extreme_of_each<bf16>},
      {"max.NaN.f32", extreme_of_each<f32>},
      {"min.NaN.f16x2", extreme_of_each<f16, false>},
      {"min.NaN.bf16x2", extreme_of_each<bf16, false>},
      {"min.NaN.f32", extreme_of_each<f32, false>},
      {"ex2.approx.ftz.f32", [](const Instruction& one) { approximate(one, [](float x) { return std::exp2(x); }); }},
      {"rcp.approx.ftz.f32", [](const Instruction& one) { approximate(one, [](float x) { return 1 / x; }); }},
      {"lop3.b32", look_up_bits},
      {"mov.b32", split_halves},
      {"selp.u32", [](const Instruction& one) { one.set(0, one[one[3] != 0 ? 1 : 2]); }},
      {"setp.ne.b32", [](const Instruction& one) { one.set(0, one.word(1) != one.word(2) ? 1 : 0); }}};
}

}  // namespace convtune::emulator
