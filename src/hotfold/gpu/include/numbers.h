// The functions on integers and bits, and the conversions, that clang's maths headers lack.
#pragma once

#define __HOTFOLD_EXTREMES(T)                                                \
  __HOTFOLD_DEVICE T min(T a, T b) { return a < b ? a : b; }                 \
  __HOTFOLD_DEVICE T max(T a, T b) { return a > b ? a : b; }
__HOTFOLD_EXTREMES(unsigned) __HOTFOLD_EXTREMES(long) __HOTFOLD_EXTREMES(unsigned long)
__HOTFOLD_EXTREMES(long long) __HOTFOLD_EXTREMES(unsigned long long)
// `enable_if` puts these before clang's, which would compare mixed integers as doubles.
#define __HOTFOLD_MIXED                                                                                     \
  template <class Left, class Right, class T = decltype(Left() + Right()),                                  \
            class = std::enable_if_t<!__is_same(Left, Right) && __is_arithmetic(Left) && __is_arithmetic(Right)>> \
  __attribute__((enable_if(true, ""))) __HOTFOLD_BOTH T
__HOTFOLD_MIXED min(Left a, Right b) { return ::min(T(a), T(b)); }
__HOTFOLD_MIXED max(Left a, Right b) { return ::max(T(a), T(b)); }
__HOTFOLD_DEVICE unsigned umin(unsigned a, unsigned b) { return min(a, b); }
__HOTFOLD_DEVICE unsigned umax(unsigned a, unsigned b) { return max(a, b); }

__HOTFOLD_DEVICE int __popc(unsigned x) { return __builtin_popcount(x); }
__HOTFOLD_DEVICE int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
__HOTFOLD_DEVICE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
__HOTFOLD_DEVICE int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
__HOTFOLD_DEVICE int __ffs(int x) { return __builtin_ffs(x); }
__HOTFOLD_DEVICE int __ffsll(long long x) { return __builtin_ffsll(x); }
__HOTFOLD_DEVICE unsigned __brev(unsigned x) { return __builtin_bitreverse32(x); }
__HOTFOLD_DEVICE unsigned long long __brevll(unsigned long long x) { return __builtin_bitreverse64(x); }
__HOTFOLD_DEVICE unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
__HOTFOLD_DEVICE int __mul24(int a, int b) { return (long)(int(unsigned(a) << 8) >> 8) * (int(unsigned(b) << 8) >> 8); }
__HOTFOLD_DEVICE int __mulhi(int a, int b) { return (long)a * b >> 32; }
__HOTFOLD_DEVICE unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long)a * b >> 32; }
__HOTFOLD_DEVICE long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
__HOTFOLD_DEVICE unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
__HOTFOLD_DEVICE unsigned __sad(int a, int b, unsigned sum) { return sum + max(a, b) - min(a, b); }
__HOTFOLD_DEVICE unsigned __usad(unsigned a, unsigned b, unsigned sum) { return sum + max(a, b) - min(a, b); }
__HOTFOLD_DEVICE unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) {
  return ((unsigned long)high << 32 | low) << (by & 31) >> 32;
}
__HOTFOLD_DEVICE unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
  return ((unsigned long)high << 32 | low) >> (by & 31);
}
__HOTFOLD_DEVICE unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
  unsigned bytes = (choices & 7) | (choices & 0x70) << 4 | (choices & 0x700) << 8 | (choices & 0x7000) << 12;
  return __builtin_amdgcn_perm(high, low, bytes);
}
#define __HOTFOLD_DOT(T, Bytes)                                                                                \
  __HOTFOLD_DEVICE T __dp4a(Bytes a, Bytes b, T sum) { return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; } \
  __HOTFOLD_DEVICE T __dp4a(T a, T b, T sum) {                                                                 \
    return __dp4a(__builtin_bit_cast(Bytes, a), __builtin_bit_cast(Bytes, b), sum);                            \
  }
__HOTFOLD_DOT(int, char4) __HOTFOLD_DOT(unsigned, uchar4)

#define __HOTFOLD_SAME_BITS(a, A, b, B)                                           \
  __HOTFOLD_BOTH B __##a##_as_##b(A x) { return __builtin_bit_cast(B, x); }       \
  __HOTFOLD_BOTH A __##b##_as_##a(B x) { return __builtin_bit_cast(A, x); }
__HOTFOLD_SAME_BITS(float, float, int, int) __HOTFOLD_SAME_BITS(float, float, uint, unsigned)
__HOTFOLD_SAME_BITS(double, double, longlong, long long)
__HOTFOLD_DEVICE int __double2loint(double x) { return __double_as_longlong(x); }
__HOTFOLD_DEVICE int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
__HOTFOLD_DEVICE double __hiloint2double(int high, int low) {
  return __longlong_as_double((unsigned long)high << 32 | unsigned(low));
}

#define __HOTFOLD_ROUNDINGS(f, F, Wide, i, I)                                                   \
  __HOTFOLD_DEVICE I __##f##2##i##_rn(F x) { return __builtin_elementwise_roundeven(Wide(x)); } \
  __HOTFOLD_DEVICE I __##f##2##i##_rd(F x) { return __builtin_elementwise_floor(Wide(x)); }     \
  __HOTFOLD_DEVICE I __##f##2##i##_ru(F x) { return __builtin_elementwise_ceil(Wide(x)); }      \
  __HOTFOLD_DEVICE I __##f##2##i##_rz(F x) { return x; }                                        \
  __HOTFOLD_DEVICE F __##i##2##f##_rn(I x) { return x; }
#define __HOTFOLD_CONVERSIONS(f, F, Wide)                                                       \
  __HOTFOLD_ROUNDINGS(f, F, Wide, int, int) __HOTFOLD_ROUNDINGS(f, F, Wide, uint, unsigned)     \
  __HOTFOLD_ROUNDINGS(f, F, Wide, ll, long long) __HOTFOLD_ROUNDINGS(f, F, Wide, ull, unsigned long long)
__HOTFOLD_CONVERSIONS(float, float, float) __HOTFOLD_CONVERSIONS(double, double, double)
__HOTFOLD_DEVICE float __double2float_rn(double x) { return x; }

#define __HOTFOLD_CONSTANT(name, value)                                       \
  constexpr double CUDART_##name = value, HIP_##name = value;                 \
  constexpr float CUDART_##name##_F = value, HIP_##name##_F = value;
__HOTFOLD_CONSTANT(INF, __builtin_inf()) __HOTFOLD_CONSTANT(NAN, __builtin_nan("")) __HOTFOLD_CONSTANT(PI, M_PI)
__HOTFOLD_CONSTANT(L2E, M_LOG2E) __HOTFOLD_CONSTANT(LN2, M_LN2)
__HOTFOLD_CONSTANT(SQRT_TWO, M_SQRT2) __HOTFOLD_CONSTANT(SQRT_HALF, M_SQRT1_2)
