// The loops for AVX-512, as far as every processor since Skylake has it.
#ifdef __x86_64__

#ifndef __clang__  // GCC 12 warns of the undefined vectors inside its own intrinsics.
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#include <immintrin.h>

#include "summary/loops.h"

// Headers come first, so that their inline functions, which all files share, keep to the base instructions.
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512dq,avx512bw,avx512vl"))), \
                             apply_to = function)
#else
#pragma GCC target("avx512f,avx512dq,avx512bw,avx512vl")
#endif

namespace tfnb::summary {
namespace {

constexpr int kBytes = 64;
#define TFNB_SHIFTS_LANES

#include "summary/vectors.inc"

TFNB_INLINE Pair Widen(Floats x) {
  return {_mm512_cvtps_pd(_mm512_castps512_ps256(x)), _mm512_cvtps_pd(_mm512_extractf32x8_ps(x, 1))};
}

TFNB_INLINE Pair WidenFrom(const char* items) {
  const float* floats = reinterpret_cast<const float*>(items);
  return {_mm512_cvtps_pd(_mm256_loadu_ps(floats)), _mm512_cvtps_pd(_mm256_loadu_ps(floats + 8))};
}

TFNB_INLINE Floats Narrow(Pair x) {
  return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(x.first)), _mm512_cvtpd_ps(x.second), 1);
}

TFNB_INLINE Ints Truncate(Pair x) {
  const __m512i first = _mm512_castsi256_si512(_mm512_cvttpd_epi32(x.first));
  return Ints(_mm512_inserti32x8(first, _mm512_cvttpd_epi32(x.second), 1));
}

TFNB_INLINE Ints Truncate(Floats x) { return Ints(_mm512_cvttps_epi32(x)); }

TFNB_INLINE Bits BitAt(Ints places) { return Bits(_mm512_sllv_epi32(_mm512_set1_epi32(1), __m512i(places))); }

TFNB_INLINE Ints HighWords(Pair x) {
  return Ints(_mm512_permutex2var_ps(Floats(x.first), __m512i(2 * LaneNumbers() + 1), Floats(x.second)));
}

TFNB_INLINE Floats FromHalves(const char* items) {
  return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(items)));
}

TFNB_INLINE Floats MulAdd(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
TFNB_INLINE Doubles MulAdd(Doubles a, Doubles b, Doubles c) { return _mm512_fmadd_pd(a, b, c); }

TFNB_INLINE bool AnyLacks(Ints x, Ints bits) { return _mm512_testn_epi32_mask(__m512i(x), __m512i(bits)); }

#include "summary/loops.inc"

}  // namespace

const Loops kAvx512 = {kLoopsOf<float>, kLoopsOf<double>, FindShift};

}  // namespace tfnb::summary

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif  // __x86_64__
