// The loops for AVX2, with FMA and F16C.
#ifdef __x86_64__

#include <immintrin.h>

#include "summary/loops.h"

// Headers come first, so that their inline functions, which all files share, keep to the base instructions.
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c")
#endif

namespace tfnb::summary {
namespace {

constexpr int kBytes = 32;
#define TFNB_SHIFTS_LANES

#include "summary/vectors.inc"

TFNB_INLINE Pair Widen(Floats x) {
  return {_mm256_cvtps_pd(_mm256_castps256_ps128(x)), _mm256_cvtps_pd(_mm256_extractf128_ps(x, 1))};
}

TFNB_INLINE Pair WidenFrom(const char* items) {
  const float* floats = reinterpret_cast<const float*>(items);
  return {_mm256_cvtps_pd(_mm_loadu_ps(floats)), _mm256_cvtps_pd(_mm_loadu_ps(floats + 4))};
}

TFNB_INLINE Floats Narrow(Pair x) {
  return _mm256_set_m128(_mm256_cvtpd_ps(x.second), _mm256_cvtpd_ps(x.first));
}

TFNB_INLINE Ints Truncate(Pair x) {
  return Ints(_mm256_set_m128i(_mm256_cvttpd_epi32(x.second), _mm256_cvttpd_epi32(x.first)));
}

TFNB_INLINE Ints Truncate(Floats x) { return Ints(_mm256_cvttps_epi32(x)); }

TFNB_INLINE Bits BitAt(Ints places) { return Bits(_mm256_sllv_epi32(_mm256_set1_epi32(1), __m256i(places))); }

TFNB_INLINE Ints HighWords(Pair x) {
  const Floats by_halves = _mm256_shuffle_ps(Floats(x.first), Floats(x.second), _MM_SHUFFLE(3, 1, 3, 1));
  return Ints(_mm256_permute4x64_pd(Doubles(by_halves), _MM_SHUFFLE(3, 1, 2, 0)));
}

TFNB_INLINE Floats FromHalves(const char* items) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i_u*>(items)));
}

TFNB_INLINE Floats MulAdd(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
TFNB_INLINE Doubles MulAdd(Doubles a, Doubles b, Doubles c) { return _mm256_fmadd_pd(a, b, c); }

TFNB_INLINE bool AnyLacks(Ints x, Ints bits) { return _mm256_movemask_ps(Floats((x & bits) == 0)); }

#include "summary/loops.inc"

}  // namespace

const Loops kAvx2 = {kLoopsOf<float>, kLoopsOf<double>, FindShift};

}  // namespace tfnb::summary

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif  // __x86_64__
