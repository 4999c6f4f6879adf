// Run-time choice between the copies of a kernel that were compiled for each instruction set.
#pragma once

namespace occrl {

enum class Isa { kPortable, kAvx2 };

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
  }

// The active copy of a kernel: OCCRL_KERNEL(name)(arguments).
#ifdef OCCRL_HAS_AVX2
#define OCCRL_KERNEL(name) \
  (::occrl::active_isa() == ::occrl::Isa::kAvx2 ? ::occrl::avx2::name : ::occrl::portable::name)
#else
#define OCCRL_KERNEL(name) ::occrl::portable::name
#endif
