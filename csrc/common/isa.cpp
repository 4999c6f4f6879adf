#include "common/isa.h"

#include <atomic>

#ifdef OCCRL_HAS_AVX2
#include <cpuid.h>
#endif

namespace occrl {
namespace {

// Checks every extension that CMakeLists.txt enables for the AVX2 objects.
bool runs_avx2() {
#ifdef OCCRL_HAS_AVX2
  unsigned a, b, c, d;
  constexpr unsigned kBasic = bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_POPCNT;
  if (!__get_cpuid(1, &a, &b, &c, &d) || (c & kBasic) != kBasic) return false;
  constexpr unsigned kVectorStateIsSaved = 6;
  __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
  if ((a & kVectorStateIsSaved) != kVectorStateIsSaved) return false;
  constexpr unsigned kExtended = bit_AVX2 | bit_BMI | bit_BMI2;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & kExtended) == kExtended;
#else
  return false;
#endif
}

std::atomic<Isa> active{runs_avx2() ? Isa::kAvx2 : Isa::kPortable};

}  // namespace

bool supports(Isa isa) { return isa == Isa::kPortable || runs_avx2(); }
Isa active_isa() { return active.load(std::memory_order_relaxed); }
void select_isa(Isa isa) { active.store(isa); }

}  // namespace occrl
