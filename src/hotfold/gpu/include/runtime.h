// Stands in for hip/hip_runtime.h and cuda_runtime.h, and is read before every .hip and .cu file.
// hip.py defines __HOTFOLD_LANES, the size of a wave, and for CUDA __HOTFOLD_CUDA.
#pragma once

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __managed__ __device__
#define __grid_constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#define HIP_DYNAMIC_SHARED(type, name) extern __shared__ type name[];
#define __HOTFOLD_DEVICE __device__ __forceinline__
#define __HOTFOLD_BOTH __host__ __device__ __forceinline__

// clang's own headers declare the maths library. They must come before libstdc++'s constexpr functions.
#include <__clang_cuda_math_forward_declares.h>
#include <assert.h>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#define __HIP_DEFINE_EXTENDED_HOST_MIN_MAX__ 1
#include <__clang_hip_libdevice_declares.h>
#include <__clang_hip_math.h>
#include <__clang_hip_stdlib.h>
#include <__clang_hip_cmath.h>

#include "vectors.h"
#include "numbers.h"
#include "threads.h"
#include "atomics.h"
#include "host.h"

extern "C" {
__device__ int printf(const char *format, ...);
__device__ void *malloc(size_t bytes);  // Declared only, so that the simulator refuses them by name.
__device__ void free(void *memory);
// Each call keeps its line. For gfx11, llc 22 can crash on a trap in the middle of a function.
__device__ inline __attribute__((noinline, nomerge)) void __assert_fail(const char *, const char *, unsigned, const char *) {
  __builtin_trap();
}
}
__HOTFOLD_DEVICE void __trap() { [[clang::nomerge]] __builtin_trap(); }
__HOTFOLD_DEVICE void abort() { __trap(); }
__HOTFOLD_DEVICE void *memcpy(void *to, const void *from, size_t bytes) { return __builtin_memcpy(to, from, bytes); }
__HOTFOLD_DEVICE void *memset(void *to, int byte, size_t bytes) { return __builtin_memset(to, byte, bytes); }
__HOTFOLD_DEVICE long long clock64() { return __builtin_readcyclecounter(); }
__HOTFOLD_DEVICE clock_t clock() { return clock64(); }
__HOTFOLD_DEVICE void __nanosleep(unsigned) { __builtin_amdgcn_s_sleep(1); }

// These differ only in how they use caches.
#define __HOTFOLD_LOAD(name) template <class T> __HOTFOLD_DEVICE T name(const T *from) { return *from; }
#define __HOTFOLD_STORE(name) template <class T> __HOTFOLD_DEVICE void name(T *to, __hotfold::same<T> value) { *to = value; }
__HOTFOLD_LOAD(__ldg) __HOTFOLD_LOAD(__ldca) __HOTFOLD_LOAD(__ldcg) __HOTFOLD_LOAD(__ldcs) __HOTFOLD_LOAD(__ldlu)
__HOTFOLD_STORE(__stwb) __HOTFOLD_STORE(__stcg) __HOTFOLD_STORE(__stcs) __HOTFOLD_STORE(__stwt)

#ifdef __HOTFOLD_CUDA
#undef __HIP__
#undef __HIPCC__
#undef __HIP_DEVICE_COMPILE__
#define __CUDACC__ 1
#define CUDART_VERSION 12000
#ifndef __CUDA_ARCH__
#define __CUDA_ARCH__ 800
#endif
#else
#define __HIP_PLATFORM_AMD__ 1
#ifndef __AMDGCN_WAVEFRONT_SIZE
#define __AMDGCN_WAVEFRONT_SIZE __HOTFOLD_LANES
#define __AMDGCN_WAVEFRONT_SIZE__ __HOTFOLD_LANES
#endif
#endif
