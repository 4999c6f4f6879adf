#include "common/isa.h"

#include <atomic>

#ifdef OCCRL_HAS_AVX2
#include <cpuid.h>
#endif

namespace occrl {
namespace {

// Checks every extension that CMakeLists.txt enables for a set's objects.
Isa best_isa() {
#ifdef OCCRL_HAS_AVX2
  unsigned a, b, c, d, saved;
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  constexpr unsigned kBasic = bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_POPCNT;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !has(c, kBasic)) return Isa::kPortable;
  // Which registers the operating system saves.
  constexpr unsigned kOfAvx = 0x06, kOfAvx512 = 0xe0;
  __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (has(saved, kOfAvx) && __get_cpuid_count(7, 0, &a, &b, &c, &d) &&
      has(b, bit_AVX2 | bit_BMI | bit_BMI2)) {
    return has(saved, kOfAvx512) && has(b, bit_AVX512F | bit_AVX512DQ) ? Isa::kAvx512 : Isa::kAvx2;
  }
#endif
  return Isa::kPortable;
}

std::atomic<Isa> active{best_isa()};

}  // namespace

bool supports(Isa isa) { return isa <= best_isa(); }
Isa active_isa() { return active.load(std::memory_order_relaxed); }
void select_isa(Isa isa) { active.store(isa); }

}  // namespace occrl
