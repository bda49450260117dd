// The kernels for AVX-512.
#ifdef __x86_64__

// Every shared header comes before the target changes, so that its inline functions stay portable.
#include <immintrin.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "cpu/microkernels/table.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,fma"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx512f,fma")
#endif

#include "cpu/microkernels/instantiate.h"

namespace torchy::cpu {
namespace {

struct Avx512 {
  using Vector = __m512;
  using Doubles = __m512d;
  using Mask = __mmask16;
  using Ints [[gnu::vector_size(64)]] = int32_t;
  static constexpr const char* kName = "AVX-512";
  static constexpr int kLanes = 16;
  static constexpr int kMaxStrips = 4;
  static constexpr int kSlidingPixels = kMaxSlidingPixels;
  static constexpr int kSlidingChannels = kMaxSlidingChannels;
  static constexpr int kDepth = 128;
  static constexpr std::array<int, kMaxTileStrips> kMaxRows{8, 8, 8, 6};

  static Mask first_lanes(int64_t count) { return static_cast<Mask>((1U << count) - 1); }
  static Vector splat(float value) { return _mm512_set1_ps(value); }
  static Vector load(const float* from) { return _mm512_loadu_ps(from); }
  static Vector load(const float* from, Mask mask) { return _mm512_maskz_loadu_ps(mask, from); }
  static void store(float* to, Vector value) { _mm512_storeu_ps(to, value); }
  static void store(float* to, Vector value, Mask mask) { _mm512_mask_storeu_ps(to, mask, value); }
  static Doubles load(const double* from) { return _mm512_loadu_pd(from); }
  static void store(double* to, Doubles value) { _mm512_storeu_pd(to, value); }
  static Doubles widen(Vector value, int half) {
    const __m512d bits = _mm512_castps_pd(value);
    const __m256d part = half == 0 ? _mm512_maskz_extractf64x4_pd(0xf, bits, 0)
                                   : _mm512_maskz_extractf64x4_pd(0xf, bits, 1);
    return _mm512_maskz_cvtps_pd(0xff, _mm256_castpd_ps(part));
  }
  static Vector load(const Float16* from) {
    const __m256i halves = _mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(from));
    return _mm512_maskz_cvtph_ps(first_lanes(kLanes), halves);
  }
  static Vector load(const BFloat16* from) {
    const __m256i halves = _mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(from));
    const __m512i words = _mm512_maskz_cvtepu16_epi32(first_lanes(kLanes), halves);
    return _mm512_castsi512_ps(_mm512_maskz_slli_epi32(first_lanes(kLanes), words, 16));
  }
  static void store(Float16* to, Vector value) {
    _mm256_storeu_si256(
        reinterpret_cast<__m256i_u*>(to),
        _mm512_maskz_cvtps_ph(first_lanes(kLanes), value, _MM_FROUND_TO_NEAREST_INT));
  }
  static void store_low_halves(void* to, Ints values) {
    _mm256_storeu_si256(
        static_cast<__m256i_u*>(to),
        _mm512_maskz_cvtepi32_epi16(first_lanes(kLanes), reinterpret_cast<__m512i>(values)));
  }
  static Vector fma(Vector a, Vector b, Vector c) { return _mm512_fmadd_ps(a, b, c); }
  static Vector max(Vector a, Vector b) { return _mm512_maskz_max_ps(first_lanes(kLanes), a, b); }
  static Vector min(Vector a, Vector b) { return _mm512_maskz_min_ps(first_lanes(kLanes), a, b); }
  static Vector floor(Vector value) { return _mm512_floor_ps(value); }
  static Vector gather(const float* base, Ints at, Ints mask) {
    const auto bits = reinterpret_cast<__m512i>(mask);
    return _mm512_mask_i32gather_ps(splat(0), _mm512_test_epi32_mask(bits, bits),
                                    reinterpret_cast<__m512i>(at), base, sizeof(float));
  }

  static Vector select(Mask mask, Vector a, Vector b) { return _mm512_mask_blend_ps(mask, b, a); }
  static Mask is_greater_or_nan(Vector a, Vector b) {
    return _mm512_kor(_mm512_cmp_ps_mask(a, b, _CMP_GT_OQ), _mm512_cmp_ps_mask(a, a, _CMP_UNORD_Q));
  }
  static Vector low_bits_as_exponent(Vector value) {
    return _mm512_castsi512_ps(
        _mm512_maskz_slli_epi32(first_lanes(kLanes), _mm512_castps_si512(value), 23));
  }
  static Vector splat_bits(int32_t bits) { return _mm512_castsi512_ps(_mm512_set1_epi32(bits)); }
  static void store_widened(int64_t* to, Vector bits) {
    constexpr Mask kLowHalves = 0x5555;
    const __m512i low = _mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7);
    const __m512i high = _mm512_setr_epi64(8, 9, 10, 11, 12, 13, 14, 15);
    _mm512_storeu_ps(to, _mm512_maskz_permutexvar_ps(kLowHalves, low, bits));
    _mm512_storeu_ps(to + 8, _mm512_maskz_permutexvar_ps(kLowHalves, high, bits));
  }

  static Vector evens(Vector a, Vector b) {
    const __m512i lanes =
        _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    return _mm512_permutex2var_ps(a, lanes, b);
  }
  static Vector odds(Vector a, Vector b) {
    const __m512i lanes =
        _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
    return _mm512_permutex2var_ps(a, lanes, b);
  }
};

}  // namespace
}  // namespace torchy::cpu

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

torchy::cpu::Microkernels torchy::cpu::avx512_microkernels() { return instantiate<Avx512>(); }

#endif
