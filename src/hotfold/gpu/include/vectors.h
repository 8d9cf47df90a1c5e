// float4 and its kin, and dim3.
#pragma once

namespace __hotfold {
template <class T> struct identity { using type = T; };
template <class T> using same = typename identity<T>::type;  // Keeps an argument out of deduction.
template <class Vec> struct vector;
}

// HIP's vectors have constructors and operators. CUDA's have neither, and programs bring their own.
#ifdef __HOTFOLD_CUDA
#define __HOTFOLD_IF_HIP(...)
#else
#define __HOTFOLD_IF_HIP(...) __VA_ARGS__
#endif
#define __HOTFOLD_LIST(...) __VA_ARGS__
#define __HOTFOLD_VECTOR(Vec, T, n, aligned_to, fields, parameters, from_parameters, from_one)                      \
  struct alignas(aligned_to * sizeof(T) < 16 ? aligned_to * sizeof(T) : 16) Vec {                                   \
    T __HOTFOLD_LIST fields;                                                                                        \
    __HOTFOLD_IF_HIP(Vec() = default;                                                                               \
                     __host__ __device__ constexpr Vec parameters : __HOTFOLD_LIST from_parameters {}               \
                     template <class = void>                                                                        \
                     __host__ __device__ constexpr explicit Vec(T a) : __HOTFOLD_LIST from_one {})                  \
  };                                                                                                                \
  __HOTFOLD_BOTH constexpr Vec make_##Vec parameters { return {__HOTFOLD_LIST fields}; }                            \
  template <> struct __hotfold::vector<Vec> { using type = Vec; using element = T; enum { length = n }; };
#define __HOTFOLD_VECTORS(name, T)                                                                                  \
  __HOTFOLD_VECTOR(name##1, T, 1, 1, (x), (T x), (x(x)), (x(a)))                                                    \
  __HOTFOLD_VECTOR(name##2, T, 2, 2, (x, y), (T x, T y), (x(x), y(y)), (x(a), y(a)))                                \
  __HOTFOLD_VECTOR(name##3, T, 3, 1, (x, y, z), (T x, T y, T z), (x(x), y(y), z(z)), (x(a), y(a), z(a)))            \
  __HOTFOLD_VECTOR(name##4, T, 4, 4, (x, y, z, w), (T x, T y, T z, T w), (x(x), y(y), z(z), w(w)),                  \
                   (x(a), y(a), z(a), w(a)))
__HOTFOLD_VECTORS(char, signed char) __HOTFOLD_VECTORS(uchar, unsigned char)
__HOTFOLD_VECTORS(short, short) __HOTFOLD_VECTORS(ushort, unsigned short)
__HOTFOLD_VECTORS(int, int) __HOTFOLD_VECTORS(uint, unsigned)
__HOTFOLD_VECTORS(long, long) __HOTFOLD_VECTORS(ulong, unsigned long)
__HOTFOLD_VECTORS(longlong, long long) __HOTFOLD_VECTORS(ulonglong, unsigned long long)
__HOTFOLD_VECTORS(float, float) __HOTFOLD_VECTORS(double, double)

#ifndef __HOTFOLD_CUDA
#define __HOTFOLD_ON_VECTORS template <class Vec, class T = typename __hotfold::vector<Vec>::element> __HOTFOLD_BOTH
#define __HOTFOLD_OPERATOR(op)                                                                                      \
  __HOTFOLD_ON_VECTORS Vec &operator op##=(Vec &a, const Vec &b) {                                                  \
    a.x op##= b.x;                                                                                                  \
    if constexpr (__hotfold::vector<Vec>::length > 1) a.y op##= b.y;                                                \
    if constexpr (__hotfold::vector<Vec>::length > 2) a.z op##= b.z;                                                \
    if constexpr (__hotfold::vector<Vec>::length > 3) a.w op##= b.w;                                                \
    return a;                                                                                                       \
  }                                                                                                                 \
  __HOTFOLD_ON_VECTORS Vec &operator op##=(Vec &a, __hotfold::same<T> b) { return a op##= Vec(b); }                 \
  __HOTFOLD_ON_VECTORS Vec operator op(Vec a, const Vec &b) { return a op##= b; }                                   \
  __HOTFOLD_ON_VECTORS Vec operator op(Vec a, __hotfold::same<T> b) { return a op##= Vec(b); }                      \
  __HOTFOLD_ON_VECTORS Vec operator op(__hotfold::same<T> a, const Vec &b) { return Vec(a) op b; }
__HOTFOLD_OPERATOR(+) __HOTFOLD_OPERATOR(-) __HOTFOLD_OPERATOR(*) __HOTFOLD_OPERATOR(/) __HOTFOLD_OPERATOR(%)
__HOTFOLD_OPERATOR(&) __HOTFOLD_OPERATOR(|) __HOTFOLD_OPERATOR(^) __HOTFOLD_OPERATOR(<<) __HOTFOLD_OPERATOR(>>)
__HOTFOLD_ON_VECTORS Vec operator-(const Vec &a) { return a * T(-1); }
__HOTFOLD_ON_VECTORS bool operator==(const Vec &a, const Vec &b) {
  bool equal = a.x == b.x;
  if constexpr (__hotfold::vector<Vec>::length > 1) equal &= a.y == b.y;
  if constexpr (__hotfold::vector<Vec>::length > 2) equal &= a.z == b.z;
  if constexpr (__hotfold::vector<Vec>::length > 3) equal &= a.w == b.w;
  return equal;
}
__HOTFOLD_ON_VECTORS bool operator!=(const Vec &a, const Vec &b) { return !(a == b); }
#endif

struct dim3 {
  unsigned x, y, z;
  __host__ __device__ constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  __host__ __device__ constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
  __host__ __device__ constexpr operator uint3() const { return {x, y, z}; }
};
