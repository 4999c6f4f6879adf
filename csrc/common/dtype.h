// The element types of a cost array, and how each is read.
#pragma once

#include <cstdint>
#include <cstring>

namespace occrl {

enum class DType {
  kFloat64,
  kFloat32,
  kFloat16,
  kBFloat16,
  kInt64,
  kInt32,
  kInt16,
  kInt8,
  kUInt64,
  kUInt32,
  kUInt16,
  kUInt8,
  kBool,
};

template <class To, class From>
To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

struct Float16 {
  uint16_t bits;
  operator float() const {
    const uint32_t sign = uint32_t{bits & 0x8000u} << 16;
    const uint32_t rest = bits & 0x7fffu;
    const uint32_t normal = (rest << 13) + (rest >= 0x7c00u ? 0x70000000u : 0x38000000u);
    const uint32_t subnormal = bit_cast<uint32_t>(static_cast<float>(rest) * 0x1p-24f);
    return bit_cast<float>(sign | (rest < 0x400u ? subnormal : normal));
  }
};

struct BFloat16 {
  uint16_t bits;
  operator float() const { return bit_cast<float>(uint32_t{bits} << 16); }
};

// Any nonzero byte is true, as in numpy; reading such a byte as `bool` would be undefined.
struct Bool {
  uint8_t byte;
  operator float() const { return byte != 0; }
};

// Calls `visit` with a value of the C++ type that `dtype` names.
template <class Visit>
decltype(auto) visit_dtype(DType dtype, Visit&& visit) {
  switch (dtype) {
    case DType::kFloat64:
      return visit(double{});
    case DType::kFloat32:
      return visit(float{});
    case DType::kFloat16:
      return visit(Float16{});
    case DType::kBFloat16:
      return visit(BFloat16{});
    case DType::kInt64:
      return visit(int64_t{});
    case DType::kInt32:
      return visit(int32_t{});
    case DType::kInt16:
      return visit(int16_t{});
    case DType::kInt8:
      return visit(int8_t{});
    case DType::kUInt64:
      return visit(uint64_t{});
    case DType::kUInt32:
      return visit(uint32_t{});
    case DType::kUInt16:
      return visit(uint16_t{});
    case DType::kUInt8:
      return visit(uint8_t{});
    case DType::kBool:
      break;
  }
  return visit(Bool{});
}

// Reads one `Stored` element, at any alignment, as a `Real`.
template <class Real, class Stored>
Real read(const char* address) {
  Stored value;
  std::memcpy(&value, address, sizeof value);
  return static_cast<Real>(value);
}

}  // namespace occrl
