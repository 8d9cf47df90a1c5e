// Atomic operations. They are templates, so that a program's own overload for a type wins.
#pragma once

#define __HOTFOLD_ATOMIC(name, builtin, scope)                                          \
  template <class T> __HOTFOLD_DEVICE T name(T *at, __hotfold::same<T> value) {         \
    return __hip_atomic_##builtin(at, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_##scope); \
  }
#define __HOTFOLD_WRAPPING(name, builtin, scope)                                        \
  template <class = void> __HOTFOLD_DEVICE unsigned name(unsigned *at, unsigned limit) { \
    return __builtin_amdgcn_atomic_##builtin(at, limit, __ATOMIC_RELAXED, scope);       \
  }
#define __HOTFOLD_ATOMICS(suffix, scope, scope_name)                                    \
  __HOTFOLD_ATOMIC(atomicAdd##suffix, fetch_add, scope)                                 \
  __HOTFOLD_ATOMIC(atomicSub##suffix, fetch_sub, scope)                                 \
  __HOTFOLD_ATOMIC(atomicMin##suffix, fetch_min, scope)                                 \
  __HOTFOLD_ATOMIC(atomicMax##suffix, fetch_max, scope)                                 \
  __HOTFOLD_ATOMIC(atomicAnd##suffix, fetch_and, scope)                                 \
  __HOTFOLD_ATOMIC(atomicOr##suffix, fetch_or, scope)                                   \
  __HOTFOLD_ATOMIC(atomicXor##suffix, fetch_xor, scope)                                 \
  __HOTFOLD_ATOMIC(atomicExch##suffix, exchange, scope)                                 \
  __HOTFOLD_WRAPPING(atomicInc##suffix, inc32, scope_name)                              \
  __HOTFOLD_WRAPPING(atomicDec##suffix, dec32, scope_name)                              \
  template <class T>                                                                    \
  __HOTFOLD_DEVICE T atomicCAS##suffix(T *at, __hotfold::same<T> expected, __hotfold::same<T> value) { \
    __hip_atomic_compare_exchange_strong(at, &expected, value, __ATOMIC_RELAXED, __ATOMIC_RELAXED, \
                                         __HIP_MEMORY_SCOPE_##scope);                   \
    return expected;                                                                    \
  }
__HOTFOLD_ATOMICS(, AGENT, "agent")
__HOTFOLD_ATOMICS(_block, WORKGROUP, "workgroup")
__HOTFOLD_ATOMICS(_system, SYSTEM, "")
__HOTFOLD_ATOMIC(unsafeAtomicAdd, fetch_add, AGENT)
__HOTFOLD_ATOMIC(safeAtomicAdd, fetch_add, AGENT)
__HOTFOLD_ATOMIC(atomicAddNoRet, fetch_add, AGENT)
