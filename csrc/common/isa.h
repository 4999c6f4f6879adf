// Run-time choice between the copies of a kernel that were compiled for each instruction set.
#pragma once

namespace occrl {

// Each includes those before it.
enum class Isa { kPortable, kAvx2, kAvx512 };

bool supports(Isa isa);
// The best supported one, until `select_isa` names another.
Isa active_isa();
void select_isa(Isa isa);

}  // namespace occrl

// Declares a kernel in every instruction set's namespace. Use inside `namespace occrl`.
#define OCCRL_DECLARE_KERNEL(...) \
  namespace portable {            \
  __VA_ARGS__;                    \
  }                               \
  namespace avx2 {                \
  __VA_ARGS__;                    \
  }                               \
  namespace avx512 {              \
  __VA_ARGS__;                    \
  }

// The active copy of a kernel: OCCRL_KERNEL(name)(arguments). Only the kernels that are limited by
// arithmetic have a copy for AVX-512, which OCCRL_WIDE_KERNEL chooses too.
#ifdef OCCRL_HAS_AVX2
#define OCCRL_KERNEL(name) \
  (::occrl::active_isa() >= ::occrl::Isa::kAvx2 ? ::occrl::avx2::name : ::occrl::portable::name)
#define OCCRL_WIDE_KERNEL(name) \
  (::occrl::active_isa() == ::occrl::Isa::kAvx512 ? ::occrl::avx512::name : OCCRL_KERNEL(name))
#else
#define OCCRL_KERNEL(name) ::occrl::portable::name
#define OCCRL_WIDE_KERNEL(name) OCCRL_KERNEL(name)
#endif
